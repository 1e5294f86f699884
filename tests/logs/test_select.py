"""`logs.select`: the recipes in the docs, and a query beside all else that happens to a file."""

import json
import re
from pathlib import Path

import polars as pl
import pytest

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


def select(shop, query):
    shop.configure(f"{FEATURES}[logs.select]\n'*' = {json.dumps(query)}\n")
    return shop


def stored(shop):
    copies = shop.root.glob("state/warehouse/copies/*")
    return "".join(pl.read_parquet(copy).write_json() for copy in copies)


@pytest.mark.parametrize("recipe", [name for name in RECIPES if name != "Leaving out bots"])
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
    assert select(shop, "FROM file").ingest().rows["item_id"].to_list() == ids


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
