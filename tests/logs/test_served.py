"""The service's own logs."""

import gzip
from pathlib import Path

import pytest

from tests.logs.samples import FEATURES, click, csv_of, jsonl_of, served

HOUR = 60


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


def test_slots_and_incoming_places_come_from_the_record(shop):
    record = {"surface": "search", "positions": [25, 28], "eligible": [0, 2], "late": False}
    plain = {"surface": None, "positions": None, "eligible": None, "filled": {}}
    events = [served("x", 90, **record), served("y", 90, **plain), served("z", 90), click("x")]
    shop.drop("served/1.jsonl", jsonl_of([*events, served("bad", 90, positions=[1])]))
    assert shop.ingest().rows.select(
        "position", "incoming_position", "surface", "click"
    ).rows() == [
        (25, 2, "search", False),
        (28, 1, "search", True),
        *[(1, 3, None, False), (2, 1, None, False)] * 2,
    ]
    assert shop.faults["reason"].to_list() == ["positions and shown differ in length"]


def test_a_filled_in_value_gives_way_to_the_items_table(shop):
    shop.configure(FEATURES + '[logs]\nitems = ["items.csv"]')
    lists = [served(name, 90, shown=[0, 1, 2], filled={"price": [1, 2]}) for name in "xy"]
    shop.drop("served/1.jsonl", jsonl_of([*lists, click("x")]))
    shop.drop("own.csv", "list_id,position,item_id,click,price\ny,1,a,0,\ny,2,b,0,\ny,3,c,0,7\n")
    assert shop.ingest().rows["price"].to_list() == [0, 1, 2, 0, 1, 7]
    shop.drop("items.csv", "item_id,price\na,10\nb,11\n")
    assert shop.ingest().rows["price"].to_list() == [0, 11, 2, 0, 11, 7]
    shop.drop("items.csv", "item_id,price\nb,22\nc,24\n")
    assert shop.ingest().rows["price"].to_list() == [0, 22, 24, 0, 22, 7]


def test_erasing_reaches_the_services_own_files(shop):
    events = [served("x", 90, user_id="é-secret"), click("x"), served("y", 90), click("y")]
    file = shop.drop(
        "served/1.jsonl", jsonl_of(events) + '{"event":"served","user_id":"é-secret","re'
    )
    with shop.ingest().open() as warehouse:
        assert warehouse.erase(["é-secret"]) == 1
    assert b"secret" not in file.read_bytes()
    assert shop.ingest().lists["list_id"].to_list() == ["y"]


def test_erasing_reaches_an_order_that_names_only_its_list(shop):
    shop.drop("served/1.jsonl", jsonl_of([served("x", 90, user_id="u"), click("x")]))
    order = click("x") | {"event": "outcome", "outcome": "revenue", "value": 9}
    file = shop.drop("served/2.jsonl", jsonl_of([order | {"event_id": "secret"}]))
    with shop.ingest().open() as warehouse:
        assert warehouse.erase(["u"]) == 1
    assert b"secret" not in file.read_bytes()


def test_small_files_share_a_copy_and_stay_apart(shop):
    def hour(n, *more):
        return jsonl_of([served(f"l{n}", 90, user_id=f"u{n}"), click(f"l{n}"), *more])

    files = [shop.drop(f"served/{n}.jsonl", hour(n)) for n in range(5)]
    shop.drop("served/9.jsonl", hour(9, served("bad", 90, positions=[1])))
    assert shop.ingest().faults.select("file", "line").rows() == [("logs/served/9.jsonl", 3)]
    assert len(list(shop.root.glob("state/warehouse/copies/*"))) == 1
    files[4].write_text(hour(4, served("late", 80)))
    assert (shop.ingest().loaded, shop.totals.lists) == (["logs/served/4.jsonl"], 7)
    with shop.open() as warehouse:
        warehouse.withdraw(files[1])
        warehouse.erase(["u2"])
    for _ in range(2):
        assert shop.ingest().lists["list_id"].to_list() == ["l0", "l3", "l4", "l9", "late"]
        (shop.root / "state/warehouse/warehouse.duckdb").unlink()


def test_erasing_opens_only_the_files_that_hold_the_user(shop, monkeypatch):
    for user in "ab":
        shop.drop(f"served/{user}.jsonl", jsonl_of([served(user, 90, user_id=user), click(user)]))
        shop.drop(f"{user}.csv", csv_of([f"own-{user},,{user},1,i,0,c,1"]))
        shop.ingest()
        if user == "a":
            others = [
                *shop.root.glob("state/warehouse/copies/*"),
                shop.root / "logs/served/a.jsonl",
            ]
    opened, open_path = [], Path.open
    monkeypatch.setattr(Path, "open", lambda p, *a, **k: opened.append(p) or open_path(p, *a, **k))
    with shop.open() as warehouse:
        assert warehouse.erase(["b"]) == 2
    assert shop.root / "logs/served/b.jsonl" in opened and not {*opened} & {*others}
    assert shop.ingest().lists["list_id"].to_list() == ["a", "own-a"]


def test_erasing_reaches_compressed_files_and_undoes_no_withdrawal(shop):
    def hour(n):
        return jsonl_of(
            [served(f"{n}a", 90, user_id="secret"), served(f"{n}b", 90), click(f"{n}b")]
        )

    zipped = shop.drop("served/1.jsonl.gz", gzip.compress(hour(1).encode()))
    wrong = shop.drop("served/2.jsonl", hour(2))
    with shop.ingest().open() as warehouse:
        warehouse.withdraw(wrong)
        warehouse.erase(["secret"])
    assert b"secret" not in gzip.decompress(zipped.read_bytes()) + wrong.read_bytes()
    assert shop.ingest().lists["list_id"].to_list() == ["1b"]


def test_erasing_reaches_a_visit_that_has_not_been_ingested(shop):
    users = {"a": None, "b": "secret"}
    visit = [served(name, 90, session_id="s", user_id=user) for name, user in users.items()]
    events = [served("c", 90), *visit, *map(click, "abc")]
    file = shop.drop("served/1.jsonl", jsonl_of(events))
    with shop.open() as warehouse:
        assert warehouse.erase(["secret"]) == 2
    assert "session_id" not in file.read_text()
    assert (shop.ingest().lists["list_id"].to_list(), shop.totals.clicks) == (["c"], 1)


@pytest.mark.parametrize("erased", [[], ["secret"]])
def test_a_withdrawn_file_stays_out_while_the_service_adds_to_it(shop, erased):
    file = shop.drop("served/1.jsonl", jsonl_of([served("a", 90, user_id="secret"), click("a")]))
    with shop.ingest().open() as warehouse:
        warehouse.withdraw(file)
        with file.open("a") as log:
            log.write(jsonl_of([served("b", 80), click("b")]))
        if erased:
            warehouse.erase(erased)
    assert (shop.ingest().refused, shop.totals.lists) == ({}, 0)
    with shop.open() as warehouse:
        warehouse.restore(file)
    assert shop.ingest().totals.lists == 2 - len(erased)


TRIAL = {"trial": "trial-20260301-v2", "trial_arm": "treatment"}


def assignments(shop):
    with shop.ingest().open() as warehouse:
        query = "SELECT list_id, experiment, arm, is_trial FROM assignments ORDER BY ALL"
        return warehouse.db.sql(query).fetchall()


def test_a_trial_is_a_test_unless_the_list_is_in_a_declared_one(shop):
    events = [
        served("a", 90, **TRIAL),
        served("b", 90, **TRIAL | {"trial_arm": "control", "release": None}),
        served("c", 90, experiment="t", arm="new", **TRIAL),
        served("d", 90, traffic="shadow", shown=[0, 1], shadow={"shown": [2, 0]}),
    ]
    shop.drop("served/1.jsonl", jsonl_of([*events, click("d")]))
    assert assignments(shop) == [
        ("a", "trial-20260301-v2", "treatment", True),
        ("b", "trial-20260301-v2", "control", True),
        ("c", "t", "new", False),
    ]
    shadow = shop.rows.filter(list_id="d").select("item_id", "incoming_position", "click")
    assert shadow.rows() == [("a", 1, True), ("b", 2, False)]


def test_a_list_of_the_users_own_log_is_in_the_trial_and_in_their_own_tests(shop):
    own = [
        "a,,",
        "b,zoom,on",
        "c,zoom,",
        "d,font,big",
        "d,zoom,on",
        "e,trial-20260301-v2,treatment",
    ]
    header = "list_id,experiment,arm,position,item_id,click"
    shop.drop("own.csv", csv_of([f"{row},1,a,0" for row in own], header))
    shop.drop("served/1.jsonl", jsonl_of(served(name, 90, **TRIAL) for name in "abcde"))
    found = assignments(shop)
    assert [row for row in found if row[3]] == [(n, *TRIAL.values(), True) for n in "abcde"]
    assert [row[:3] for row in found if not row[3]] == [
        ("b", "zoom", "on"), ("c", "zoom", None), ("d", "font", "big"), ("d", "zoom", "on"),
    ]  # fmt: skip
