"""What a team would otherwise use: LightGBM with id statistics, and rules for diversity."""

from collections.abc import Callable
from functools import partial
from itertools import product

import lightgbm
import numpy as np
import polars as pl
import pyversity

from evalgen.datasets.rows import list_lengths
from evalgen.features.arrays import Array
from evalgen.schema.columns import Features
from evalgen.simulation.logs import offered_rows
from evalgen.simulation.policies import by_repeats
from evalgen.simulation.world import CATEGORIES, LAYOUTS, Requests, World

FOLDS = 5
Rule = Callable[[World, Requests, Array], Array]
"""From scores [batch, candidates] to orders [batch, slots]."""


class Trees:
    """Position-aware LightGBM, stopped early on `tune`.

    It gets the features as they are, and out-of-fold clicks over expected clicks for every
    category and tag and for every cross of a context category with one of the item's.
    """

    def __init__(
        self, train: pl.DataFrame, tune: pl.DataFrame, features: Features, objective: str = "binary"
    ) -> None:
        self.kinds = {"user_id": "category", "item_id": "category"} | features.kinds
        context = [n for n in ["user_id", *features.context] if self.kinds[n] == "category"]
        item = [n for n in ["item_id", *features.item] if self.kinds[n] in ("category", "tags")]
        self.keys = [(name,) for name in context + item] + list(product(context, item))
        self.small = {
            name: values.sort()
            for name in context + item
            if self.kinds[name] == "category" and len(values := train[name].unique()) <= 64
        }
        train = train.with_columns(
            _expected=pl.col("click").mean().over("position"),
            _part=pl.col("list_id").hash() % FOLDS,
        )
        self.tallies = [self._tally(train, key) for key in self.keys]
        parts = train.partition_by("_part")
        train = pl.concat(parts)
        matrix = np.concatenate([self.matrix(part, part["_part"][0]) for part in parts])
        categorical = list(range(1, 1 + len(self.small)))
        learn, stop = (
            lightgbm.Dataset(
                x,
                rows["click"].to_numpy(),
                group=list_lengths(rows),
                categorical_feature=categorical,
            )
            for x, rows in ((matrix, train), (self.matrix(tune), tune))
        )
        options = {"objective": objective, "learning_rate": 0.08, "num_leaves": 31, "verbose": -1}
        options |= {"min_data_in_leaf": 100, "feature_fraction": 0.8, "eval_at": [10], "seed": 0}
        stopping = [lightgbm.early_stopping(30, verbose=False)]
        self.booster = lightgbm.train(options, learn, 1000, [stop], callbacks=stopping)

    def predict(self, rows: pl.DataFrame) -> Array:
        return self.booster.predict(self.matrix(rows))

    def scores(self, world: World, requests: Requests) -> Array:
        """Each candidate's prediction [batch, candidates], averaged over the top three slots."""
        rows = offered_rows(world, requests)
        by_slot = [self.predict(rows.with_columns(position=slot)) for slot in (1, 2, 3)]
        return np.mean(by_slot, axis=0).reshape(requests.items.shape)

    def matrix(self, rows: pl.DataFrame, without_part: int = -1) -> Array:
        columns = [rows["position"]]
        columns += [
            rows[name].replace_strict(values, range(len(values)), default=None)
            for name, values in self.small.items()
        ]
        columns += [rows[name] for name, kind in self.kinds.items() if kind == "number"]
        clicks, expected, shown = pl.col("click"), pl.col("_expected"), pl.col("_shown")
        for key, tally in zip(self.keys, self.tallies, strict=True):
            totals = tally.filter(pl.col("_part") != without_part).group_by(key).sum()
            if without_part >= 0:  # So that counts mean the same in training as afterwards.
                scale = FOLDS / (FOLDS - 1)
                totals = totals.with_columns(clicks * scale, expected * scale, shown * scale)
            found = self._flat(rows.with_row_index("_index"), key, "_index").join(
                totals, key, "left", maintain_order="left"
            )
            found = found.fill_null(0).select(
                "_index", (clicks + 2) / (expected + 2), expected, shown
            )
            if found.height > rows.height:
                found = found.group_by("_index", maintain_order=True).mean()
            columns += found.drop("_index").get_columns()
        return np.stack([column.cast(pl.Float32).to_numpy() for column in columns], axis=1)

    def _tally(self, rows: pl.DataFrame, key: tuple[str, ...]) -> pl.DataFrame:
        flat = self._flat(rows, key, "_part", "click", "_expected")
        return flat.group_by(*key, "_part").agg(pl.sum("click", "_expected"), _shown=pl.len())

    def _flat(self, rows: pl.DataFrame, key: tuple[str, ...], *others: str) -> pl.DataFrame:
        rows = rows.select(*key, *others)
        if self.kinds[key[-1]] != "tags":
            return rows
        return rows.explode(key[-1], empty_as_null=True, keep_nulls=True)


def plain_sort(world: World, requests: Requests, scores: Array) -> Array:
    return np.argsort(-scores, axis=1)[:, : world.population.slots]


def capped(world: World, requests: Requests, scores: Array, most: int, gap: int) -> Array:
    """At most so many of a category, `gap` apart. Rules give way when nothing else is left."""
    groups, request = world.category[requests.items], np.arange(len(scores))
    worth, counts, order = scores.copy(), np.zeros_like(scores), []
    near = np.zeros_like(scores, bool)
    for _ in range(world.population.slots):
        order.append(taken := (worth - 20 * (counts >= most) - 10 * near).argmax(axis=1))
        same = groups == groups[request, taken, None]
        counts, near = counts + same, same & (gap > 0)
        worth[request, taken] = -np.inf
    return np.stack(order, axis=1)


def spread(world: World, requests: Requests, scores: Array, penalty: float) -> Array:
    """Each item that is taken costs the others of its category the `penalty`."""
    return by_repeats(world, scores, world.category[requests.items], -penalty)


def best_blend(world: World, requests: Requests, rows: pl.DataFrame) -> float:
    """The true clicks of the best sort by log(item lift) - a log(incoming place), with a rule.

    The truth chooses `a`, how far lifts are shrunk, and the rule for diversity.
    """
    rows = rows.with_columns(expected=pl.col("click").mean().over("position"))
    items = rows["item_id"].str.slice(1).cast(int)
    clicks, expected = (np.bincount(items, rows[c], world.items) for c in ("click", "expected"))
    depth = np.log(np.arange(1, requests.items.shape[1] + 1))
    rules = [partial(spread, penalty=p) for p in (0, 0.05, 0.1, 0.2, 0.35, 0.6, 1)] + RULES["caps"]
    blends = (
        np.log((clicks + prior) / (expected + prior))[requests.items] - a * depth
        for prior, a in product((3, 10, 30), (0.1, 0.2, 0.3, 0.4, 0.55, 0.7, 1, 1.5, 2.5))
    )
    orders = (rule(world, requests, blend) for blend in blends for rule in rules)
    return max(float(world.expected_clicks(requests, order).mean()) for order in orders)


def diversified(
    world: World, requests: Requests, scores: Array, strategy: str, diversity: float, layout: float
) -> Array:
    """MMR or DPP over one-hot categories and, with the weight `layout`, one-hot layouts."""
    parts = np.eye(CATEGORIES)[world.category], layout * np.eye(LAYOUTS)[world.layout]
    # An axis of each item's own keeps the DPP's kernel from running out of rank.
    own = 0.5 * np.eye(requests.items.shape[1])
    shared, slots = np.concatenate(parts, axis=1), world.population.slots
    results = (
        pyversity.diversify(np.hstack([shared[items], own]), row, slots, strategy, diversity)
        for items, row in zip(requests.items, scores, strict=True)
    )
    return np.array([result.indices for result in results])


def _diversifiers(strategy: str, levels: tuple[float, ...]) -> list[Rule]:
    return [
        partial(diversified, strategy=strategy, diversity=level, layout=layout)
        for level, layout in product(levels, (0, 0.5))
    ]


RULES: dict[str, list[Rule]] = {
    "sorted": [plain_sort],
    "mmr": _diversifiers("mmr", (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5)),
    "dpp": _diversifiers("dpp", (0.1, 0.3, 0.5, 0.7, 0.8, 0.9)),
    "caps": [partial(capped, most=most, gap=gap) for most, gap in product((1, 2, 3, 4), (0, 1))],
}
"""Each family with the settings among which the truth chooses."""
