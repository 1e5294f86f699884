"""From shards to the batches and the counts that a network learns from."""

import numpy as np
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose

from evalgen.datasets import catalogue
from evalgen.datasets.rows import encode_lists
from evalgen.features.arrays import MISSING, Encoded
from evalgen.features.hashes import CategoryHash
from evalgen.models.counts import ClickCounts
from evalgen.models.layers import real_items
from evalgen.settings.training import EvaluatorSettings
from evalgen.training.batches import Lists
from evalgen.training.counts import fill_counts, with_counts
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


def untrained(shards, members=3, crosses=None):
    settings = EvaluatorSettings(members=members, crosses=crosses, scrolled_only=False)
    evaluator = untrained_evaluator(shards, RAGGED.features, settings)
    return evaluator, Lists(shards, evaluator.card.data_info)


def counted(*arguments, **settings):
    evaluator, lists = untrained(*arguments, **settings)
    fill_counts(evaluator, lists)
    return evaluator, lists


def uncounted(batch):
    return Encoded({n: v for n, v in batch.features.items() if not n.endswith("_counts")})


def test_a_few_long_lists_do_not_pad_all_the_others(rows, shards):
    _, lists = untrained(shards)
    [pieces] = lists.batches(len(lists), CPU, np.random.default_rng(0))
    real = torch.cat([real_items(piece.features).flatten() for piece in pieces])
    assert real.sum() == rows.height
    assert sum(piece.clicks.sum() for piece in pieces) == rows["click"].sum()
    assert len(real) < 2 * rows.height < len(lists) * rows["position"].max() / 4


@pytest.mark.parametrize("members", [1, 3])
def test_a_member_counts_every_list_but_those_of_its_fold(rows, shards, members):
    table = counted(shards, members)[0].counts["click_counts"]
    clicks, _, showings, _ = (table.totals.sum(0) / table.crosses.shape[1]).T.tolist()
    seen = [rows.filter((pl.col("_fold") != m) | (members == 1)) for m in range(members)]
    assert clicks == [part["click"].sum() for part in seen]
    assert showings == [part.height for part in seen]


@pytest.mark.parametrize("crosses", [None, [("user_id", "category"), ("category", "user_id")]])
@pytest.mark.parametrize("name", ["click_counts", "depth_counts"])
def test_a_counted_list_does_not_see_its_own_clicks(rows, shards, tmp_path, name, crosses):
    evaluator, lists = counted(shards, members=1, crosses=crosses)
    [own] = next(lists.batches(1, CPU))
    with_own = with_counts(evaluator.counts, own._replace(features=uncounted(own))).features[name]
    rows.filter(pl.col("list_id") != rows["list_id"][0]).write_parquet(tmp_path / "others.parquet")
    fill_counts(evaluator, Lists([tmp_path / "others.parquet"], evaluator.card.data_info))
    without = with_counts(evaluator.counts, own._replace(features=uncounted(own))).features[name]
    torch.testing.assert_close(own.features[name], without, atol=1e-3, rtol=1e-4)
    assert not torch.allclose(with_own, without, atol=1e-2)


def test_a_user_who_is_made_unknown_has_no_counts(shards):
    evaluator, lists = counted(shards, members=1)
    lists.new_users = 1.0
    batch, *_ = next(lists.batches(100, CPU, np.random.default_rng(0)))
    has_counts = (batch.features.click_counts != 0).movedim(2, 0).flatten(1).any(1)
    of_user = evaluator.counts["click_counts"].crosses[0] == 1
    assert has_counts.tolist() == (~of_user).tolist() and of_user.sum() == 4


def test_a_full_table_keeps_the_commonest_keys_whole(shards, monkeypatch):
    whole = counted(shards, members=1)[0].counts["click_counts"]
    monkeypatch.setattr(ClickCounts, "most_keys", 2000)
    cut = counted(shards, members=1)[0].counts["click_counts"]
    assert len(cut.keys) == 2000 < len(whole.keys) / 4
    assert_allclose(cut.totals[:-1], whole.totals[whole.rows_of(cut.keys)], atol=1e-3)
    commonest = whole.keys[whole.totals[:-1, 0, 2].argsort()[-50:]]
    assert np.isin(commonest, cut.keys).all()


def test_a_users_keys_can_be_found_from_the_id_alone(rows, shards):
    evaluator, _ = counted(shards)
    table, user = evaluator.counts["click_counts"], rows["user_id"][0]
    own = encode_lists(rows.filter(user_id=user), evaluator.encoder).all_padded()
    expected = table.keys_of(own)[own.item_codes[..., 0] != MISSING][:, table.crosses[0] == 1]
    rest = table.keys - CategoryHash(name="user_id").encode([user])[0]
    assert np.array_equal(table.keys[(rest == 0) | np.isin(rest, table.keys)], np.unique(expected))


def test_long_vectors_leave_room_for_fewer_items_in_the_catalogue(tmp_path, monkeypatch):
    wide = Workload(2000, extras=1)
    wide.day(0).write_parquet(shard := tmp_path / "shard.parquet")
    monkeypatch.setattr(catalogue, "MOST_VALUES", 6900)
    kept = catalogue.build_catalogue([shard], wide.features)
    assert list(kept.columns) == ["category", "layout", "price", "extra_0"]
    assert len(kept.item_ids) == 100
    assert kept.item_ids[-1] == wide.day(0)["item_id"][-1]
