from datetime import datetime, timedelta

import duckdb
import polars as pl
import pytest

from evalgen.datasets.daily import without_users
from evalgen.datasets.heavy_users import find_heavy_users
from evalgen.datasets.splits import assign_splits, train_and_tune
from evalgen.schema.columns import Features
from evalgen.schema.evidence import Health
from tests.logs.samples import Shop, csv_of

HEALTH = Health(lists=0, clicks=0, days=[], checks=[], clicked_only=False)
LISTS = pl.DataFrame({"number": range(4000)}).select(
    list_id=pl.col("number").cast(pl.String),
    timestamp=datetime(2026, 1, 1) + timedelta(minutes=1) * pl.col("number"),
    visitor=(pl.col("number") % 500).cast(pl.String),
    experiment=None,
    length=3,
    clicks=1,
)
ROWS = LISTS.join(pl.DataFrame({"position": [3, 1, 2]}), how="cross")


def test_a_frame_is_tuned_on_the_lists_that_a_project_would_choose():
    db = duckdb.connect()
    db.register("lists", LISTS)
    assign_splits(db, HEALTH, 30)
    subsets = db.sql("SELECT list_id, subset FROM splits").pl()
    train, tune = (set(part.join(subsets, "list_id")["subset"]) for part in train_and_tune(ROWS))
    assert (train - {"gate"}, tune - {"gate"}) == ({"train"}, {"tune"})


def test_a_frames_lists_stay_whole_in_an_order_that_does_not_depend_on_the_rows():
    train, tune = train_and_tune(ROWS)
    assert len(tune) / len(ROWS) == pytest.approx(0.05, abs=0.01)
    assert pl.concat([train, tune])["position"].to_list() == [1, 2, 3] * len(LISTS)
    assert train["list_id"].rle_id().max() + 1 == len(train) / 3
    assert train.columns == ROWS.columns and not train["timestamp"].is_sorted()
    assert train_and_tune(ROWS.reverse())[0].equals(train)


def test_undated_sessions_stay_whole_and_a_busy_one_is_capped(tmp_path):
    shop = Shop(tmp_path)
    rows = [f"l{n},s{n // 4},1,i{n % 9},{int(n % 9 == 0)}" for n in range(2000)]
    rows += [f"b{n},bot,1,i1,1" for n in range(500)]
    shop.drop("log.csv", csv_of(rows, "list_id,session_id,position,item_id,click"))
    with shop.ingest().open() as warehouse:
        db = warehouse.db
        heavy = find_heavy_users(db, "lists", Features())
        assert heavy.notable == {"session bot": 0.2}
        assert db.sql(
            f"SELECT count(*) FROM {without_users('impressions', heavy.notable)}"
        ).fetchall() == [(2000,)]
        assign_splits(db, HEALTH.model_copy(update={"user_cap": heavy.cap}), 30)
        split = db.sql("SELECT visitor, subset FROM splits JOIN lists USING (list_id)").pl()
    assert (len(split), split.n_unique(), split["subset"].n_unique()) == (2020, 501, 3)
