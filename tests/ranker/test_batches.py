"""From shards to the batches and the counts that a network learns from."""

from itertools import chain

import numpy as np
import polars as pl
import pytest
import torch

from evalgen.datasets import catalogue
from evalgen.models.layers import real_items
from evalgen.settings.training import EvaluatorSettings
from evalgen.training.batches import Lists
from evalgen.training.evaluator import untrained_evaluator
from harness.workloads import Workload

CPU = torch.device("cpu")
RAGGED = Workload(12_000, slots=100, ragged=True)


@pytest.fixture(scope="module")
def rows():
    return RAGGED.day(0).with_columns(_fold=(pl.col("list_id").hash() % 4).cast(pl.Int8) - 1)


@pytest.fixture
def shards(rows, tmp_path):
    rows.write_parquet(tmp_path / "shard.parquet")
    return [tmp_path / "shard.parquet"]


def untrained(shards, members=3):
    settings = EvaluatorSettings(members=members, scrolled_only=False)
    evaluator = untrained_evaluator(shards, RAGGED.features, settings)
    return evaluator, Lists(shards, evaluator.card.data_info)


def test_a_few_long_lists_do_not_pad_all_the_others(rows, shards):
    _, lists = untrained(shards)
    [pieces] = lists.batches(len(lists), CPU, np.random.default_rng(0))
    real = torch.cat([real_items(piece.features).flatten() for piece in pieces])
    assert real.sum() == rows.height
    assert sum(piece.clicks.sum() for piece in pieces) == rows["click"].sum()
    assert len(real) < 2 * rows.height < len(lists) * rows["position"].max() / 4


@pytest.mark.parametrize("members", [1, 3])
def test_a_member_counts_every_list_but_those_of_its_fold(rows, shards, members):
    evaluator, lists = untrained(shards, members)
    counts = evaluator.ensemble.counts
    counts.count(chain.from_iterable(lists.batches(100, CPU)))
    clicks, _, showings, _ = (counts.totals.sum(0) / counts.keys.size).tolist()
    seen = [rows.filter((pl.col("_fold") != m) | (members == 1)) for m in range(members)]
    assert clicks == [part["click"].sum() for part in seen]
    assert showings == [part.height for part in seen]


def test_a_counted_list_does_not_see_its_own_clicks(shards):
    evaluator, lists = untrained(shards, members=1)
    counts = evaluator.ensemble.counts
    [own], *others = lists.batches(1, CPU)
    counts.count(chain.from_iterable(others))
    without = counts(own.features)
    counts.count(chain([own], *others))
    torch.testing.assert_close(counts(own.features, own), without, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(counts(own.features), without, atol=1e-2)


def test_long_vectors_leave_room_for_fewer_items_in_the_catalogue(tmp_path, monkeypatch):
    wide = Workload(2000, extras=1)
    wide.day(0).write_parquet(shard := tmp_path / "shard.parquet")
    monkeypatch.setattr(catalogue, "MOST_VALUES", 6900)
    kept = catalogue.build_catalogue([shard], wide.features)
    assert list(kept.columns) == ["category", "layout", "price", "extra_0"]
    assert len(kept.item_ids) == 100
    assert kept.item_ids[-1] == wide.day(0)["item_id"][-1]


def test_a_strangers_counts_do_not_give_its_clicks_away(shards):
    """In a crowded table, a stranger's buckets hold other users' counts."""
    evaluator, lists = untrained(shards, members=1)
    counts, lists.new_users = evaluator.ensemble.counts, 1.0
    counts.totals += 50
    batch, *_ = next(lists.batches(100, CPU, np.random.default_rng(0)))
    clicked = batch._replace(labels=real_items(batch.features).float()[..., None])
    differs = counts(batch.features, batch) != counts(batch.features, clicked)
    by_key = differs.view(-1, counts.keys.size, differs.shape[-1]).any(0).any(-1)
    assert by_key.tolist() == [not of_user for of_user in counts.keys.of_user]
    assert sum(counts.keys.of_user) == 4
