"""The default ranker against the simulator's truth, and the safeguards around its training."""

from functools import partial

import numpy as np
import polars as pl
import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from evalgen.errors import EvalgenError
from evalgen.models.evaluator import Evaluator
from evalgen.models.export import check_agreement, export_graphs
from evalgen.models.generator import Generator
from evalgen.ranking.networks import Networks
from evalgen.ranking.ranker import Ranker
from evalgen.schema.columns import Features
from evalgen.settings.training import EvaluatorSettings, GeneratorSettings, TrainingSettings
from evalgen.simulation import POPULATIONS, World, simulate_logs, true_gain
from evalgen.training.data_info import fit_data_info
from evalgen.training.evaluator import train_evaluator
from evalgen.training.frames import as_shards
from harness.releasing import release

FEED = World(POPULATIONS["feed"])


def train(rows, features=FEED.features, **settings):
    training = TrainingSettings(evaluator=EvaluatorSettings(**{"epochs": 1, **settings}))
    with as_shards(rows) as (lists, _):
        return train_evaluator(lists, [], features, training)


def data_info(rows):
    with as_shards(rows) as (lists, _):
        return fit_data_info(lists, FEED.features)


def test_it_wins_more_true_clicks_than_any_sort_can(tmp_path):
    settings = TrainingSettings(
        evaluator=EvaluatorSettings(members=1, epochs=3), generator=GeneratorSettings(steps=150)
    )
    release(simulate_logs(FEED, 20_000), FEED.features, settings, tmp_path)
    assert true_gain(FEED, Ranker.load(tmp_path)) > 0.18  # LightGBM with rules gains 7%.


def test_pair_effects_vanish_where_there_are_none():
    def largest_effect(population):
        rows = simulate_logs(World(POPULATIONS[population]), 10_000)
        [categories, _] = train(rows, members=1, epochs=3).ensemble.pairs
        return float(categories.table.detach().abs().max())

    assert largest_effect("position_only") < 0.1 < 0.4 < largest_effect("feed")


def test_a_member_learns_nothing_from_the_clicks_of_its_fold():
    rows = simulate_logs(FEED, 3000).with_columns(
        _fold=(pl.col("list_id").hash() % 2).cast(pl.Int8)
    )
    in_fold, half = pl.col("_fold") == 0, pl.col("item_id").hash() % 2 == 0
    evaluator = train(
        rows.with_columns(click=pl.when(in_fold).then(half).otherwise("click")), members=2
    )
    marked = rows.select(half).to_series().to_numpy()
    lifts = [
        p[marked].mean() / p[~marked].mean() for p in (evaluator.predict(rows, m) for m in (0, 1))
    ]
    assert lifts[0] == pytest.approx(1, abs=0.1)
    assert lifts[1] > 5


def test_the_same_seed_gives_the_same_model():
    rows = simulate_logs(FEED, 500)
    assert np.array_equal(train(rows).predict(rows), train(rows).predict(rows))


def test_new_users_are_not_taken_for_users_who_never_came_back():
    """Sessions end at the first click, so in the logs a lone list is always a clicked one."""
    rng = np.random.default_rng(0)
    clicks = rng.random(8000) < 0.5
    rows = pl.DataFrame(
        {
            "list_id": np.arange(8000).astype(str),
            "timestamp": np.arange(8000).astype("datetime64[ms]"),
            "user_id": (clicks.cumsum() - clicks).astype(str),
            "click": clicks,
        }
    ).with_columns(position=1, item_id=pl.lit("i"))
    evaluator = train(rows, Features(), members=1, epochs=10)
    cold_start = rows.with_columns(user_id="new" + pl.col("list_id"))
    assert evaluator.predict(cold_start).mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("population", ["feed", "grid"])
def test_logs_of_scrolled_items_are_told_from_whole_lists(population):
    world = World(POPULATIONS[population])
    assert data_info(simulate_logs(world, 10_000, scrolled_only=True)).reach is not None
    assert data_info(simulate_logs(world, 2000)).reach is None


@pytest.mark.parametrize("population", ["feed", "position_only", "shelf"])
@pytest.mark.parametrize("shortest", [1, 4])
def test_whole_lists_of_many_lengths_are_not_taken_for_scrolled_ones(population, shortest):
    world = World(POPULATIONS[population])
    length = shortest + pl.col("list_id").hash() % (world.population.slots - shortest + 1)
    assert data_info(simulate_logs(world, 4000).filter(pl.col("position") <= length)).reach is None


def test_on_scrolled_logs_a_slot_ignores_what_follows_it():
    rows = simulate_logs(FEED, 10_000, scrolled_only=True)
    evaluator, top = train(rows), (rows["position"] <= 2).to_numpy()
    assert evaluator.predict(rows.filter(top)) == pytest.approx(evaluator.predict(rows)[top], 1e-4)
    with pytest.raises(EvalgenError, match="scrolled to"):
        train(rows, name="bigrnn")


def test_an_export_that_differs_from_torch_is_refused():
    evaluator = train(simulate_logs(FEED, 200))
    generator = Generator.untrained(evaluator, GeneratorSettings())
    networks = Networks(
        export_graphs(evaluator, generator), evaluator.counts, generator.card.weights
    )
    check_agreement(networks, evaluator, generator)
    for changed in (generator.policy.from_taken.weight, evaluator.ensemble.last.bias):
        with torch.no_grad():
            changed += 0.5
            with pytest.raises(EvalgenError, match="disagrees with torch"):
                check_agreement(networks, evaluator, generator)
            changed -= 0.5


@pytest.mark.parametrize(("asked", "used"), [("", 1), ("2", 2)])
def test_training_takes_one_thread_unless_asked_for_more(monkeypatch, request, asked, used):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    torch.set_num_threads(2)
    seen = set()
    with register_optimizer_step_pre_hook(lambda *_: seen.add(torch.get_num_threads())):
        train(simulate_logs(FEED, 100))
    assert (seen, torch.get_num_threads()) == ({used}, 2)


def test_a_model_of_a_later_format_is_refused(tmp_path):
    evaluator = train(simulate_logs(FEED, 100))
    evaluator.card = evaluator.card.model_copy(update={"format": 99})
    evaluator.save(tmp_path)
    with pytest.raises(EvalgenError, match=r"format 99.*Upgrade"):
        Evaluator.load(tmp_path)


def test_relevance_keeps_its_precision_where_an_item_is_nearly_sure_to_be_liked():
    """A rounded one made exports disagree with torch."""
    ensemble = train(simulate_logs(FEED, 200)).ensemble
    rows = torch.zeros(ensemble.size, 1, 3, sum(ensemble.sizes))
    rows[..., 0] = torch.tensor([-2, 9, 14.5])
    assert ensemble.relevance(rows, None).tolist() == [[-2, 9, 14.5]]
