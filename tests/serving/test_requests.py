import json
import re

import numpy as np
import pytest
from typer.testing import CliRunner

import evalgen
from evalgen.errors import EvalgenError
from evalgen.ranking.deployment import Deployment
from evalgen.ranking.pyfunc import RankingModel, write_data
from evalgen.ranking.ranker import Ranker
from evalgen.ranking.request import RequestError
from evalgen.settings.serving import DefaultRules
from harness.servers import write_project
from orchestration.cli import app
from serving.openapi import specification
from tests.logs.samples import Shop, jsonl_of
from tests.serving.helpers import FEATURES, bodies, ids


@pytest.fixture(scope="module")
def project(make_project):
    return make_project()


@pytest.fixture(scope="module")
def deployment(project):
    return evalgen.load(project)


def one(**fields):
    return {"candidates": [{"item_id": "a"} | fields]}


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({}, "candidates"),
        ({"candidates": [{}]}, "candidates.0.item_id"),
        (one() | {"top": 3}, "top"),
        (one() | {"k": 0}, "k"),
        (one() | {"k": "3"}, "k"),
        (one() | {"k": True}, "k"),
        (one() | {"k": 501}, "k"),
        (one() | {"user_id": 1.5}, "user_id"),
        (one() | {"list_id": ["a"]}, "list_id"),
        (one() | {"session_id": 1.5}, "session_id"),
        *((one() | {"deadline_ms": bad}, "deadline_ms") for bad in (0, -1, "40", True, 1e999)),
        (one() | {"context": {"price": 1}}, "context.price"),
        (one() | {"rules": {"max_per": {"colour": 1}}}, "rules.max_per.colour"),
        (one() | {"rules": {"min_gap": {"look": 1}}}, "rules.min_gap.look"),
        (one() | {"rules": {"pin": {"a": 0}}}, "rules.pin.a"),
        (one(item_id=""), "candidates.0.item_id"),
        (one(item_id="x" * 2049), "candidates.0.item_id"),
        (one(colour="red"), "candidates.0.colour"),
        (one(price="12"), "candidates.0.price"),
        (one(price=float("nan")), "candidates.0.price"),
        (one(price=float("inf")), "candidates.0.price"),
        (one(price=10**400), "candidates.0.price"),
        (one(category=["x"]), "candidates.0.category"),
        (one(genres="x"), "candidates.0.genres"),
        (one(genres=["x"] * 201), "candidates.0.genres"),
        (one(look=[1, 2]), "candidates.0.look"),
        (one(look=[1, 2, 3, float("nan")]), "candidates.0.look.3"),
        ({"candidates": [{"item_id": "a"}] * 2001}, "candidates"),
    ],
)
def test_a_fault_is_refused_by_its_field(deployment, body, field):
    for sent in (body, json.dumps(body).encode()):
        with pytest.raises(RequestError, match=f"^{re.escape(field)}: "):
            deployment.rank(sent)


def test_ids_are_text_and_each_counts_once(deployment):
    sent = ["007", "7", 7, "12e3", "NA", "NA", 10**20]
    shown = ids(deployment.rank({"candidates": [{"item_id": each} for each in sent]}))
    assert sorted(shown) == ["007", str(10**20), "12e3", "7", "NA"]


@pytest.mark.parametrize(("sent", "read"), [(7, "7"), ("7.0", "7"), ("", None), (None, None)])
def test_a_callers_own_ids_are_spelt_like_the_others(deployment, sent, read):
    body = one() | {"list_id": sent, "session_id": sent, "deadline_ms": 40}
    request = deployment.parser.request(json.dumps(body).encode())
    assert (request["list_id"], request["session_id"], request["deadline_ms"]) == (read, read, 40)


def test_from_python_numpys_values_mean_the_same(deployment):
    item = {"item_id": np.int64(7), "price": np.float32(2), "look": np.ones(4)}
    plain = {name: value.tolist() for name, value in item.items()}
    found = deployment.rank({"candidates": [item], "k": np.int32(1)})
    assert found["items"] == deployment.rank({"candidates": [plain]})["items"]


def test_the_order_counts_candidates_as_they_were_sent(releases):
    candidates = [{"item_id": each} for each in "aaxb"]
    ranking = Deployment.of(Ranker.load(releases / "new")).ranking(
        {"candidates": candidates, "rules": {"exclude": ["x"]}}
    )
    assert dict(zip(ranking.item_ids, ranking.order, strict=True)) == {"a": 0, "b": 3}


def test_lengths(deployment):
    [body] = bodies(1)
    assert len(ids(deployment.rank({"candidates": body["candidates"]}))) == 10
    assert len(ids(deployment.rank(body | {"k": 500}))) == 20
    assert (
        ids(deployment.rank({"candidates": []})) == ids(deployment.score({"candidates": []})) == []
    )


def test_extreme_numbers_still_give_probabilities(deployment):
    huge = [{"item_id": str(v), "price": v, "look": [v] * 4} for v in (1e308, -1e308, 5e-324)]
    assert all(
        0 <= i["click_probability"] <= 1 for i in deployment.rank({"candidates": huge})["items"]
    )


def test_the_same_content_gives_the_same_list_whatever_came_before(deployment, releases):
    requests, fresh = bodies(10), Deployment.of(Ranker.load(releases / "new"))
    forwards = [ids(deployment.rank(body)) for body in requests]
    respelt = [json.loads(json.dumps(body, sort_keys=True)) for body in reversed(requests)]
    assert [ids(fresh.rank(body)) for body in respelt] == forwards[::-1]


def test_scoring_a_ranked_list_gives_its_probabilities(deployment):
    [body] = bodies(1)
    ranked, by_id = deployment.rank(body), {c["item_id"]: c for c in body["candidates"]}
    places = {item["item_id"]: item["incoming_position"] for item in ranked["items"]}
    shown = [by_id[key] | {"incoming_position": place} for key, place in places.items()]
    scored = deployment.score(body | {"candidates": shown})
    assert scored["items"] == [pytest.approx(item, abs=1e-5) for item in ranked["items"]]
    assert ids(deployment.score(body)) == list(by_id)


def test_a_property_left_out_comes_from_the_catalogue_and_a_score_does_not(deployment):
    [body] = bodies(1)

    def clicks(**changes):
        candidates = [
            {k: v for k, v in (c | changes).items() if v != "out"} for c in body["candidates"]
        ]
        return deployment.score(body | {"candidates": candidates})["expected_clicks"]

    assert clicks(category="out") == clicks() != clicks(category=None) == clicks(category="")
    assert clicks(score="out") == clicks(score=None) != clicks()


@pytest.mark.parametrize("live", ["new", "old"])
def test_a_rollback_breaks_no_caller(make_project, live):
    """`shelf` is the old release's alone, `price` the new one's, and `layout` changed its kind."""
    deployment = evalgen.load(make_project(live))
    candidates = [
        {"item_id": "a", "shelf": "1", "layout": 2},
        {"item_id": "b", "price": 3, "layout": "l1"},
    ]
    response = deployment.rank({"candidates": candidates, "context": {"segment": "s1"}})
    assert (response["release"], sorted(ids(response))) == (live, ["a", "b"])


def test_the_incoming_order_keeps_the_last_releases_length_and_catalogue(make_project):
    project = make_project(None)
    bare = {"candidates": [{"item_id": f"i{number}"} for number in range(40)]}
    assert len(ids(evalgen.load(project).rank(bare))) == 40
    record = {"format": 1, "name": "shop", "live": None, "previous": "state/releases/new"}
    (project / "state" / "record.json").write_text(json.dumps(record))
    response = evalgen.load(project).rank(bare)
    assert (response["release"], response["expected_clicks"]) == (None, None)
    assert ids(response) == [f"i{number}" for number in range(10)]
    assert len(ids(evalgen.load(project).rank(bare | {"rules": {"max_per": {"layout": 1}}}))) <= 6


def test_a_passed_deadline_stops_the_generator(make_project):
    deployment, [body] = evalgen.load(make_project(deadline_ms=1e-6)), bodies(1)
    deployment.live.networks.step = None  # Calling it would fail.
    answer = deployment.serve(body, logged=False)
    assert answer.late
    assert len(set(answer.ranking.item_ids)) == len(answer.ranking.click_probabilities) == 10


def rank_file(project, file, out):
    arguments = ["rank", str(file), "--out", str(out), "--project", str(project)]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_the_rank_command_ignores_tests_and_exploration_and_logs_nothing(
    make_project, deployment, tmp_path
):
    project, requests = make_project(holdout=0.5, explore=1), bodies(12)
    (tmp_path / "in.jsonl").write_text("\n\n".join(map(json.dumps, requests)), "utf-8-sig")
    rank_file(project, tmp_path / "in.jsonl", tmp_path / "out.jsonl")
    responses = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert [r["items"] for r in responses] == [deployment.rank(body)["items"] for body in requests]
    assert not (project / "logs").exists()


def test_the_rank_command_loses_no_file_to_a_mistake(project, tmp_path):
    file, out = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    file.write_text('{"candidates": []}\n{"candidates": [], "k": -1}\n')
    out.write_text("earlier")
    with pytest.raises(EvalgenError, match="line 2: k: "):
        rank_file(project, file, out)
    with pytest.raises(EvalgenError, match="overwrite"):
        rank_file(project, file, file)
    assert (out.read_text(), len(file.read_text().splitlines())) == ("earlier", 2)


@pytest.fixture(scope="module")
def with_logs(make_project):
    """A project whose logs, in several layouts, have columns that are no features."""
    root = make_project()
    logs = {
        "items": ["items.csv"],
        "guardrails": ["purchase"],
        "columns": {"position": "rank"},
        "select": {
            "odd.csv": "SELECT id AS list_id, 1 AS rank, 'i' AS item_id, 0 AS click FROM file"
        },
    }
    shop = Shop(root)
    write_project(root, FEATURES, "new", logs=logs)
    shop.drop("items.csv", "item_id,title,PRICE\ni1,A book,3\n")
    shop.drop("odd.csv", "id,referrer\nodd,mail\n")
    row = {"list_id": "a", "rank": 1, "item_id": "i", "click": 1, "link": {"url": "/i"}}
    items = [{"id": "i", "fields": [{"name": "badge", "value": "new"}]}]
    shop.drop("events.jsonl", jsonl_of([{"event": "ranking", "id": "b", "items": items}]))
    gone = shop.drop("log.jsonl", jsonl_of([row]))
    with shop.ingest().open() as warehouse:
        warehouse.withdraw(gone)
    return root


def with_other_columns(body):
    other = {"title": "x" * 5000, "link": {"a": [None]}, "url": 1.5, "badge": [], "purchase": True}
    return body | {
        "context": body["context"] | {"referrer": None, "title": 1},
        "candidates": [each | other | {"position": "top"} for each in body["candidates"]],
    }


def test_columns_that_are_no_features_are_neither_used_nor_logged(with_logs, tmp_path):
    deployment, [body] = evalgen.load(with_logs), bodies(1)
    expected, sent = deployment.rank(body)["items"], with_other_columns(body)
    write_data(tmp_path, with_logs / "state/releases/new", DefaultRules())
    (tmp_path / "in.jsonl").write_text(json.dumps(sent))
    rank_file(with_logs, tmp_path / "in.jsonl", tmp_path / "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text())["items"] == expected
    assert RankingModel(tmp_path).predict(sent)["items"] == expected
    record = deployment.serve(sent, logged=True).record()
    assert "title" not in json.dumps(record) and sent == with_other_columns(body)
    assert '"title": {"anyOf"' in json.dumps(specification(deployment))


@pytest.mark.parametrize(
    ("body", "field"),
    [
        (one(title="x", prise=1), "candidates.0.prise"),
        (one(PRICE=1), "candidates.0.PRICE"),
        (one(price="1", title="x"), "candidates.0.price"),
        (one() | {"context": {"price": 1}}, "context.price"),
        (one() | {"title": "x"}, "title"),
        ({"candidates": [], "context": {"user_id": "u1"}}, "context.user_id"),
    ],
)
def test_a_misspelt_or_misplaced_feature_is_still_refused(with_logs, body, field):
    with pytest.raises(RequestError, match=f"^{re.escape(field)}: "):
        evalgen.load(with_logs).rank(json.dumps(body).encode())


@pytest.mark.parametrize(
    ("serving", "fault"),
    [
        ({"rules": {"max_per": {"colour": 1}}}, "serving.rules: 'colour'"),
        ({"rules": {"pin": {"a": 1, "b": 1}}}, "one position"),
        ({"tests": {"t": {"arms": {"a": {}, "b": {}}}}}, "baseline arm 'control'"),
        (
            {"tests": {"t": {"arms": {"control": {}, "b": {"release": "gone"}}}}},
            "not a kept release",
        ),
        (
            {"tests": {"t": {"arms": {"control": {}, "b": {"order": "ascending"}}}}},
            "`by` goes with",
        ),
        (
            {"tests": {"t": {"arms": {"control": {}, "b": {"order": "grouped", "by": "price"}}}}},
            "kind category",
        ),
    ],
)
def test_settings_that_cannot_be_served_are_refused(tmp_path, serving, fault):
    write_project(tmp_path, FEATURES, None, serving=serving)
    with pytest.raises(EvalgenError, match=fault):
        evalgen.load(tmp_path)
