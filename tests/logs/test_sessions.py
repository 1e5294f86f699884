"""`session_id`, which stands in for an empty `user_id`."""

import pytest

from evalgen.logs.init import create_project
from tests.logs.samples import click, csv_of, jsonl_of, served

HEADER = "list_id,user_id,session_id,position,item_id,click"
WHO = {"a": ("7", "7"), "b": (None, "7.0"), "c": (None, None)}
METARANK = [
    {"event": "ranking", "id": name, "user": user, "session": session, "items": [{"id": "i"}]}
    for name, (user, session) in WHO.items()
]
LAYOUTS = {
    "rows.csv": csv_of(["a,7,7,1,i,1", "b,,7.0,1,i,0", "b,,8,2,j,0", "c,,,1,i,0"], HEADER),
    "packed.csv": "list_id,uid,Visit ID,item_id,click\na,7,7,i|j,1|0\nb,,7,i|j,0|0\nc,,,i|j,0|0\n",
    "metarank.jsonl": jsonl_of(
        [*METARANK, {"event": "interaction", "type": "click", "ranking": "c", "item": "i"}]
    ),
    "served/1.jsonl": jsonl_of(
        [click("a"), *(served(n, 90, user_id=u, session_id=s) for n, (u, s) in WHO.items())]
    ),
}


def init(shop):
    (shop.root / "evalgen.toml").unlink()
    return create_project(shop.root, [shop.root / "logs"]).settings


def erase(shop, *ids):
    with shop.ingest().open() as warehouse:
        return warehouse.erase([*ids])


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_has_it_and_a_session_is_not_the_user_of_the_same_id(name, shop):
    shop.drop(name, LAYOUTS[name])
    assert init(shop).features.context == {}
    assert shop.ingest().lists.select("user_id", "visitor").rows() == [
        ("7", "7"), (None, "session 7"), (None, None),
    ]  # fmt: skip
    assert set(shop.column("session_id", "b")) == {"7"}
    assert erase(shop, "7") == 2
    (shop.root / "state/warehouse/warehouse.duckdb").unlink()
    assert shop.ingest().lists["list_id"].to_list() == ["c"] * (name != "served/1.jsonl")


def test_a_feature_keeps_the_name(shop):
    shop.configure('[features.item]\nsession_id = "number"')
    shop.drop("a.csv", csv_of(["a,,5,1,i,1", "a,,6,2,j,0"], HEADER))
    shop.drop(
        "served/1.jsonl", jsonl_of([served("b", 90, user_id=None, session_id="s"), click("b")])
    )
    assert shop.ingest().column("session_id", "a") == [5, 6]
    assert shop.lists["visitor"].to_list() == [None, "session s"]


def test_a_table_of_sessions_still_gives_features(shop):
    lists = [f"l{n},s{n // 2},1,i{n % 3},{int(n % 5 == 0)}" for n in range(200)]
    shop.drop("log.csv", csv_of(lists, "list_id,session_id,position,item_id,click"))
    devices = [f"s{n},{'phone' if n % 3 else 'desk'}" for n in range(100)]
    shop.drop("visits.csv", csv_of(devices, "session_id,device"))
    assert init(shop).features.context == {"device": "category"}
    assert shop.ingest().column("device", "l0") == ["desk"]


def test_a_session_that_the_service_was_not_told_of_is_no_unit_of_its_test(shop):
    rows = [f"{name},,s,1,a,0,own,on" for name in "xy"]
    shop.drop("own.csv", csv_of(rows, f"{HEADER},experiment,arm"))
    marks = {"user_id": None, "experiment": "t", "arm": "b"}
    events = [served("x", 90, **marks), served("y", 90, session_id="s", **marks)]
    shop.drop("served/1.jsonl", jsonl_of(events))
    with shop.ingest().open() as warehouse:
        units = warehouse.db.sql(
            "SELECT experiment, list_id, visitor FROM assignments ORDER BY ALL"
        )
        assert [row[2] for row in units.fetchall()] == ["session s", "session s", None, "session s"]


@pytest.mark.parametrize("select", ["", '[logs.select]\n"*.csv" = "FROM file"'])
def test_erasing_takes_a_users_own_visits_and_no_one_elses(shop, select):
    shop.configure(select)
    rows = {
        "signed-in": "1,secret", "before": ",secret", "shared": "1,kiosk", "other": "2,kiosk",
        "at-kiosk": ",kiosk", "namesake": ",1",
    }  # fmt: skip
    shop.drop("a.csv", csv_of([f"{name},{who},1,i,0" for name, who in rows.items()], HEADER))
    assert (erase(shop, "1"), erase(shop, "1")) == (3, 0)
    shop.drop("b.csv", csv_of(["later,,secret,1,i,0", "kept,secret,,1,i,0"], HEADER))
    left = ["at-kiosk", "kept", "namesake", "other"]
    assert shop.ingest().lists["list_id"].to_list() == left
    with shop.open() as warehouse:  # A query's file is still whole, for another query to read.
        assert not warehouse.copies.table_of(1).copy.selected


def test_an_anonymous_visit_is_erased_by_its_id(shop):
    events = [served(name, 90, user_id=None, session_id=f"{name}-secret") for name in "xy"]
    file = shop.drop("served/1.jsonl", jsonl_of([*events, click("y")]))
    assert erase(shop, "x-secret") == 1
    assert b"x-secret" not in file.read_bytes()
    assert shop.ingest().lists["list_id"].to_list() == ["y"]
