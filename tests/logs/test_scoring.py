"""The log's own rows with a probability added, and how tables are written."""

import gzip

import polars as pl
import pytest

from evalgen.errors import EvalgenError
from evalgen.logs.export import write_table
from evalgen.logs.files import read_batches
from evalgen.logs.scoring import score_log
from evalgen.project import Project
from tests.logs.samples import INPUTS, clean_frame, csv_of


def stand_in(rows):
    return (rows["price"] / rows["position"]).cast(pl.Float32)


def scored(shop, file):
    project = Project(shop.root)
    return pl.concat(score_log(file, project.settings, project, stand_in))


def test_rows_keep_their_order_and_columns(shop):
    log = pl.concat([clean_frame()] * 2).drop("click").sample(fraction=1, shuffle=True, seed=0)
    log = log.with_columns(note=pl.lit("007")).rename({"item_id": "Item Id"})
    found = scored(shop, shop.drop("log.csv", log.write_csv()))
    assert found.equals(log.with_columns(click_probability=stand_in(log)))


@pytest.mark.parametrize("log", ["clean/log.csv", "events/events.jsonl"])
def test_each_outcome_gets_a_column(shop, log):
    def predict(rows):
        return rows.select(stand_in(rows).alias("click"), "price").to_numpy()

    project, outcomes = Project(shop.root), ("click", "^net sales$")
    found = pl.concat(score_log(INPUTS / log, project.settings, project, predict, outcomes))
    assert found.columns[-2:] == ["click_probability", "expected_^net sales$"]
    assert found["expected_^net sales$"].equals(found["price"].cast(pl.Float32))
    assert found["click_probability"].equals(stand_in(found))


def test_a_broken_list_gets_no_probability(shop):
    found = scored(shop, INPUTS / "ragged" / "log.csv")
    assert found.filter(pl.col("click_probability").is_null())["list_id"].to_list() == ["r16"] * 3


def test_events_come_back_as_rows(shop):
    found = scored(shop, INPUTS / "events" / "events.jsonl")
    assert found["click_probability"].equals(stand_in(found))
    assert len(found) == 120


def test_score_says_when_nothing_is_live(shop, evalgen):
    log = INPUTS / "clean" / "log.csv"
    code, _, said = evalgen("score", log, "--out", shop.root / "s.csv", "--project", shop.root)
    assert code == 1 and "No release is live" in said


def test_csv_is_safe_in_spreadsheets(tmp_path):
    table = pl.DataFrame({"=a": ["=1+1", "-5", "@x", None], "b": [["x"], [], None, ["="]]})
    write_table(table.iter_slices(3), tmp_path / "t.csv.gz")
    assert pl.read_csv(gzip.decompress((tmp_path / "t.csv.gz").read_bytes())).to_dict(
        as_series=False
    ) == {
        "'=a": ["'=1+1", "-5", "'@x", None],
        "b": ['["x"]', "[]", None, '["="]'],
    }
    write_table(table.iter_slices(3), tmp_path / "t.parquet")
    assert pl.read_parquet(tmp_path / "t.parquet").equals(table)
    with pytest.raises(EvalgenError, match="must end in"):
        write_table([table], tmp_path / "t.xlsx")


def test_pieces_hold_whole_lists_and_change_nothing(shop, clean, monkeypatch):
    monkeypatch.setattr("evalgen.logs.files._PIECE_BYTES", 500)
    monkeypatch.setattr("evalgen.logs.formats.parquet._BATCH_VALUES", 100)
    log = pl.concat([clean_frame(), clean_frame().head(20)]).sample(
        fraction=1, shuffle=True, seed=1
    )
    file, settings = shop.drop("log.csv", log.write_csv()), Project(shop.root).settings
    pieces = list(read_batches(file, settings))
    assert len(pieces) > 5 and pl.concat(pieces).equals(clean.rows)
    assert sum(piece["list_id"].n_unique() for piece in pieces) == 40
    assert scored(shop, file).equals(log.with_columns(click_probability=stand_in(log)))


def test_a_late_fraction_decides_the_type_of_every_piece(shop, monkeypatch):
    monkeypatch.setattr("evalgen.logs.formats.parquet._BATCH_VALUES", 1000)
    lines = [f"l{n},1,a,{n}" for n in range(500)] + ["last,1,a,0.5"]
    found = scored(shop, shop.drop("log.csv", csv_of(lines, "list_id,position,item_id,price")))
    assert found["price"].to_list() == [*range(500), 0.5]
