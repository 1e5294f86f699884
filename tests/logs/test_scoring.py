"""The log's own rows with a probability added, and how tables are written."""

import gzip

import polars as pl
import pytest

from evalgen.data.export import write_table
from evalgen.data.files import score_log
from evalgen.errors import EvalgenError
from evalgen.project import Project
from tests.logs.samples import INPUTS, clean_frame


def scored(shop, file):
    project = Project(shop.root)
    return score_log(file, project.settings, project, lambda rows: rows["price"] / rows["position"])


def test_rows_keep_their_order_and_columns(shop):
    log = pl.concat([clean_frame()] * 2).drop("click").sample(fraction=1, shuffle=True, seed=0)
    log = log.with_columns(note=pl.lit("007")).rename({"item_id": "Item Id"})
    found = scored(shop, shop.drop("log.csv", log.write_csv()))
    assert found.equals(log.with_columns(click_probability=pl.col("price") / pl.col("position")))


def test_a_broken_list_gets_no_probability(shop):
    found = scored(shop, INPUTS / "ragged" / "log.csv")
    assert found.filter(pl.col("click_probability").is_null())["list_id"].to_list() == ["r16"] * 3


def test_events_come_back_as_rows(shop):
    found = scored(shop, INPUTS / "events" / "events.jsonl")
    assert found["click_probability"].equals(found["price"] / found["position"])
    assert len(found) == 120


def test_score_says_when_nothing_is_live(shop, evalgen):
    log = INPUTS / "clean" / "log.csv"
    code, _, said = evalgen("score", log, "--out", shop.root / "s.csv", "--project", shop.root)
    assert code == 1 and "No release is live" in said


def test_csv_is_safe_in_spreadsheets(tmp_path):
    table = pl.DataFrame({"=a": ["=1+1", "-5", "@x", None], "b": [["x"], [], None, ["="]]})
    write_table(table, tmp_path / "t.csv.gz")
    assert pl.read_csv(gzip.decompress((tmp_path / "t.csv.gz").read_bytes())).to_dict(
        as_series=False
    ) == {
        "'=a": ["'=1+1", "-5", "'@x", None],
        "b": ['["x"]', "[]", None, '["="]'],
    }
    write_table(table, tmp_path / "t.parquet")
    assert pl.read_parquet(tmp_path / "t.parquet").equals(table)
    with pytest.raises(EvalgenError, match="must end in"):
        write_table(table, tmp_path / "t.xlsx")
