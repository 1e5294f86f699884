from datetime import timedelta

import pandera.errors
import polars as pl
import pytest

from evalgen.datasets import shards as datasets
from evalgen.project import Project
from evalgen.releases import data_steps
from evalgen.simulation import simulate_logs
from evalgen.simulation.logs import START
from harness.projects import WORLD
from tests.logs.samples import Shop, click, jsonl_of, served
from tests.pipeline.helpers import configure

ROWS = simulate_logs(WORLD, 3000, tests=6, days=12)
DAY = (pl.col("timestamp") - START).dt.total_days()


def build(folder, *files, **settings):
    (folder / "logs").mkdir(parents=True)
    (folder / "evalgen.toml").touch()
    for number, rows in enumerate(files):
        rows.write_parquet(folder / f"logs/{number}.parquet")
    project = configure(Project(folder), features=WORLD.features.model_dump(), **settings)
    return dataset_of(project)


def dataset_of(project):
    logs = data_steps.ingest(project)
    days = data_steps.check_days(project, logs)
    tests = data_steps.analyse_tests(project, logs, days)
    return data_steps.split_lists(project, logs, days, tests).dataset, tests.history


def read(dataset):
    return [pl.read_parquet(shards) for shards in (dataset.train, dataset.tune, dataset.gate)]


def test_each_list_is_whole_in_one_shard_and_the_latest_are_held_out(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "SHARD_ROWS", 9995)
    dataset, _ = build(tmp_path, ROWS)
    train, tune, gate = read(dataset)
    shards = [pl.read_parquet(shard) for shard in dataset.train + dataset.tune + dataset.gate]
    assert len(dataset.train) == 3
    assert dataset.train_candidates == dataset.gate_candidates == []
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
    stray = ROWS[:10].with_columns(list_id=pl.lit("stray"), timestamp=START + timedelta(200))
    dataset, history = build(tmp_path, rows, stray, training={"window_days": 5})
    assert set(read(dataset)[0].select(DAY).to_series()) == {7, 8, 10, 11}
    assert len(history.findings.counted) == 6


def test_the_latest_lists_come_with_their_unshown_candidates(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "SHARD_ROWS", 1000)
    monkeypatch.setattr(datasets, "CANDIDATE_LISTS", {"train": 250, "gate": 20})
    rows = ROWS.with_columns(incoming_position=10 - pl.col("position"))
    unshown = pl.col("position") > 6
    rows = rows.with_columns(
        position=pl.when(~unshown).then("position"), click=pl.when(~unshown).then("click")
    ).filter(~pl.col("item_id").is_duplicated().over("list_id"))
    dataset, _ = build(tmp_path, rows)
    train, _, gate = read(dataset)
    assert len(dataset.train_candidates) == 3
    for shards, role, lists in (
        (dataset.train_candidates, train, 250),
        (dataset.gate_candidates, gate, 20),
    ):
        found = pl.read_parquet(shards)
        latest = role.unique("list_id").top_k(lists, by="timestamp")["list_id"].implode()
        assert found.schema == role.schema
        assert found.drop_nulls("position").equals(role.filter(pl.col("list_id").is_in(latest)))
        expected = rows.filter(pl.col("list_id").is_in(latest)).with_columns(
            pl.col("incoming_position") + 1, pl.col("click").fill_null(False)
        )
        expected = expected.sort("list_id", "position", "incoming_position", nulls_last=True)
        assert found.sort("list_id", maintain_order=True)[rows.columns].equals(expected)


def test_the_services_unshown_candidates_are_read_from_the_copies(tmp_path):
    shop = Shop(tmp_path, """
        logs = {items = ["items.csv"], users = ["users.csv"], guardrails = ["length"]}
        features.context = {query = "category", town = "category"}
        features.item = {price = "number", look = "vector"}""")  # fmt: skip
    offer = [{"item_id": item, "price": n, "look": [n, 1]} for n, item in enumerate("abacdef")]
    offer[5]["price"], offer[6]["look"] = None, [1, 2, 3]
    record = {"candidates": offer, "shown": [3], "surface": "feed", "filled": {"price": [1, 3]}}
    events = [
        served("old", 300, candidates=offer[:4], shown=[3]),
        served("new", 200, eligible=[0, 1, 3, 5, 6], **record),
        served("all", 250, shown=[0, 1, 2]),
        served("own", 100),
    ]
    for n, event in enumerate(events):
        shop.drop(f"served/{n}.jsonl", jsonl_of([event, click(event["list_id"], "c")]))
    shop.drop("own.csv", "list_id,position,item_id,click\nown,0,a,1\n")
    shop.drop("items.csv", "item_id,price\na,10\nb,11\ne,15\n")
    shop.drop("users.csv", "user_id,town\nu,York\n")
    shop.ingest()
    for file in shop.root.glob("logs/served/*"):
        file.unlink()
    dataset, _ = dataset_of(Project(tmp_path))
    found = pl.read_parquet(dataset.train_candidates + dataset.gate_candidates)
    columns = ["list_id", "position", "item_id", "incoming_position", "click", "price", "surface"]
    assert found.sort("list_id", maintain_order=True)[columns].rows() == [
        ("new", 1, "c", 3, True, 3, "feed"),
        ("new", None, "a", 1, False, 0, "feed"),
        ("new", None, "b", 2, False, 11, "feed"),
        ("new", None, "e", 4, False, 15, "feed"),
        ("old", 1, "c", 4, True, 3, None),
        ("old", None, "a", 1, False, 0, None),
        ("old", None, "b", 2, False, 1, None),
        ("own", 1, "a", 1, True, 0, None),
        ("own", None, "b", 2, False, 1, None),
        ("own", None, "c", 3, False, 2, None),
    ]
    assert found.select("user_id", "query", "town").unique().rows() == [("u", "q", "York")]


def test_pandera_refuses_a_shard_with_a_list_out_of_order_or_an_infinite_number():
    schema, rows = (
        datasets.rows_schema(WORLD.features),
        ROWS[:20].with_columns(_fold=pl.lit(0, pl.Int8)),
    )
    schema.validate(rows)
    for wrong in (rows.reverse(), rows.sort("position"), rows.with_columns(price=float("inf"))):
        with pytest.raises(pandera.errors.SchemaError):
            schema.validate(wrong)
