import math
import os
import shutil
import subprocess
import sys

import pytest
import yaml

import evalgen
from evalgen.features.facts import FACTS, ITEMS, write_facts
from harness.servers import BENTOML, CHECKOUT, serving, write_project
from tests.serving.callers import answer_to, metric, post
from tests.serving.helpers import FEATURES, bodies, client_of, events, eventually

LEFT_OUT = ("torch", "polars", "pandas", "duckdb", "scipy", "sklearn", "mlflow", "dagster", "onnx")
SERVING = {
    "holdout": 0,
    "rules": {"exclude": ["i1", "i2", "i3"]},
    "tests": {"t": {"arms": {"control": {}, "older": {"release": "old"}}}},
    "deadline_ms": 60_000,
}
BUILD = """
import sys, pathlib
from serving.bento import build_bento, prune_bentos
project = pathlib.Path(sys.argv[1])
build_bento(project, "old", "shop"), build_bento(project, "old", "shop-2")
prune_bentos("shop", keep={tag := build_bento(project, "new", "shop")})
print(tag)
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("bentoml")


@pytest.fixture(scope="module")
def built(make_project, home):
    """A tag and what its project answered, before the project was deleted."""
    project = make_project()
    secret = {"webhook": "https://hooks.invalid/s3cret"}
    write_project(project, FEATURES, "new", serving=SERVING, nightly=secret)
    (project / "state/releases/new/notes.txt").write_text("s3cret")
    (project / "state" / FACTS).mkdir()
    write_facts(project / "state" / FACTS / ITEMS, {"price": "number"}, [("x", 0, math.inf, 2.5)])
    tags = {
        subprocess.check_output(
            [sys.executable, "-c", BUILD, project],
            env=os.environ | {"BENTOML_HOME": str(home), "PYTHONHASHSEED": seed},
            text=True,
        ).strip()
        for seed in "12"
    }
    [tag], deployment = tags, evalgen.load(project)
    shutil.rmtree(project)
    return tag, deployment


@pytest.fixture(scope="module")
def bare(home, tmp_path_factory):
    """An environment in which the libraries of training cannot be imported."""
    folder = tmp_path_factory.mktemp("unimportable")
    for name in LEFT_OUT:
        (folder / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    return {"BENTOML_HOME": home, "PYTHONPATH": folder}


def test_a_bento_holds_code_releases_and_facts_and_nothing_else(built, home):
    folder = home / "bentos" / built[0].replace(":", "/")
    files = [
        path for path in (folder / "src").rglob("*") if path.is_file() and path.suffix != ".pyc"
    ]
    assert {f.suffix for f in files} == {".py", ".json", ".onnx", ".npz", ".yaml", ".sqlite"}
    assert not any(b"s3cret" in file.read_bytes() for file in files)
    assert "torch" not in (folder / "env/python/requirements.txt").read_text()


def test_a_bento_describes_its_endpoints(built, home):
    file = home / "bentos" / built[0].replace(":", "/") / "apis/openapi.yaml"
    assert [*yaml.safe_load(file.read_text())["paths"]] == ["/rank", "/score", "/feedback"]


def test_pruning_leaves_kept_bentos_and_those_of_other_projects(built, home):
    left = {
        path.parent.parent.name + ":" + path.parent.name[:3] for path in home.rglob("bento.yaml")
    }
    assert left == {"evalgen-shop:new", "evalgen-shop-2:old"}


def test_by_tag_it_serves_without_the_project_and_without_a_log_runs_no_test(built, bare, home):
    tag, deployment = built
    with serving([*BENTOML, "serve", tag], bare, cwd=home) as server, client_of(server) as client:
        for body in bodies(20):
            response = client.post("/rank", json=body).json()
            assert (response["release"], response["experiment"]) == ("new", None)
            assert response["items"] == deployment.rank(body)["items"]
        refusal = client.post("/feedback", json={"list_id": "a", "item_id": "b"})
    assert (refusal.status_code, "EVALGEN_LOG_DIR" in refusal.text) == (409, True)


def test_with_a_log_folder_and_a_token_it_tests_and_guards(built, bare, home, tmp_path):
    environment = bare | {"EVALGEN_LOG_DIR": tmp_path, "EVALGEN_TOKEN": "open sesame"}
    with (
        serving([*BENTOML, "serve", built[0]], environment, home) as server,
        client_of(server) as client,
    ):
        for headers in ({}, {"Authorization": "Bearer open"}, {"Authorization": b"Bearer \xe9"}):
            for path in ("/rank", "/score", "/feedback", "/metrics", "/docs.json", "/"):
                assert client.post(path, json={}, headers=headers).status_code == 401
        assert client.get("/livez").status_code == 200
        client.headers.update(
            {"Authorization": "Bearer open sesame", "X-Forwarded-For": "192.0.2.1"}
        )
        sent = [*bodies(20), {"candidates": [{"item_id": "x"}]}]
        responses = [client.post("/rank", json=body).json() for body in sent]
    assert events(tmp_path)[-1]["candidates"] == [{"item_id": "x", "price": 2.5}]
    assert {(r["arm"], r["release"]) for r in responses} == {("control", "new"), ("older", "old")}
    assert [event["arm"] for event in events(tmp_path)] == [r["arm"] for r in responses]


def test_a_bare_bentoml_serve_in_the_checkout_serves_a_project(make_project):
    environment = {"EVALGEN_PROJECT": make_project()}
    with serving([*BENTOML, "serve"], environment, CHECKOUT) as server, client_of(server) as client:
        assert client.post("/rank", json=bodies(1)[0]).json()["release"] == "new"


def test_in_a_container_a_killed_worker_is_missed_and_then_replaced(built, bare, home):
    environment = bare | {"BENTOML_CONTAINERIZED": "true", "EVALGEN_WORKERS": 2}
    with (
        serving([*BENTOML, "serve", built[0]], environment, home) as server,
        client_of(server) as client,
    ):
        client.headers["Connection"] = "close"
        eventually(lambda: client.get("/healthz").is_success)
        eventually(lambda: metric(client, "evalgen_release") == 2)
        for body in bodies(10):
            client.post("/rank", json=body)
        server.workers[0].kill()
        eventually(lambda: not client.get("/healthz").is_success)
        assert (metric(client, "evalgen_release"), client.get("/readyz").status_code) == (1, 200)
        eventually(lambda: metric(client, "evalgen_release") == 2)
        assert client.get("/healthz").is_success
        assert metric(client, "evalgen_lists_total") == 10

        with post(server, b"{", 100) as stalled:
            client.post("/rank", json=bodies(1)[0])
            server.process.terminate()
            assert (answer_to(stalled).status, server.process.wait(60)) == (503, 0)
