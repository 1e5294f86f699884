"""One `list_id` that the service answered several times."""

import time

import pytest

from evalgen.datasets.candidates import sample_candidates
from tests.logs.samples import FEATURES, click, csv_of, jsonl_of, served

START = int(time.time() - 2 * 86400) * 1000


@pytest.fixture
def shop(shop):
    shop.configure(FEATURES + '[features.context]\nquery = "category"\nidle = "number"\n')
    shop.drop("served/0.jsonl", jsonl_of([answer("first", -5), clicked("first", "a", 0)]))
    return shop


def answer(list_id, second, **more):
    return served(list_id, 0, timestamp=START + 1000 * second, **more)


def clicked(list_id, item_id, second):
    return click(list_id, item_id) | {"timestamp": START + 1000 * second}


def shown(shop, list_id):
    """The items in order, with the clicked ones in capitals."""
    rows = shop.rows.filter(list_id=list_id).select("item_id", "click").rows()
    return "".join(item.upper() if hit else item for item, hit in rows)


@pytest.mark.parametrize("apart", [False, True])
def test_the_last_answer_was_seen_unless_clicks_say_otherwise(shop, apart):
    clicks = {
        "none": [], "after": [("a", 20)], "between": [("a", 5)], "early": [("a", -1)],
        "only-in-first": [("c", 20), ("a", 20)], "only-in-last": [("b", 20)],
    }  # fmt: skip
    retry = {"shown": [0, 1], "release": "v2", "late": True, "context": {"query": "q", "idle": 9}}
    files = [
        [clicked(name, *each) for name in clicks for each in clicks[name] if each[1] < 0],
        [
            answer(name, 10, trial="trial-20260301-v2", trial_arm="treatment", **retry)
            for name in clicks
        ],
        [answer(name, 0, context={"query": "q", "idle": 1}) for name in clicks] * 2,
        [clicked(name, *each) for name in clicks for each in clicks[name] if each[1] > 0],
    ]
    for n, events in enumerate(files, 1):
        shop.drop(f"served/{n}.jsonl", jsonl_of(events))
        if apart:
            shop.ingest()
    assert (shop.ingest().totals.lists, shop.totals.quarantined_lists) == (7, 0)
    assert [shown(shop, name) for name in clicks] == ["ab", "Ab", "cA", "Ab", "CA", "aB"]
    marks = shop.lists.filter(list_id="after").vstack(shop.lists.filter(list_id="between"))
    assert marks.select("release", "arm").rows() == [("v2", "treatment"), ("v1", None)]


def test_the_users_own_log_tells_which_answer_was_seen(shop):
    shop.drop(
        "served/1.jsonl", jsonl_of([answer("x", 0), answer("x", 1, shown=[0, 2], release="v2")])
    )
    shop.drop("own.csv", csv_of(["x,0,c,0", "x,1,a,1"], "list_id,position,item_id,click"))
    assert shown(shop.ingest(), "x") == "cA"
    assert shop.lists.filter(list_id="x")["release"].item() == "v1"


def test_answers_for_other_positions_are_pages_of_one_list(shop):
    every, rest = ([{"item_id": item} for item in items] for items in ("abcdef", "bdef"))
    second = {"candidates": rest, "positions": [3, 5], "context": {"query": "q", "idle": 60}}
    events = [
        answer("x", 0, candidates=every, context={"query": "q", "idle": 1}),
        answer("x", 60, shown=[2, 1], **second),
        answer("x", 61, shown=[1, 0], release="v2", **second),
        clicked("x", "a", 5),
        clicked("x", "d", 70),
    ]
    shop.drop("served/1.jsonl", jsonl_of(events))
    assert shown(shop.ingest(), "x") == "cADb"
    rows = shop.rows.filter(list_id="x").select("position", "incoming_position", "_place", "idle")
    assert rows.rows() == [(1, 3, 2, 1), (2, 1, 0, 1), (3, 4, 3, 1), (5, 2, 1, 1)]
    with shop.open() as warehouse:
        sample_candidates(warehouse, "lists", 10, 100)
        offered = warehouse.db.sql("FROM candidates WHERE list_id = 'x' ORDER BY _place").pl()
    assert offered["item_id", "_place"].rows() == [*zip("abcdef", range(6), strict=True)]


def test_an_id_that_names_two_lists_is_quarantined_with_the_reason(shop):
    anonymous = {"user_id": None}
    events = [
        *(
            answer(name, 0)
            for name in ("users", "guest", "pages", "query", "days", "own", "hashed")
        ),
        answer("users", 0, user_id="v"),
        answer("guest", 1, **anonymous),
        answer("pages", 1, user_id="v", positions=[3, 4]),
        answer("query", 1, context={"query": "other"}),
        answer("days", 86400),
        *(answer("visits", 0, session_id=session, **anonymous) for session in "st"),
        *(
            answer("many", n, candidates=[{"item_id": n}], shown=[0], **anonymous)
            for n in range(11)
        ),
    ]
    shop.drop("served/1.jsonl", jsonl_of(events))
    own = ["own,v,1,z,1", "hashed,v,1,a,1"]
    shop.drop("own.csv", csv_of(own, "list_id,user_id,position,item_id,click"))
    assert (shop.ingest().lists["list_id"].to_list(), shop.refused) == (["first", "hashed"], {})
    reasons = {name: why.split(": ")[1] for name, why in shop.faults["list_id", "reason"].rows()}
    two_visitors = "its requests have more than one user or session"
    assert reasons == dict.fromkeys(["users", "guest", "pages", "visits"], two_visitors) | {
        "query": "its requests have more than one context.query",
        "days": "its requests are over 14 hours apart",
        "many": "it has over 10 different answers",
        "own": "your own log has it with other users, times or items",
    }


@pytest.mark.parametrize("moved_away", [False, True])
def test_a_file_that_gains_retries_is_not_refused_and_loses_nothing(shop, moved_away):
    before = [answer("x", 0), clicked("x", "c", 1), answer("y", 0), answer("y", 1, user_id="v")]
    shop.drop("served/1.jsonl", jsonl_of(before))
    shop.ingest()
    after = [answer(name, second, shown=[0, 1]) for name in "xy" for second in (5, 6, 7)]
    shop.drop("served/1.jsonl", jsonl_of(after if moved_away else before + after))
    for _ in range(2):
        assert (shown(shop.ingest(), "x"), shop.refused) == ("Ca", {})
        assert (shop.totals.lists, shop.totals.quarantined_lists) == (2, 1)
        (shop.root / "state/warehouse/warehouse.duckdb").unlink()
