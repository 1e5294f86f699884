"""Changes between two streams of lists, with intervals that allow for the evaluator's error."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl

from evalgen.evaluation.changes import change_of, per_list, predicted_column
from evalgen.evaluation.offline import UNIT
from evalgen.features.arrays import Array
from evalgen.schema.evidence import Change, Gain, Gate
from evalgen.schema.measures import stake, worth

if TYPE_CHECKING:
    from evalgen.models.evaluator import Evaluator

GROUPS = 2**16
"""Users are totalled in this many groups, which are as independent as they are and bound memory."""
OVERRATED = 0.15
"""The share of a predicted gain that is the least standard error of a ranker's own lists."""


class Totals:
    """What some readings of one stream of lists predict. The first is the one that is reported."""

    def __init__(self, outcomes: Sequence[str]) -> None:
        self.outcomes, self.readings = outcomes, list[pl.DataFrame]()
        self.clicks_by_item = np.zeros(GROUPS)

    def add(self, rows: pl.DataFrame, readings: Sequence[Array]) -> Self:
        """Whole lists, and each reading's predictions [rows, outcomes]."""
        keys = rows.select(UNIT.hash() % GROUPS, lists=pl.col("list_id").is_first_distinct())
        columns = [*map(predicted_column, self.outcomes)]
        added = [
            keys.hstack(pl.DataFrame(each.astype(float), columns, orient="row"))
            for each in readings
        ]
        sums = [each.cast({"lists": pl.Float64}) for each in added]
        self.readings = [
            pl.concat([*self.readings[n : n + 1], each]).group_by("unit").sum().sort("unit")
            for n, each in enumerate(sums)
        ]
        items = (rows["item_id"].hash() % GROUPS).to_numpy().astype(int)
        self.clicks_by_item += np.bincount(items, readings[0][:, 0], GROUPS)
        return self

    @property
    def lists(self) -> int:
        return int(self.readings[0]["lists"].sum())


def forecast_change(
    before: Totals, after: Totals, weights: Mapping[str, float], model: Evaluator, error: float
) -> Change:
    """`error` is the standard error of the model's gains, apart from its lack of events."""
    change = change_of(before.readings[0], after.readings[0], weights)
    if (gain := change.gain) is None:
        return change
    margin = 1.96 * math.hypot(gain.error, error, _learning_error(before, after, weights, model))
    return widened(change, gain.value - margin, gain.value + margin)


def widened(change: Change, low: float, high: float) -> Change:
    """What cannot be negative loses at most all of itself."""
    assert change.gain
    floor = -1 if min(change.before, change.after) >= 0 else -math.inf
    gain = Gain(value=change.gain.value, low=max(floor, low), high=high)
    return change.model_copy(update={"gain": gain})


def gains_by_reading(
    before: Totals, after: Totals, weights: Mapping[str, float]
) -> Iterator[float]:
    for sides in zip(before.readings, after.readings, strict=True):
        old, new = (per_list(side, weights) for side in sides)
        yield (worth(new, weights) - worth(old, weights)) / (stake(old, weights) or 1)


def disagreement(gains: Sequence[float]) -> float:
    return statistics.stdev(gains) if len(gains) > 1 else 0


def tested_error(gate: Gate, measure: str) -> float:
    """How far the evaluator was off on past A/B tests.

    Where they could not tell this measure's gains apart, its error is mostly their own noise, and
    that on clicks stands in for it.
    """
    own = gate.outcomes.get(measure)
    found = own if own and own.verdict != "insufficient" else gate.outcomes.get("click", gate)
    return found.forecast_error or 0


def _learning_error(
    before: Totals, after: Totals, weights: Mapping[str, float], model: Evaluator
) -> float:
    """It grows as an outcome's events get fewer, and as more clicks go to other items.

    The members' disagreement misses it, as they all learn from the same few events.
    """
    old, new = (side.clicks_by_item / (side.clicks_by_item.sum() or 1) for side in (before, after))
    moved, usual = np.abs(new - old).sum() / 2, per_list(before.readings[0], weights)
    data_info = model.card.data_info
    errors = {name: data_info.learning_error(name, moved) for name in weights.keys() - {"click"}}
    at_stake = sum(abs(weights[name] * usual[name]) * error for name, error in errors.items())
    return at_stake / stake(usual, weights)
