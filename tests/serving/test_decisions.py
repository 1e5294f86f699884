"""Positions and incoming places in requests, and the record that each served list leaves."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from pydantic_core import to_json

import evalgen
from evalgen.datasets.rows import predict
from evalgen.logs.warehouse import Warehouse
from evalgen.project import Project
from evalgen.ranking.exploration import explore
from evalgen.ranking.release import Catalogue
from evalgen.ranking.request import RequestError
from evalgen.ranking.task import task_to_rank
from evalgen.ranking.traffic import EXPLORING, RANKED
from serving.journal import Journal
from tests.serving.helpers import bodies, ids

SECOND_PAGE = [25, 26, 28, 29]


@pytest.fixture(scope="module")
def deployment(make_project):
    return evalgen.load(make_project(rules={"pin": {"first-page-hero": 1}}))


@pytest.fixture
def body():
    [sent] = bodies(1)
    return {name: value for name, value in sent.items() if name != "k"}


def decide(deployment, body, treatment=RANKED):
    return deployment.answer(deployment.parser.request(body), treatment, "list")


def test_positions_set_k_and_come_back_with_each_items_incoming_position(deployment, body):
    items = deployment.rank(body | {"positions": SECOND_PAGE})["items"]
    assert [item["position"] for item in items] == SECOND_PAGE
    sent = [body["candidates"][item["incoming_position"] - 1]["item_id"] for item in items]
    assert sent == [item["item_id"] for item in items]


def test_a_pin_names_a_position_and_a_default_for_another_page_is_skipped(deployment, body):
    last = body["candidates"][-1]["item_id"]
    body["candidates"].append({"item_id": "first-page-hero"})
    shown = ids(deployment.rank(body | {"positions": SECOND_PAGE, "rules": {"pin": {last: 28}}}))
    assert shown[2] == last and shown[0] != "first-page-hero"
    assert ids(deployment.rank(body | {"positions": [1, 3]}))[0] == "first-page-hero"


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"positions": [3, 3]}, "positions: each should be greater"),
        ({"positions": [0, 1]}, r"positions\.0"),
        ({"positions": []}, "positions"),
        ({"positions": [1, 2], "k": 3}, "k: it is 3, but there are 2 positions"),
        ({"positions": [5, 6], "rules": {"pin": {"i1": 1}}}, r"rules\.pin: 1 is not one of"),
        (
            {"candidates": [{"item_id": i, "incoming_position": i} for i in (2, 1)]},
            "candidates: send them best first",
        ),
    ],
)
def test_a_request_that_contradicts_itself_is_refused(deployment, body, more, message):
    with pytest.raises(RequestError, match=message):
        deployment.rank(body | more)


def test_score_agrees_with_rank_when_told_where_the_items_came_in(deployment, body):
    request = body | {"positions": [2, 3, 7, 8]}
    ranked = deployment.rank(request)
    places = [item["incoming_position"] for item in ranked["items"]]
    shown = [body["candidates"][n - 1] | {"incoming_position": n} for n in places]
    scored = deployment.score(request | {"candidates": shown})
    assert scored["expected_clicks"] == pytest.approx(ranked["expected_clicks"], rel=1e-5)
    assert [item["incoming_position"] for item in scored["items"]] == places
    at_the_top = deployment.score(body | {"candidates": shown})
    assert at_the_top["expected_clicks"] > 1.05 * scored["expected_clicks"]
    with pytest.raises(RequestError, match="positions: there should be one for each of 20"):
        deployment.score(request)


def test_each_explored_slot_has_the_chance_that_is_logged():
    request = {"candidates": [{"item_id": item} for item in "abcd"], "rules": {"pin": {"d": 2}}}
    task, rng = task_to_rank(request, Catalogue(), lambda _: 3), np.random.default_rng(0)
    drawn = [explore(task, np.array([2, 3, 0]), rng) for _ in range(4000)]
    stated = {tuple(order): np.prod(chances) for order, chances in drawn}
    assert len(stated) == 6 and sum(stated.values()) == pytest.approx(1)
    assert stated[2, 3, 0] > 0.6 and stated[0, 3, 2] > stated[1, 3, 2]
    for order, count in Counter(tuple(order) for order, _ in drawn).items():
        assert count / len(drawn) == pytest.approx(stated[order], abs=0.02)


def test_the_record_tells_what_was_sent_from_what_was_filled_in(deployment):
    candidates = [{"item_id": "i1", "price": 5.0}, {"item_id": "i2"}, {"item_id": "i3"}]
    rules = {"exclude": ["i3"], "max_per": {"category": 2}}
    request = {"candidates": candidates, "surface": "home", "positions": [4, 6, 7], "rules": rules}
    decision = decide(deployment, request, EXPLORING)
    record, response = decision.record(), decision.response()
    assert (record["filled"]["price"], record["filled"]["category"]) == ([1, 2], [0, 1, 2])
    assert (record["filled_from"], record["surface"]) == ("new", "home")
    assert (record["eligible"], record["positions"]) == ([0, 1], [4, 6])
    assert record["rules"]["max_per"] == {"category": 2}
    assert len(record["chances"]) == 2
    assert sum(record["click_probabilities"]) == pytest.approx(
        response["expected_clicks"], abs=1e-4
    )


def test_filled_in_vectors_are_recorded_only_for_the_shown(deployment):
    request = {"candidates": [{"item_id": f"i{n}"} for n in range(40)], "k": 3}
    record = decide(deployment, request).record()
    assert record["filled"]["look"] == sorted(record["shown"])
    assert to_json(record).count(b'"look"') == 4


@pytest.mark.parametrize("own_log", [False, True])
def test_the_warehouse_reads_the_record_as_it_was_meant(make_project, body, own_log):
    project = Project(make_project())
    settings = project.root / "evalgen.toml"
    settings.write_text(settings.read_text() + "\n[logs]\nclick_wait_minutes = 0\n")
    first = body["candidates"][0]["item_id"]
    request = body | {"surface": "home", "positions": SECOND_PAGE, "rules": {"exclude": [first]}}
    decision, journal = decide(evalgen.load(project.root), request), Journal(project.logs)
    journal.served(decision)
    journal.feedback({"list_id": "list", "item_id": decision.ranking.item_ids[0]})
    items = pl.DataFrame(decision.response()["items"]).drop("click_probability")
    if own_log:
        items.with_columns(list_id=pl.lit("list"), click=0).write_csv(project.logs / "own.csv")
    with Warehouse.open(project) as warehouse:
        warehouse.ingest()
        rows = warehouse.db.sql("FROM impressions ORDER BY position").pl()
    assert rows["item_id", "position"].equals(items["item_id", "position"])
    assert rows["surface"].to_list() == ["home"] * 4
    predicted = predict(rows, decision.ranker)
    assert predicted == pytest.approx(decision.ranking.click_probabilities, abs=1e-5)
