"""`logs.select`: the recipes in the docs, and a query beside all else that happens to a file."""

import json
import re
from pathlib import Path

import polars as pl
import pytest

from evalgen.logs.accounts import Accounts
from evalgen.project import Project
from tests.logs.samples import (
    CLEAN,
    FEATURES,
    HEADER,
    INPUTS,
    LINES,
    click,
    csv_of,
    jsonl_of,
    served,
)

PAGE = (Path(__file__).parents[2] / "docs/select.md").read_text(encoding="utf-8")
RECIPES = dict(re.findall(r"### ([^\n]+).*?```sql\n(.*?)```", PAGE, re.S))
EXPECTED = json.loads((INPUTS / "expected.json").read_text())
CASES = {
    "A single stream of events": "event-type-column",
    "Google Analytics 4": "ga4-export",
    "OpenSearch's User Behavior Insights": "ubi-events",
    "MIND": "mind-with-header",
    "Paged results": "page-two-restarts",
    "Padded lists": "padded-slates",
}


def test_the_recipe_for_orders(shop):
    events = (INPUTS / "ga4-export/events.json").read_text()
    order = json.loads(events.splitlines()[1]) | {"event_name": "purchase", "event_params": []}
    order["items"][0] |= {"quantity": 2}
    orders = [order | {"ecommerce": {"transaction_id": n}} for n in "aabc"]
    orders.append(orders[0] | {"event_name": "refund"})
    query = json.dumps(RECIPES["Orders in a stream"])
    shop.configure(f'[logs]\nguardrails = ["purchase", "revenue"]\nselect."*" = {query}')
    shop.drop("events.json", events + jsonl_of(orders))
    bought = shop.ingest().rows.drop_nulls("revenue")
    assert bought.select("list_id", "item_id", "purchase", "revenue").rows() == [
        ("L0", "119", 2, 87.96)
    ]


def select(shop, query):
    shop.configure(f"{FEATURES}[logs.select]\n'*' = {json.dumps(query)}\n")
    return shop


def stored(shop):
    copies = shop.root.glob("state/warehouse/copies/*")
    return "".join(pl.read_parquet(copy).write_json() for copy in copies)


@pytest.mark.parametrize("recipe", [name for name in RECIPES if name in CASES])
def test_recipes(recipe, tmp_path, evalgen):
    case = CASES[recipe]
    assert evalgen("init", tmp_path, "--logs", INPUTS / case, "--select", RECIPES[recipe])[0] == 0
    code, out, _ = evalgen("ingest", "--json", "--project", tmp_path)
    expected = EXPECTED[case]["totals"] | {"quarantined_lists": 0}
    assert (code, {name: json.loads(out)[name] for name in expected}) == (0, expected)


def test_the_recipe_for_bots(shop, clean):
    bots = [f"b{n},,busy,1,i,1,c,1,Firefox" for n in range(1001)] + ["g,,u,1,i,1,c,1,Googlebot/2"]
    shop.drop("log.csv", csv_of([f"{line}," for line in LINES] + bots, f"{HEADER},user_agent"))
    assert select(shop, RECIPES["Leaving out bots"]).ingest().rows.equals(clean.rows)


def test_a_query_can_be_changed_after_the_file_is_gone(shop, clean):
    file = shop.drop("log.csv", CLEAN)
    assert select(shop, "FROM file WHERE false").ingest().totals.lists == 0
    file.unlink()
    why = select(shop, "SELECT nothing FROM file").ingest().refused["logs/log.csv"]
    assert "nothing" in why and "position BIGINT" in why
    assert select(shop, "FROM file;").ingest().rows.equals(clean.rows)


def test_types_lose_nothing(shop):
    ids = ["007", "7", "12e3", str(2**70)]
    shop.drop("log.csv", csv_of([f"x,,u,{n},{item},0,c,1" for n, item in enumerate(ids)]))
    shop.drop("more.csv", csv_of(["y,,u,1,1.1,0,c,1.50", "y,,u,2,1.10,0,c,2.00"]))
    rows = select(shop, "FROM file WHERE price > 0").ingest().rows
    assert rows["item_id"].to_list() == [*ids, "1.1", "1.10"]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("COPY file TO 'out.csv'", "one SELECT"),
        ("FROM file; FROM file", "one SELECT"),
        ("FROM 'evalgen.csv'", "Permission|No files"),
        ("SELECT *, position + 1 AS position FROM file", "REPLACE"),
        ("SELECT item_id::INT FROM file", "Could not convert"),
    ],
)
def test_a_wrong_query_has_the_file_refused(query, cause, shop):
    shop.drop("log.csv", CLEAN)
    assert re.search(cause, select(shop, query).ingest().refused["logs/log.csv"])


def test_a_click_may_come_in_a_later_file_and_served_logs_need_no_query(shop):
    header = "event,list_id,position,item_id"
    shop.drop("1.csv", csv_of(["impression,x,1,a", "impression,x,2,b"], header))
    shop.drop("2.csv", csv_of(["click,x,,b", "click,lost,,b", "scroll,x,,"], header))
    shop.drop("served/1.jsonl", jsonl_of([served("y", 90), click("y")]))
    select(shop, RECIPES["A single stream of events"]).ingest()
    assert (shop.rows["click"].to_list(), shop.refused) == ([False, True, False, True], {})


def test_a_new_version_replaces_the_old_one_also_after_a_rebuild(shop, clean):
    shop.drop(
        "log.csv", csv_of([line.replace("sport", "typo") for line in LINES[57:60]] + LINES[:57])
    )
    select(shop, "FROM file").ingest().drop("log.csv", csv_of(LINES[57:]))
    assert shop.ingest().version == clean.version
    (shop.root / "state/warehouse/warehouse.duckdb").unlink()
    assert shop.ingest().version == clean.version
    with shop.open() as warehouse:
        warehouse.erase(["u1"])
    assert (shop.ingest().totals.lists, shop.totals.quarantined_lists) == (35, 0)


def test_broken_rows_are_quarantined_and_can_be_mended(shop, evalgen, tmp_path):
    shop.drop("log.csv", CLEAN.replace("i4,0", "i4,x", 1).replace("click", "hit") + "torn,\n")
    select(shop, "SELECT * RENAME (hit AS click) FROM file").ingest()
    assert "before the query: line 122: wrong number of fields" in shop.faults["reason"][1]
    evalgen("quarantine", "--out", tmp_path / "q.csv", "--project", shop.root)
    shop.drop(
        "mended.csv", pl.read_csv(tmp_path / "q.csv").head(3).with_columns(click=0).write_csv()
    )
    for _ in range(2):
        assert (shop.ingest().totals.lists, shop.refused) == (40, {})
        (shop.root / "state/warehouse/warehouse.duckdb").unlink()


@pytest.mark.parametrize(("user", "erased"), [("who.id", "2"), ("'u' || who.id", "u2")])
def test_erasing_reaches_the_lines_behind_a_query(user, erased, shop):
    """The id 2 is also a position and an item, whose lines must stay."""

    def events(day):
        return jsonl_of(
            {"l": f"{day}{n}", "p": p, "who": {"id": n, "mail": f"{n}@shop"}, "kept": p < 3}
            for n in (1, 2, 3)
            for p in (1, 2, 3)
        )

    query = (
        f"SELECT l list_id, p AS position, p item_id, 0 click, {user} user_id FROM file WHERE kept"
    )
    shop.drop("a.jsonl", events("a"))
    with select(shop, query).ingest().open() as warehouse:
        assert warehouse.erase([erased]) == 1
    assert "2@shop" not in stored(shop)
    shop.drop("b.jsonl", events("b"))
    assert (shop.ingest().totals.rows, shop.refused) == (8, {})
    assert "2@shop" not in stored(shop) and ("3@shop" in stored(shop)) == (erased == "2")
    (shop.root / "state/warehouse/warehouse.duckdb").unlink()
    assert shop.ingest().totals.rows == 8


def erase(shop, user):
    with shop.open() as warehouse:
        return warehouse.erase([user])


def rebuilt(shop):
    (shop.root / "state/warehouse/warehouse.duckdb").unlink()
    return shop.ingest()


def test_erasing_takes_no_one_elses_lines(shop):
    """Ids restart each day, and the user's id is also the platform that the query drops."""
    query = "SELECT day || list_id AS list_id, position, item_id, click, uid AS user_id FROM file"
    header = "day,list_id,position,item_id,click,uid,platform,user_id"
    for day, users in (("a", "123"), ("b", "234")):
        lines = [f"{day},{n},1,i,0,{user},{n % 2},1" for n, user in enumerate(users)]
        shop.drop(f"{day}.csv", csv_of(lines, header))
    assert erase(select(shop, f"{query} WHERE platform = 0").ingest(), "1") == 1
    assert select(shop, query).ingest().lists["list_id"].to_list() == ["a1", "a2", "b0", "b1", "b2"]


def test_erasing_reaches_dropped_and_torn_lines_and_a_failing_query(shop):
    events = (INPUTS / "ubi-events/ubi_events.json").read_text()
    shop.drop("a.json", events + '{"query_id":"Z","client_id":"alice","action_name":"impr')
    shop.drop(
        "quiet.json", jsonl_of({"action_name": "exit", "client_id": u} for u in ("alice", "bob"))
    )
    recipe = RECIPES["OpenSearch's User Behavior Insights"]
    assert select(shop, recipe).ingest().refused == {}
    assert "1 files of which logs.select gives no rows" in str(
        Accounts.read(Project(shop.root)).sentences
    )
    erase(shop, "alice")
    assert "alice" not in stored(shop) and "bob" in stored(shop)
    erase(select(shop, f"{recipe} AND nothing"), "bob")
    assert "bob" not in stored(shop) and select(shop, recipe).ingest().totals.lists == 20


@pytest.mark.parametrize(
    "query", ["FROM file", "SELECT * REPLACE ('' || user_id AS user_id) FROM file"]
)
def test_a_mend_lasts_when_the_query_goes(query, shop, clean):
    shop.drop("log.csv", csv_of([line.replace(",0,", ",1,") for line in LINES[:60]] + LINES[60:]))
    select(shop, query).ingest().drop("log.csv", csv_of(LINES[:60]))
    shop.ingest().configure(FEATURES)
    assert shop.ingest().version == clean.version
    erase(shop, "u1")
    assert (
        shop.ingest().totals.clicks == clean.rows.filter(pl.col("user_id") != "u1")["click"].sum()
    )


def test_an_overwritten_stream_mends_its_clicks_and_keeps_what_the_query_dropped(
    shop, evalgen, tmp_path
):
    def stream(*more):
        shown = [f"impression,{n},{p},i{p}" for n in range(30) for p in (1, 2)]
        shop.drop("log.csv", csv_of([*shown, *more], "event,list_id,position,item_id"))
        return shop.ingest()

    select(shop, RECIPES["A single stream of events"])
    stream(*(f"click,{n},,i1" for n in range(30)), "scroll,secret,,")
    clicks = [f"click,{n},,i2" for n in range(30)]
    assert stream(*clicks).rows.filter("click")["item_id"].to_list() == ["i2"] * 30
    assert rebuilt(shop).totals.clicks == 30 and "secret" in stored(shop)
    assert stream(*clicks, "impression,0,x,i3").totals.quarantined_lists == 1
    assert len(list(shop.root.glob("state/warehouse/copies/*"))) == 2
    evalgen("quarantine", "--out", tmp_path / "q.csv", "--project", shop.root)
    shop.drop("mended.csv", (tmp_path / "q.csv").read_text().replace(",x,", ",3,"))
    assert (shop.ingest().totals.rows, shop.totals.clicks, shop.refused) == (61, 30, {})
