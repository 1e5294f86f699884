"""Slots count from 1, whatever the logs count from."""

import polars as pl
import pytest

from evalgen.logs.files import read_rows
from evalgen.logs.scoring import score_log
from evalgen.project import Project
from tests.logs.samples import click, csv_of, jsonl_of, served

HEADER = "list_id,position,item_id,click,incoming_position,surface"


def log(*lines):
    return csv_of(lines, HEADER)


def by_list(shop, column="position"):
    return dict(shop.rows.group_by("list_id").agg(column).rows())


def test_each_file_surface_and_column_has_its_own_base(shop):
    shop.drop("a.csv", log("a,0,i,0,2,feed", "a,2,j,1,1,feed", "b,1,i,0,1,feed"))
    file = shop.drop("b.csv", log("c,1,i,0,0,feed", "c,2,j,0,3,feed", "d,0,i,0,1,", "e,1,i,0,,x"))
    shop.drop("served/1.jsonl", jsonl_of([served("s", 90, surface="feed"), click("s")]))
    shop.ingest()
    assert by_list(shop) == {"a": [1, 3], "b": [2], "c": [1, 2], "d": [1], "e": [1], "s": [1, 2]}
    assert by_list(shop, "incoming_position") == {
        "a": [2, 1], "b": [1], "c": [1, 4], "d": [1], "e": [None], "s": [3, 1],
    }  # fmt: skip
    alone = read_rows(file, Project(shop.root).settings)
    assert alone.equals(shop.rows.filter(pl.col("list_id").is_in(["c", "d", "e"])))


@pytest.mark.parametrize("names", ["abc", "cba"])
def test_a_list_in_several_files_moves_as_one(names, shop):
    parts = [log("x,0,i,0,2,"), log("x,1,j,0,1,", "y,1,i,0,1,"), log("x,,k,,0,")]
    for name, part in sorted(zip(names, parts, strict=True)):
        shop.drop(f"{name}.csv", part)
    shop.ingest()
    assert by_list(shop) == {"x": [1, 2], "y": [1]}
    assert by_list(shop, "incoming_position") == {"x": [3, 2], "y": [1]}


@pytest.mark.parametrize("zero_first", [True, False])
def test_a_file_that_has_grown_has_one_base(zero_first, shop):
    lines = [f"l{n},1,i,0,," for n in range(60)]
    lines.insert(0 if zero_first else 60, "top,0,i,0,,")
    for end in (30, 61):
        shop.drop("log.csv", log(*lines[:end]))
        shop.ingest()
    assert shop.rows["position"].to_list() == [2] * 60 + [1]


def test_a_file_of_second_pages_follows_the_others(shop):
    shop.drop("a.csv", log("second,24,i,0,24,"))
    assert by_list(shop.ingest()) == {"second": [24]}
    first = shop.drop("b.csv", log("first,0,i,0,0,"))
    assert by_list(shop.ingest()) == {"first": [1], "second": [25]}
    assert shop.column("incoming_position", "second") == [25]
    with shop.open() as warehouse:
        warehouse.withdraw(first)
    assert by_list(shop.ingest()) == {"second": [24]}


def test_clicks_name_positions_as_logged(shop):
    shop.configure('[logs]\nclicks = ["clicks.csv"]')
    shop.drop("log.csv", csv_of(["x,0,a", "x,1,b"], "list_id,position,item_id"))
    shop.drop("clicks.csv", "list_id,position\nx,1\n")
    assert shop.ingest().rows.select("position", "click").rows() == [(1, False), (2, True)]


def test_what_the_service_fills_in_is_not_shifted_with_the_own_log(shop):
    shop.drop("own.csv", log("x,0,c,0,,", "x,1,b,1,1,", "x,2,ad,0,,", "y,0,a,0,0,"))
    shop.drop("served/1.jsonl", jsonl_of([served("x", 90, surface="search")]))
    rows = shop.ingest().rows.filter(list_id="x")
    assert rows.select("position", "incoming_position", "surface").rows() == [
        (1, 3, "search"),
        (2, 2, "search"),
        (3, None, "search"),
    ]


@pytest.mark.parametrize(
    ("lines", "positions", "predicted"),
    [
        (["x,0,a,0,1,", "x,,c,,2,", "x,1,b,1,0,"], [0, None, 1], [12, None, 21]),
        (["x,0|1,a|b,0|1,1|0,"], [0, 1], [12, 21]),
    ],
)
def test_score_predicts_from_1_and_writes_positions_as_logged(lines, positions, predicted, shop):
    def predict(rows):
        return 10 * rows["position"] + rows["incoming_position"]

    file, settings = shop.drop("log.csv", log(*lines)), Project(shop.root).settings
    scored = pl.concat(score_log(file, settings, None, predict))
    assert scored["position"].to_list() == positions
    assert scored["incoming_position"][[0, -1]].to_list() == [1, 0]
    assert scored["click_probability"].to_list() == predicted
