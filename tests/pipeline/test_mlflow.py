"""Nights and releases in a real MLflow store."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlparse

import mlflow
import pandas as pd
import pytest

import evalgen as library
from evalgen.project import Project
from evalgen.releases.record import read_evidence
from evalgen.releases.tracking import track
from evalgen.releases.tracking.connection import Tracker
from evalgen.releases.tracking.registry import model_name
from evalgen.simulation.truth import fresh_requests
from harness.projects import WORLD
from tests.pipeline.helpers import configure, evalgen, night, status


def runs(project):
    tracker = Tracker(project)
    return tracker.client.search_runs([tracker.experiment], order_by=["start_time"])


def live_model(project, monkeypatch):
    tracker = Tracker(project)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracker.uri)
    model = mlflow.pyfunc.load_model(f"models:/{model_name(tracker, 'release')}@live")
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    return model


def test_a_night_has_its_curves_settings_release_report_and_duration(released):
    (held, run), found = runs(released), status(released)
    client, tags, params = Tracker(released).client, run.data.tags, run.data.params
    assert (held.data.tags["outcome"], "release" in held.data.tags) == ("held", False)
    assert tags["release"] == run.info.run_name == found["release"]
    assert (params["evaluator.width"], params["generator.steps"]) == ("16", "10")
    assert run.data.metrics["auc"] == found["releases"][0]["measures"]["auc"]
    for curve in ("evaluator/train_loss", "evaluator/tune_loss", "generator/reward"):
        assert len({point.step for point in client.get_metric_history(run.info.run_id, curve)}) > 2
    assert "nightly.html" in [file.path for file in client.list_artifacts(run.info.run_id)]
    evidence = read_evidence(released)
    seconds = (evidence.finished - evidence.started).total_seconds()
    assert (run.info.end_time - run.info.start_time) / 1000 == pytest.approx(seconds, abs=0.01)


def test_a_later_night_changes_no_earlier_run_and_gets_one_only_if_it_found_something(released):
    before = [run.to_dictionary() for run in runs(released)]
    assert night(released).outcome == "unchanged"
    assert len(runs(released)) == 2
    evalgen(released, "rollback", "incoming")
    for _ in range(2):
        assert evalgen(released, "run").exit_code == 3
    *earlier, last = runs(released)
    assert [run.to_dictionary() for run in earlier] == before
    assert "paused" in last.data.tags["reason"]
    pages = [
        Path(urlparse(run.info.artifact_uri).path, "nightly.html") for run in (earlier[1], last)
    ]
    assert ["was held" in page.read_text() for page in pages] == [False, True]


def test_nights_wait_for_an_mlflow_that_is_down(prepared, monkeypatch, tmp_path):
    with monkeypatch.context() as down:
        down.setenv("MLFLOW_TRACKING_URI", f"nowhere://{tmp_path}")
        assert "MLflow was not updated" in evalgen(prepared, "run", "--allow-unvalidated").stderr
    assert night(prepared).outcome == "unchanged"
    assert [run.data.tags["outcome"] for run in runs(prepared)] == ["held", "released"]


def test_the_live_model_loads_without_a_pickle_and_ranks_within_the_default_rules(
    released, monkeypatch
):
    requests = WORLD.bodies(fresh_requests(WORLD, 3))
    first = library.load(released.root).rank(requests[0])["items"][0]["item_id"]
    project = configure(released, serving={"rules": {"exclude": [first]}})
    assert track(project)
    model, expected = live_model(project, monkeypatch), library.load(project.root).rank
    assert not [*project.state.glob("mlflow/**/*.pkl")]
    assert model.predict(requests[0])["items"] == expected(requests[0])["items"]
    assert first not in [item["item_id"] for item in model.predict(requests[0])["items"]]
    del requests[1]["k"]
    for batch in (requests, pd.DataFrame(requests)):
        answers = [answer["items"] for answer in model.predict(batch)]
        assert answers == [expected(request)["items"] for request in requests]


def test_an_erased_user_is_unknown_to_the_live_release_at_once_and_to_mlflow_next(
    released, monkeypatch
):
    [request], loaded = WORLD.bodies(fresh_requests(WORLD, 1)), library.load(released.root)

    def clicks(answer, user):
        one = {"user_id": user, "k": 1, "candidates": request["candidates"][:1]}
        return answer(request | one)["expected_clicks"]

    unknown, other = clicks(loaded.rank, "never seen"), clicks(loaded.rank, "u2")
    assert clicks(loaded.rank, "u1") != unknown
    evalgen(released, "erase", "u1")
    assert (clicks(loaded.rank, "u1"), clicks(loaded.rank, "u2")) == (unknown, other)
    assert track(released)
    assert clicks(live_model(released, monkeypatch).predict, "u1") == unknown


def test_the_store_follows_a_moved_project_with_all_that_it_held(released, tmp_path, monkeypatch):
    tracker = Tracker(released)
    name, before = model_name(tracker, "release"), runs(released)
    live = tracker.client.get_model_version_by_alias(name, "live")
    tracker.client.set_registered_model_alias(name, "ours", live.version)
    moved = Project(Path(shutil.move(released.root, tmp_path / "moved")))
    run = evalgen(moved, "run", "--allow-unvalidated")
    assert (run.exit_code, status(moved)["outcome"]) == (0, "unchanged")
    assert "Training" not in run.stderr and "Warning" not in run.stderr
    after, client = runs(moved), Tracker(moved).client
    assert [(r.data.metrics, r.data.params, r.info.end_time) for r in after] == [
        (r.data.metrics, r.data.params, r.info.end_time) for r in before
    ]
    assert all(client.list_artifacts(each.info.run_id) for each in after)
    assert client.get_registered_model(name).aliases.keys() == {"live", "ours"}
    assert live_model(moved, monkeypatch).predict({"candidates": [{"item_id": "i1"}]})["items"]
    assert not released.root.exists()


def test_the_aliases_follow_a_rollback_even_if_the_settings_are_broken(released):
    tracker, first = Tracker(released), status(released)["release"]
    name = model_name(tracker, "release")
    (released.root / "evalgen.toml").write_text("[serving")
    evalgen(released, "rollback", "incoming")
    assert not tracker.client.get_registered_model(name).aliases
    evalgen(released, "rollback", first)
    assert tracker.client.get_model_version_by_alias(name, "live").tags["id"] == first


def test_mlflow_tracking_uri_is_honoured(released, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/team.db")
    assert track(released)
    tracker = Tracker(released)
    assert "team.db" in tracker.uri
    assert tracker.client.get_model_version_by_alias(model_name(tracker, "release"), "live")


WITH_MLFLOW_SERVER = """
import os, sys
from threading import Thread
from mlflow.server import app as mlflow_server
from werkzeug.serving import make_server
from evalgen.project import Project
from evalgen.releases.tracking import track

server = make_server("127.0.0.1", 0, mlflow_server)
Thread(target=server.serve_forever, daemon=True).start()
os.environ["MLFLOW_TRACKING_URI"] = f"http://127.0.0.1:{server.port}"
project = Project.find()
sys.exit(not track(project))
"""


def test_mlflow_prints_nothing_to_standard_output(released):
    """With a server, it would print links whenever a run ends."""
    environment = os.environ | {
        "EVALGEN_PROJECT": str(released.root),
        "_MLFLOW_SERVER_FILE_STORE": f"sqlite:///{released.state}/mlflow/mlflow.db",
        "_MLFLOW_SERVER_ARTIFACT_ROOT": str(released.state / "artifacts"),
    }
    environment.pop("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", None)
    script = [sys.executable, "-c", WITH_MLFLOW_SERVER]
    result = subprocess.run(script, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
