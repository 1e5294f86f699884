"""The service's own logs."""

import time

import pytest

from tests.logs.samples import FEATURES, csv_of, jsonl_of

HOUR = 60


def served(list_id, minutes_ago, **more):
    candidates = [{"item_id": item, "price": n, "category": None} for n, item in enumerate("abc")]
    return {
        "event": "served", "list_id": list_id,
        "timestamp": int(time.time() - 60 * minutes_ago) * 1000,
        "user_id": "u", "release": "v1", "experiment": None, "arm": None, "traffic": "ranked",
        "context": {"query": "q"}, "candidates": candidates, "shown": [2, 0],
    } | more  # fmt: skip


def click(list_id, item_id="a"):
    return {"event": "feedback", "list_id": list_id, "item_id": item_id, "timestamp": 0}


@pytest.fixture
def shop(shop):
    shop.configure(FEATURES + '[features.context]\nquery = "category"\n')
    return shop


def test_feedback_may_be_early_late_repeated_or_from_another_replica(shop):
    shop.drop("served/1-a.jsonl", jsonl_of([click("x"), click("x"), click("y", "b")]))
    assert shop.ingest().totals.lists == 0
    shop.drop("served/1-b.jsonl", jsonl_of([served("x", 90), served("y", 80), click("x")]))
    shop.ingest()
    assert shop.rows.filter(list_id="x").select(
        "position", "item_id", "click", "price", "query"
    ).rows() == [
        (1, "c", False, 2, "q"),
        (2, "a", True, 0, "q"),
    ]
    assert shop.column("click", "y") == [False, False]
    shop.drop("served/2-a.jsonl", jsonl_of([click("y", "c")]))
    assert shop.ingest().column("click", "y") == [True, False]
    assert shop.lists.select("release", "traffic", "clicks").rows() == [("v1", "ranked", 1)] * 2


def test_a_list_waits_for_its_clicks(shop):
    events = [served("old", 40), click("old"), served("new", 5), served("hit", 5), click("hit")]
    shop.drop("served/1.jsonl", jsonl_of(events))
    assert shop.ingest().lists["list_id"].to_list() == ["old"]
    version = shop.version
    shop.configure((shop.root / "evalgen.toml").read_text() + "[logs]\nclick_wait_minutes = 4")
    assert shop.ingest().totals.lists == 3
    assert shop.version != version


def test_lists_count_only_while_feedback_is_arriving(shop):
    ages = {"before": 100, "trial": 90, "silence": 50, "wired": 10, "after": 9}
    shop.drop("served/1.jsonl", jsonl_of(served(name, age * HOUR) for name, age in ages.items()))
    assert shop.ingest().totals.lists == 0
    shop.drop("served/2.jsonl", jsonl_of([click("trial"), click("wired")]))
    assert shop.ingest().lists["list_id"].to_list() == ["after", "trial", "wired"]


def test_torn_lines_and_empty_lists_are_passed_over(shop):
    whole = jsonl_of([served("x", 90), click("x"), served("none", 85, shown=[]), served("é", 80)])
    whole = whole.replace("\\u00e9", "é").encode()
    file = shop.drop("served/1.jsonl", whole[: whole.index("é".encode()) + 1])
    shop.drop("served/2.jsonl", '{"event":"ser')
    shop.drop("served/3.jsonl", '{"event":"ser\n')
    shop.ingest()
    assert (shop.totals.lists, shop.totals.quarantined_lists, shop.refused) == (1, 0, {})
    file.write_bytes(whole)
    assert shop.ingest().totals.lists == 2


@pytest.mark.parametrize("own_name", ["own.csv", "z.csv"])
def test_the_users_own_log_says_what_was_shown_and_keeps_the_marks(own_name, shop):
    marks = {"experiment": "t", "arm": "b", "traffic": "explore"}
    shop.drop("served/1.jsonl", jsonl_of([served("x", 90, **marks), served("unseen", 90)]))
    shop.drop(own_name, csv_of(["x,1,a,0", "x,2,ad,1"], "list_id,position,item_id,click"))
    shop.ingest()
    assert shop.rows.select("item_id", "click", "price", "query", "user_id", "arm").rows() == [
        ("a", False, 0, "q", "u", "b"),
        ("ad", True, None, "q", "u", "b"),
    ]
    assert shop.lists.select(*marks, "release").rows() == [("t", "b", "explore", "v1")]


def test_erasing_reaches_the_services_own_files(shop):
    events = [served("x", 90, user_id="é-secret"), click("x"), served("y", 90), click("y")]
    file = shop.drop(
        "served/1.jsonl", jsonl_of(events) + '{"event":"served","user_id":"é-secret","re'
    )
    with shop.ingest().open() as warehouse:
        assert warehouse.erase(["é-secret"]) == 1
    assert b"secret" not in file.read_bytes()
    assert shop.ingest().lists["list_id"].to_list() == ["y"]
