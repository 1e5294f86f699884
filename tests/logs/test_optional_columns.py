"""`incoming_position` and `surface`, and the candidates that were not shown."""

import polars as pl
import pytest

from evalgen.logs.init import create_project
from tests.logs.samples import click, csv_of, jsonl_of, served

HEADER = "list_id,position,item_id,click,incoming_position,surface"
RANKING = {
    "event": "ranking", "id": "x", "timestamp": 1, "fields": [{"name": "surface", "value": "feed"}],
    "items": [{"id": "a", "fields": [{"name": "incoming_position", "value": 3}]}, {"id": "b"}],
}  # fmt: skip
LAYOUTS = {
    "rows.csv": csv_of(["x,1,a,1,3,feed", "x,2,b,0,,feed"], HEADER),
    "named.csv": "list_id,position,item_id,click,Upstream Rank,SURFACE\nx,1,a,1,3.0,feed\n"
    "x,2,b,0,NA,feed\nx,NA,c,NA,1,feed\n",
    "packed.csv": csv_of(["x,1|2|,a|b|c,1|0|,3||1,feed"], HEADER),
    "arrays.jsonl": jsonl_of([{
        "list_id": "x", "item_id": ["a", "b"], "click": [1, 0], "incoming_position": [3, None],
        "surface": "feed",
    }]),
    "metarank.jsonl": jsonl_of(
        [RANKING, {"event": "interaction", "type": "click", "ranking": "x", "item": "a"}]
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_has_them_and_init_makes_no_features_of_them(name, shop, capsys):
    shop.drop(name, LAYOUTS[name])
    (shop.root / "evalgen.toml").unlink()
    assert create_project(shop.root, [shop.root / "logs"]).settings.features.kinds == {}
    said = capsys.readouterr().err
    assert "as incoming_position." in said and "as surface." in said
    rows = shop.ingest().rows.select("position", "click", "incoming_position", "surface")
    assert rows.rows() == [(1, True, 3, "feed"), (2, False, None, "feed")]


def test_they_are_null_where_not_logged(clean):
    rows = clean.rows.select("incoming_position", "surface").unique()
    assert (rows.dtypes, rows.rows()) == ([pl.Int64, pl.String], [(None, None)])


def test_they_can_be_mapped(shop):
    shop.configure('[logs.columns]\nincoming_position = "before"\nsurface = "page"')
    shop.drop("a.csv", "list_id,position,item_id,click,before,page\nx,1,a,0,4,home\n")
    assert shop.ingest().rows.select("incoming_position", "surface").rows() == [(4, "home")]


def test_a_feature_or_guardrail_keeps_either_name(shop):
    shop.configure(
        '[logs]\nguardrails = ["incoming_position"]\n[features.item]\nSurface = "number"'
    )
    shop.drop("a.csv", csv_of(["x,1,a,0,0,55.5", "x,2,b,0,0.5,70"], HEADER))
    rows = shop.ingest().rows
    assert rows.columns[8:] == ["session_id", "Surface", "incoming_position", "_place"]
    assert rows.select("Surface", "incoming_position").rows() == [(55.5, 0), (70, 0.5)]


def test_a_declared_surface_is_the_services_surface(shop):
    shop.configure('[features.context]\nsurface = "category"')
    events = [served("x", 90, surface="feed"), served("y", 90, context={"surface": "search"})]
    shop.drop("served/1.jsonl", jsonl_of([*events, click("x")]))
    assert shop.ingest().rows["surface"].to_list() == ["feed", "feed", "search", "search"]


def test_they_never_cost_a_list(shop, capsys):
    lines = ["x,1,a,0,2,side", "x,1,a,0,3,side", "x,2,b,0,n,main", "x,3,c,0,-1,", "x,4,d,0,1.5,"]
    shop.drop("a.csv", csv_of(lines, HEADER))
    shop.drop("b.csv", csv_of(["y,1|2,a|b,0|0,1|2|3,main"], HEADER))
    shop.drop("c.csv", csv_of(["z,1,a,0,1,one,two"], HEADER + ",surface"))
    shop.ingest()
    assert shop.rows["incoming_position"].to_list() == [2, *[None] * 5, 1]
    assert shop.rows["surface"].to_list() == [*["main"] * 6, None]
    said = capsys.readouterr().err
    assert "logs/a.csv, incoming_position counts as empty" in said and "first on line 4" in said
    assert "In logs/b.csv" in said and "2 columns called 'surface'" in said


def test_an_unshown_candidate_counts_in_no_total(shop):
    wide = [f"x,,i{n},,{n}," for n in range(3, 700)]
    shop.drop("a.csv", csv_of(["x,1,a,1,1,", "x,,b,0,2,", *wide, "never,,a,,1,"], HEADER))
    totals, version = shop.ingest().totals, shop.version
    assert (totals.lists, totals.rows, totals.items, totals.quarantined_lists) == (1, 1, 1, 0)
    shop.drop("b.csv", csv_of(["x,1,a,1,1,", "x,,b,0,2,"], HEADER))
    assert (shop.ingest().totals, shop.version) == (totals, version)
    shop.drop("c.csv", csv_of(["x,,late,,700,"], HEADER))
    assert shop.ingest().totals == totals and shop.version != version


@pytest.mark.parametrize("row", ["x,,b,1,2,", "x,,b,0,,", "x,,b,0,soon,"])
def test_a_row_without_a_position_must_be_an_unclicked_candidate(row, shop):
    shop.drop("a.csv", csv_of([*(f"l{n},1,a,0,1," for n in range(30)), "x,1,a,0,1,", row], HEADER))
    assert shop.ingest().faults.select("list_id", "reason").rows() == [("x", "position is empty")]


def test_a_candidate_does_not_mend_a_shown_row(shop):
    shop.drop("a.csv", csv_of([*(f"l{n},1,a,0,1," for n in range(30)), "x,1,a,?,1,"], HEADER))
    shop.drop("b.csv", csv_of(["x,,a,,1,"], HEADER))
    assert (shop.ingest().totals.lists, shop.totals.quarantined_lists) == (30, 1)
