"""What sets each model apart."""

from itertools import permutations, product

import numpy as np
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose

from evalgen.datasets.rows import encode_lists
from evalgen.errors import EvalgenError
from evalgen.models.layers import real_items
from evalgen.models.network import Batch, ListModel, list_losses
from evalgen.ranking.search import best_lists
from evalgen.schema.columns import MAX_SLOTS, Features
from evalgen.settings.training import TrainingSettings
from evalgen.training.evaluator import train_evaluator
from evalgen.training.generator import train_generator


def encoded(rows, evaluator):
    return encode_lists(rows, evaluator.encoder).all_padded()


def write_lists(folder, items, clicks, **context):
    lists, slots = np.shape(items)
    rows = pl.DataFrame(
        {
            "list_id": np.arange(lists).repeat(slots).astype(str),
            "position": np.tile(np.arange(slots), lists),
            "item_id": np.ravel(items),
            "click": np.ravel(clicks),
            **{name: np.repeat(values, slots) for name, values in context.items()},
        }
    )
    rows.write_parquet(folder / "lists.parquet")
    return rows, [folder / "lists.parquet"]


@pytest.mark.parametrize(
    ("name", "sees_earlier", "sees_later"),
    [
        ("mlp", False, False),
        ("wide", False, False),
        ("deep", False, False),
        ("wide_deep", False, False),
        ("grnn", True, False),
        ("bigrnn", True, True),
        ("transformer", True, True),
        ("deep_dpp", True, True),
    ],
)
def test_which_neighbours_an_evaluator_sees(rich, name, sees_earlier, sees_later):
    rows, evaluator = rich.list_of(4), rich.evaluator(name)
    middle, other_first, other_last = (
        evaluator.predict(rows[order])[1] for order in ([0, 1, 2], [3, 1, 2], [0, 1, 3])
    )
    assert (abs(other_first - middle) > 1e-6) == sees_earlier
    assert (abs(other_last - middle) > 1e-6) == sees_later
    assert evaluator.ensemble.members[0].looks_ahead == sees_later


@pytest.mark.parametrize("name", ["bigrnn", "transformer", "deep_dpp"])
def test_a_model_that_looks_ahead_refuses_scrolled_only_logs(rich, name):
    with pytest.raises(EvalgenError, match="scrolled to"):
        rich.evaluator(name, scrolled_only=True)


@pytest.mark.parametrize("name", ["mlp_sl", "grnn_sl"])
def test_a_supervised_generator_steps_as_it_reads(rich, name):
    evaluator, generator = rich.evaluator("default"), rich.generator(name)
    offered = encoded(rich.list_of(3).with_columns(_place=0), evaluator)
    steps = generator.prepare(evaluator, offered, np.array([3])).steps
    second, state = steps.step(steps.state, np.array([[0]]), 1)
    third, _ = steps.step(state, np.array([[1]]), 2)
    features, policy = evaluator.tensors(offered), generator.policy
    read = policy.read(policy.embed(features), real_items(features), features.slots)[0].detach()
    assert_allclose([steps.scores[0, 0, 0], second[0, 0, 1], third[0, 0, 2]], read, atol=1e-6)


def test_set2seq_sees_the_candidates_but_not_their_order(rich):
    evaluator, generator = rich.evaluator("default"), rich.generator("set2seq_rl")

    def scores(order):
        """By item, for the slot after item 0. Each keeps its incoming place."""
        rows = rich.list_of(6)[order].with_columns(position=pl.row_index(), _place=pl.Series(order))
        offered = encoded(rows, evaluator)
        steps = generator.prepare(evaluator, offered, np.array([3])).steps
        return steps.step(steps.state, np.array([[order.index(0)]]), 1)[0][0, 0, np.argsort(order)]

    assert_allclose(scores([3, 0, 4, 2, 1]), scores([0, 1, 2, 3, 4]), atol=1e-6)
    assert abs(scores([0, 1, 2, 3, 5]) - scores([0, 1, 2, 3, 4]))[:4].max() > 1e-5


def test_the_dpp_is_a_distribution_over_subsets_and_predicts_its_marginals(rich):
    evaluator, rows = rich.evaluator("deep_dpp"), rich.list_of(5)
    dpp, features = evaluator.ensemble.members[0], evaluator.tensors(encoded(rows, evaluator))
    subsets = torch.tensor(list(product([0.0, 1.0], repeat=5)))
    embedded = dpp.requires_grad_(False).embed(features).expand(len(subsets), -1, -1)
    chances = dpp.log_chance(embedded, torch.ones_like(subsets, dtype=bool), subsets).exp()
    assert chances.sum().item() == pytest.approx(1, abs=1e-5)
    marginals = chances @ subsets
    assert_allclose(evaluator.predict(rows), marginals, atol=1e-6)
    assert chances @ (subsets[:, 0] * subsets[:, 1]) < marginals[0] * marginals[1]


def test_the_dpp_is_exact_on_the_longest_list_of_one_likely_item(bare):
    dpp = bare.evaluator("deep_dpp", epochs=2).ensemble.members[0].requires_grad_(False)
    dpp.alpha_logit.fill_(20)
    rows = torch.tensor([4.0, 7.0]).expand(1, MAX_SLOTS, 2)
    kernel = np.exp(4) * (0.9 + 0.1 * np.eye(MAX_SLOTS))
    exact = 1 - np.diag(np.linalg.inv(kernel + np.eye(MAX_SLOTS)))
    assert_allclose(dpp.read(rows, torch.ones(1, MAX_SLOTS, dtype=bool), None)[0], exact, atol=1e-3)


def test_the_whole_list_loss_minds_only_the_total(rich):
    evaluator = rich.evaluator("mlp")
    features = evaluator.tensors(encoded(rich.list_of(2), evaluator))
    batch = Batch(features, torch.tensor([[[1.0], [0.0]]]), torch.tensor([-1]), torch.tensor([0]))
    predicted = torch.tensor([[0.25, 0.75]])
    assert list_losses(predicted, batch, "list_squared").item() == 0
    assert list_losses(predicted, batch, "squared").item() == 2 * 0.75**2
    assert list_losses(predicted, batch, "cross_entropy").item() == pytest.approx(2 * np.log(4))


def test_wide_learns_an_interaction_only_from_its_cross(tmp_path):
    segment, item = np.random.default_rng(0).integers(2, size=(2, 2000))
    rows, shards = write_lists(
        tmp_path, item[:, None].astype(str), segment == item, segment=segment.astype(str)
    )

    def margin(crosses):
        settings = TrainingSettings(evaluator={"name": "wide", "members": 1, "crosses": crosses})
        wide = train_evaluator(shards, [], Features(context={"segment": "category"}), settings)
        predicted = wide.predict(rows)
        return predicted[segment == item].mean() - predicted[segment != item].mean()

    assert margin([("segment", "item_id")]) > 0.15
    assert abs(margin([])) < 0.02


ITEMS = ["bait", "opener", "sequel", "filler"]


def clicks_on(first, second):
    """The bait gets most clicks and ends the visit. Only the opener makes the sequel work."""
    after = 0.0 if first == "bait" else 0.9 if (first, second) == ("opener", "sequel") else 0.1
    return {"bait": 0.6, "opener": 0.3}.get(first, 0.1), after


class Trap(ListModel):
    """`clicks_on` as an evaluator."""

    def __init__(self, encoder):
        super().__init__()
        names = [None, *encoder.item.coded[0].vocabulary, None]
        self.table = torch.tensor([[clicks_on(a, b) for b in names] for a in names])

    def embed(self, features):
        return features.item_codes.float()

    def read(self, rows, real, slots):
        codes = rows[..., 0].long().clamp(max=len(self.table) - 1)
        return self.table[codes[:, 0], codes[:, -1], : codes.shape[1]]


@pytest.mark.parametrize(
    ("name", "looks_past_the_bait"),
    [("grnn_sl", False), ("grnn_rl", True), ("set2seq_rl", True), ("set2seq_rl_logged", True)],
)
def test_q_learning_finds_the_best_list_where_greedy_cannot(tmp_path, name, looks_past_the_bait):
    every_list = list(permutations(ITEMS, 2))
    rng = np.random.default_rng(0)
    shown = rng.permutation(every_list * 200)
    _, shards = write_lists(
        tmp_path, shown, rng.random(shown.shape) < [clicks_on(*s) for s in shown]
    )
    settings = TrainingSettings(
        evaluator={"name": "mlp", "members": 1, "width": 8, "epochs": 12},
        generator={"name": name, "width": 32, "steps": 300, "search": "greedy"},
    )
    evaluator = train_evaluator(shards, [], Features(), settings)
    evaluator.ensemble.members = [Trap(evaluator.encoder)]
    generator = train_generator(evaluator, shards, [], settings)
    offered = evaluator.encoder.encode({}, [{"item_id": item} for item in ITEMS], 2)
    ready = generator.prepare(evaluator, offered, np.array([2]))
    found = tuple(ITEMS[i] for i in best_lists(ready, generator.search, rng)[0][0])
    if looks_past_the_bait:
        assert found == max(every_list, key=lambda items: sum(clicks_on(*items)))
    else:
        assert found[0] == "bait"
