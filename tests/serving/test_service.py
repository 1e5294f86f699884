"""The real service, started by `evalgen serve`."""

import json
import shutil
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import bentoml
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from schemathesis import GenerationMode

import evalgen
from evalgen.errors import EvalgenError
from evalgen.ranking.deployment import GRACE
from harness.servers import EVALGEN, HOST, apply_load, free_port, write_project
from serving.journal import EXAMPLE_LIST
from tests.serving.callers import answer_to, metric, post, select_answered
from tests.serving.helpers import FEATURES, PLAIN, bodies, events, eventually, ids, served

[BODY] = bodies(1)
PATIENT = PLAIN | {"limits": {"wait_ms": 60_000}}


@pytest.fixture(scope="module")
def project(make_project):
    return make_project(**PATIENT)


@pytest.fixture(scope="module")
def client(project):
    with served(project) as client:
        yield client


@pytest.fixture
def change(project, client):
    """Change the running project, and put it back afterwards."""
    yield lambda live="new", **serving: write_project(
        project, FEATURES, live, serving=PATIENT | serving
    )
    write_project(project, FEATURES, "old", serving=PATIENT)
    eventually(lambda: release_of(client) == "old")
    write_project(project, FEATURES, "new", serving=PATIENT)
    eventually(lambda: release_of(client) == "new")


def release_of(client):
    return client.post("/rank", json=BODY).json()["release"]


def test_http_python_and_bentomls_client_agree(project, client):
    deployment = evalgen.load(project)
    for body in bodies(10):
        assert client.post("/rank", json=body).json()["items"] == deployment.rank(body)["items"]
        assert client.post("/score", json=body).json()["items"] == deployment.score(body)["items"]
    with bentoml.SyncHTTPClient(client.server.url) as theirs:
        assert theirs.rank(**BODY)["items"] == deployment.rank(BODY)["items"]


def test_a_list_is_logged_with_all_candidates_as_the_model_saw_them(project, client):
    body = {"user_id": 7, "context": {"segment": "s1"}, "k": 2}
    candidates = [{"item_id": "i1", "score": 0.5}, {"item_id": "new\n"}, {"item_id": "i2"}]
    response = client.post("/rank", json=body | {"candidates": candidates}).json()
    client.post("/score", json=BODY)
    logged = events(project / "logs")[-1]
    assert (logged["list_id"], logged["user_id"], logged["release"]) == (
        response["list_id"],
        "7",
        "new",
    )
    assert [logged["candidates"][index]["item_id"] for index in logged["shown"]] == ids(response)
    assert logged["candidates"][0].keys() == {"item_id", *FEATURES.item}
    assert logged["candidates"][1] == {"item_id": "new\n"}


def test_the_examples_on_the_openapi_page_work(client):
    for path, operations in client.get("/docs.json").json()["paths"].items():
        example = operations["post"]["requestBody"]["content"]["application/json"]["example"]
        assert client.post(path, json=example).status_code == 200
    page = client.get("/").text
    assert "://" not in page
    assert client.get("/static_content/swagger-ui-bundle.js").status_code == 200


@pytest.mark.parametrize("path", ["/rank", "/score", "/feedback"])
@pytest.mark.parametrize("mode", [GenerationMode.POSITIVE, GenerationMode.NEGATIVE])
def test_no_generated_input_fails_or_departs_from_the_spec(client, path, mode):
    schema = schemathesis.openapi.from_dict(client.get("/docs.json").json())
    schemathesis.checks.load_all_checks()
    names = ["not_a_server_error", "status_code_conformance", "response_schema_conformance"]

    @settings(
        max_examples=25,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(schema[path]["POST"].as_strategy(generation_mode=mode))
    def check(case):
        checks = schemathesis.checks.CHECKS.get_by_names(names)
        case.call_and_validate(base_url=client.server.url, checks=checks)

    check()


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"[]",
        b"\xff\xfe",
        b"[" * 100_000,
        b'{"candidates": [{"item_id": "\\ud800"}]}',
        b'{"k": %s}' % (b"9" * 9000),
    ],
    ids=["empty", "array", "binary", "nested", "surrogate", "digits"],
)
def test_what_is_no_request_gets_a_400(client, content):
    for path in ("/rank", "/score", "/feedback"):
        assert client.post(path, content=content).status_code == 400


def test_a_large_body_is_refused_before_it_is_sent(client):
    with closing(HTTPConnection(HOST, client.server.port, timeout=60)) as connection:
        connection.request("POST", "/rank", headers={"Content-Length": str(2**30)})
        response = connection.getresponse()
        assert (response.status, "8 MB" in response.read().decode()) == (413, True)
    assert client.post("/rank", content=(b" " * 2**20 for _ in range(9))).status_code == 413


def test_a_thousand_candidates_are_ranked(client):
    candidates = [{"item_id": f"i{number}"} for number in range(1000)]
    assert (
        len(set(ids(client.post("/rank", json={"candidates": candidates, "k": 50}).json()))) == 50
    )


@pytest.mark.parametrize(
    "remote",
    [
        {"X-Forwarded-For": "192.0.2.1"},
        {"Host": "shop.example"},
        {"Origin": "https://localhost.example"},
        {"Origin": "null"},
        {"Origin": "http://["},
    ],
)
def test_without_a_token_other_hosts_may_only_probe(client, remote):
    """These are headers of proxies and browsers, which themselves call from loopback."""
    own = {"Host": f"localhost:{client.server.port}", "Origin": client.server.url}
    assert client.post("/rank", json=BODY, headers=own).status_code == 200
    for path in ("/rank", "/feedback", "/metrics", "/docs.json"):
        response = client.post(path, json=BODY, headers=remote)
        assert (response.status_code, "EVALGEN_TOKEN" in response.text) == (403, True)
    assert client.get("/readyz", headers=remote).status_code == 200


def test_metrics_count_latency_release_unknown_ids_and_missing_features(client):
    wanted = [
        ("evalgen_request_seconds_count", {"endpoint": "/rank", "status": "200"}, 1),
        ("evalgen_lists_total", {"release": "new"}, 1),
        ("evalgen_values_total", {"field": "item_id"}, 3),
        ("evalgen_unknown_values_total", {"field": "item_id"}, 2),
        ("evalgen_missing_values_total", {"field": "category"}, 2),
        ("evalgen_missing_values_total", {"field": "score"}, 3),
    ]
    before = [metric(client, name, **labels) for name, labels, _ in wanted]
    known = BODY["candidates"][0]["item_id"]
    client.post("/rank", json={"candidates": [{"item_id": each} for each in (known, "x", "y")]})
    for (name, labels, rise), was in zip(wanted, before, strict=True):
        assert metric(client, name, **labels) == was + rise
    assert metric(client, "evalgen_release", release="new") == 1


def test_releases_and_rollbacks_are_taken_up_under_load_without_a_failure(client, change):
    with ThreadPoolExecutor() as pool:
        for live in ("old", None, "new"):
            load = pool.submit(apply_load, client.server, [json.dumps(BODY).encode()], 0.8, 4)
            change(live)
            eventually(lambda live=live: release_of(client) == live)
            assert set(load.result().statuses) == {200}


@pytest.mark.parametrize(
    "damaged", ["state/releases/bad/step.onnx", "state/record.json", "evalgen.toml"]
)
def test_damage_is_refused_and_the_old_release_keeps_serving(project, client, change, damaged):
    refused = metric(client, "evalgen_faults_total", kind="refused_change")
    shutil.copytree(
        project / "state/releases/old", project / "state/releases/bad", dirs_exist_ok=True
    )
    (project / damaged).write_text("cut short")
    if "bad" in damaged:
        change("bad")
    eventually(lambda: metric(client, "evalgen_faults_total", kind="refused_change") > refused)
    assert release_of(client) == "new"


def test_a_misspelt_table_does_not_drop_the_rules(project, client, change):
    banned = ids(client.post("/rank", json=BODY).json())[0]
    change(rules={"exclude": [banned]})
    eventually(lambda: banned not in ids(client.post("/rank", json=BODY).json()))
    refused = metric(client, "evalgen_faults_total", kind="refused_change")
    write_project(project, FEATURES, "new", servng=PATIENT | {"rules": {"exclude": [banned]}})
    eventually(lambda: metric(client, "evalgen_faults_total", kind="refused_change") > refused)
    assert banned not in ids(client.post("/rank", json=BODY).json())


def test_a_test_that_was_served_cannot_change_its_arms(project, client, change):
    def declare(start="2020-01-01", **arm):
        change(tests={"sort": {"start": start, "arms": {"other": arm, "control": {}}}})

    declare(order="incoming")
    eventually(lambda: client.post("/rank", json=BODY).json()["experiment"] == "sort")
    for changed in ({"order": "shuffled"}, {"order": "incoming", "weight": 2}):
        declare(**changed)
        with pytest.raises(EvalgenError, match=r"tests\.sort: its arms have changed"):
            evalgen.load(project)
    declare("2999-01-01", order="shuffled")
    assert evalgen.load(project).settings.tests
    declare(weight=1.0, order="incoming")
    assert evalgen.load(project).settings.tests


def test_wrong_settings_do_not_hold_up_a_rollback(client, change):
    change("old", holdout="most")
    eventually(lambda: release_of(client) == "old")
    assert client.post("/rank", json=BODY).json()["traffic"] == "ranked"


@pytest.mark.parametrize(("limits", "status"), [({"queue": 2}, 429), ({"wait_ms": 0.01}, 503)])
def test_overload_is_turned_away_and_the_rest_is_served(client, change, limits, status):
    change("old", limits=limits)
    eventually(lambda: release_of(client) == "old")
    load = apply_load(client.server, [json.dumps(BODY).encode()], 0.5, callers=30)
    assert set(load.statuses) == {200, status}


def logged_users(project):
    return [event.get("user_id") for event in events(project / "logs")]


def slow(user, candidates=2000):
    """As much work as the limits admit."""
    tags = [str(number) for number in range(200)]
    items = [{"item_id": f"i{number}", "genres": tags} for number in range(candidates)]
    return {"user_id": user, "k": 500, "candidates": items}


def test_a_list_whose_caller_has_hung_up_is_not_logged(project, client):
    before = metric(client, "evalgen_faults_total", kind="hung_up")
    with ExitStack() as stack:
        for body in (slow("gone"), slow("gone", 300), slow("gone", 300)):
            stack.enter_context(post(client.server, body))
        client.post("/rank", json=BODY | {"user_id": "there"})
    for _ in range(10):
        post(client.server, BODY | {"user_id": "gone"}).close()
    eventually(lambda: metric(client, "evalgen_faults_total", kind="hung_up") == before + 13)
    assert {"gone", "there"} & {*logged_users(project)} == {"there"}


@pytest.mark.parametrize("size", ["body", "list"])
def test_small_requests_pass_the_largest(client, size):
    long = {"user_id": "big", "k": 400, "candidates": [{"item_id": n} for n in range(400)]}
    medium = BODY | {"candidates": [{"item_id": f"i{n}"} for n in range(600)]}
    with ExitStack() as stack:
        body, count = (slow("big"), 4) if size == "body" else (long, 20)
        large = [stack.enter_context(post(client.server, body)) for _ in range(count)]
        assert answer_to(select_answered(large)[0]).status == 200  # So the others are queued.
        for small in (BODY, medium):
            assert client.post("/rank", json=small).status_code == 200
        assert len(select_answered(large, 0)) < count - 1


def test_a_request_that_waited_past_its_own_deadline_gets_the_incoming_order_unlogged(
    project, client
):
    """Its body arrives late here, which counts as a wait in the queue does."""
    before = metric(client, "evalgen_faults_total", kind="expired")
    answers = {}
    for user, deadline_ms in (("hasty", 1), ("patient", 60_000)):
        content = json.dumps(BODY | {"user_id": user, "deadline_ms": deadline_ms}).encode()
        with post(client.server, content[:-1], len(content)) as caller:
            client.get("/readyz")
            time.sleep(2 * GRACE)
            caller.sendall(content[-1:])
            answers[user] = [
                i["incoming_position"] for i in json.loads(answer_to(caller).body)["items"]
            ]
    assert answers["patient"] != answers["hasty"] == [*range(1, len(answers["hasty"]) + 1)]
    assert {*answers} & {*logged_users(project)} == {"patient"}
    assert metric(client, "evalgen_faults_total", kind="expired") == before + 1


def test_bodies_that_stall_get_a_408_and_little_memory(client, change):
    change("old", limits={"body_mb": 1, "body_seconds": 3})
    eventually(lambda: release_of(client) == "old")
    with ExitStack() as stack:
        half = b" " * 1_000_000
        stalled = [stack.enter_context(post(client.server, half, 2**20)) for _ in range(30)]
        silent = stack.enter_context(post(client.server, b"", 100, "/feedback"))
        assert client.post("/rank", json=slow("u", 100) | {"k": 3}).status_code == 200
        statuses = Counter(answer_to(caller).status for caller in stalled)
        assert (answer_to(silent).status, silent.recv(1)) == (408, b"")
    assert (statuses.keys(), statuses[408] <= 8) == ({408, 429}, True)


def test_the_examples_of_the_page_are_not_logged(project, client):
    before = events(project / "logs")
    [item, *_] = ids(client.post("/rank", json=BODY | {"list_id": EXAMPLE_LIST}).json())
    assert client.post("/feedback", json={"list_id": EXAMPLE_LIST, "item_id": item}).is_success
    assert events(project / "logs") == before


def test_feedback_is_taken_whole_or_not_at_all(project, client):
    click, before = {"list_id": "a", "item_id": "b"}, len(events(project / "logs"))
    order = {"user_id": 7, "item_id": "b", "outcome": "clik", "value": -5, "event_id": "o1"}
    for events_sent, fault in [
        ([click, order | {"value": "5"}], "1.value: "),
        ([order, order, order | {"user_id": None}], "2: list_id: needed, unless"),
        ({"user_id": "u", "item_id": "b"}, "list_id: needed for a click"),
        (click | {"value": 0}, "value: a click's"),
        (click | {"amount": 1}, "amount: not a known field"),
        ([click] * 1001, "List should have at most 1000"),
    ]:
        assert client.post("/feedback", json=events_sent).json()["error"].startswith(fault)
    receipt = client.post("/feedback", json=[click | {"outcome": "click"}, order]).json()
    assert receipt["recorded"] and "Did you mean 'click'?" in receipt["warning"]
    logged = [event | {"timestamp": 0} for event in events(project / "logs")]
    assert len(logged) == before + 2 and click | {"event": "feedback", "timestamp": 0} in logged
    assert order | {"event": "outcome", "timestamp": 0, "user_id": "7"} in logged


def test_a_log_that_cannot_be_written_stops_clicks_but_not_ranking(project, client):
    folder, click = project / "logs" / "served", {"list_id": "a", "item_id": "b"}
    shutil.rmtree(folder)
    folder.touch()
    ranked = client.post("/rank", json=BODY).json()
    assert client.post("/feedback", json=click).status_code == 503
    folder.unlink()
    assert client.post("/feedback", json=click).status_code == 200
    eventually(lambda: len(events(project / "logs")) == 3)
    assert {event["list_id"] for event in events(project / "logs")} == {"a", ranked["list_id"]}


def test_serve_says_why_it_cannot_start(make_project, client):
    def complaint(project, port):
        command = [*EVALGEN, "serve", "--project", project, "--port", str(port)]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert (ended.returncode, "Traceback" in ended.stderr) == (1, False)
        return ended.stderr

    assert "--port" in complaint(make_project(), client.server.port)
    assert "gone is damaged" in complaint(make_project("gone"), free_port())
