from datetime import timedelta

import pandera.errors
import polars as pl
import pytest

from benchmarks.crashes import WORLD
from evalgen.data import datasets
from evalgen.data.warehouse import Warehouse
from evalgen.project import Project
from evalgen.releases.night import Night
from evalgen.simulation import simulate_logs
from evalgen.simulation.logs import START
from tests.pipeline.helpers import configure

ROWS = simulate_logs(WORLD, 3000, tests=6, days=12)
DAY = (pl.col("timestamp") - START).dt.total_days()


def build(folder, *files, **settings):
    (folder / "logs").mkdir(parents=True)
    (folder / "evalgen.toml").touch()
    for number, rows in enumerate(files):
        rows.write_parquet(folder / f"logs/{number}.parquet")
    project = configure(Project(folder), features=WORLD.features.model_dump(), **settings)
    with Warehouse.open(project) as warehouse:
        warehouse.ingest()
        night = Night(project, warehouse)
        return night.dataset, night.history


def read(dataset):
    return [pl.read_parquet(shards) for shards in (dataset.train, dataset.tune, dataset.gate)]


def test_each_list_is_whole_in_one_shard_and_the_latest_are_held_out(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "SHARD_ROWS", 9995)
    dataset, _ = build(tmp_path, ROWS)
    train, tune, gate = read(dataset)
    shards = [pl.read_parquet(shard) for shard in dataset.train + dataset.tune + dataset.gate]
    assert len(dataset.train) == 3
    assert sum(shard["list_id"].n_unique() for shard in shards) == 3000
    assert sum(map(len, shards)) == len(ROWS)
    assert gate["list_id"].n_unique() == dataset.split.gate.lists == 150
    assert gate["timestamp"].min() > max(train["timestamp"].max(), tune["timestamp"].max())
    folds = dict(pl.concat([train, tune]).select("experiment", "_fold").unique().rows())
    assert folds == dataset.split.folds | {None: -1}
    assert sorted(dataset.split.folds.values()) == [0, 0, 1, 1, 2, 2]


def test_the_order_and_split_of_the_files_change_nothing(tmp_path):
    shuffled = ROWS.sample(fraction=1, shuffle=True, seed=0)
    one, _ = build(tmp_path / "one", ROWS)
    other, _ = build(tmp_path / "other", shuffled[:20_000], shuffled[15_000:])
    assert all(a.equals(b) for a, b in zip(read(one), read(other), strict=True))


def test_without_timestamps_no_user_is_in_two_roles(tmp_path):
    dataset, _ = build(tmp_path, ROWS.drop("timestamp"))
    users = [set(rows["user_id"]) for rows in read(dataset)]
    assert dataset.split.by == "hash"
    assert sum(map(len, users)) == ROWS["user_id"].n_unique()


def test_the_window_slides_past_strays_and_broken_days_and_the_history_outlives_it(tmp_path):
    rows = ROWS.with_columns(click=pl.col("click") & (DAY != 9))
    stray = ROWS[:10].with_columns(list_id=pl.lit("stray"), timestamp=START + timedelta(9999))
    dataset, history = build(tmp_path, rows, stray, training={"window_days": 5})
    assert set(read(dataset)[0].select(DAY).to_series()) == {7, 8, 10, 11}
    assert len(history.findings.counted) == 6


def test_pandera_refuses_a_shard_with_a_list_out_of_order_or_an_infinite_number():
    schema, rows = (
        datasets.rows_schema(WORLD.features),
        ROWS[:20].with_columns(_fold=pl.lit(0, pl.Int8)),
    )
    schema.validate(rows)
    for wrong in (rows.reverse(), rows.sort("position"), rows.with_columns(price=float("inf"))):
        with pytest.raises(pandera.errors.SchemaError):
            schema.validate(wrong)
