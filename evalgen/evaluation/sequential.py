"""Two groups of live traffic, compared by intervals that hold however often they are looked at.

The intervals are the asymptotic confidence sequences of Waudby-Smith, Arbour, Sinha, Kennedy and
Ramdas (2024), from a half-normal mixture. docs/trials.md explains the rest.
"""

import math
from typing import NamedTuple

import numpy as np

from evalgen.features.arrays import Array
from evalgen.schema.evidence import Gain

EFFECTS = {0.04: 0.9, 0.3: 0.1}
"""The sizes of change that the intervals are tightest for, and each one's part of the risk."""
STRATUM = 200
"""Lists are compared with those shown about the same time, in runs of this many."""
USER_EVENTS = 8
"""A user's lists lose weight once this many are due an event, as they repeat each other."""
KEENEST = 3
"""Outcomes beyond so many times the usual cost a user weight, as further lists would."""
LEAST_USERS, LEAST_EVENTS = 10, 10


class Sample(NamedTuple):
    """The lists of two groups, in order of surface and then of time. Each field is [lists]."""

    treated: Array
    user: Array
    surface: Array
    habit: Array
    """How much the user clicked before the groups were drawn, where 1 is usual."""


class Estimate(NamedTuple):
    """A relative gain with its standard error."""

    gain: float
    error: float

    def interval(self, risk: float) -> Gain:
        """Each bound is ever crossed by the truth with at most the chance `risk`."""
        margin = self.error * min(
            _boundary(effect / self.error, risk * part) for effect, part in EFFECTS.items()
        )
        return Gain(value=self.gain, low=self.gain - margin, high=self.gain + margin)


def estimate(sample: Sample, outcome: Array) -> Estimate | None:
    """The treated group's gain in an outcome per list. None while there is too little to tell.

    Each group's total is divided by what its lists would have brought at the rate of their strata.
    Hours, outages and clicks still on their way then weigh on both groups alike.
    """
    stratum = _strata(sample.surface)
    treated_share = _mean(stratum, sample.treated)[stratum]
    mixed = (treated_share > 0) & (treated_share < 1)
    if not np.any(outcome[mixed]):
        return None
    # A user who has changed groups, as when the share is edited, is one unit in each.
    units, unit = np.unique(sample.user[mixed] * 2 + sample.treated[mixed], return_inverse=True)
    stratum, habit, outcome = stratum[mixed], sample.habit[mixed], outcome[mixed]
    weight = user_weights(unit, outcome)
    rate = _mean(stratum, weight * np.abs(outcome)) / _mean(stratum, weight * habit).clip(1e-12)
    observed = np.bincount(unit, weight * outcome)
    expected = np.bincount(unit, weight * habit * rate[stratum])
    sides = [units % 2 == side for side in (0, 1)]
    smaller = min(expected[side].sum() for side in sides) / expected.sum()
    if min(map(np.sum, sides)) < LEAST_USERS or smaller * np.count_nonzero(outcome) < LEAST_EVENTS:
        return None
    (control, its_variance), (treatment, variance) = (
        ratio_of(observed[side], expected[side]) for side in sides
    )
    pooled, pooled_variance = ratio_of(observed, expected)
    # A small group that has yet to see a rare event seems to vary less than it does.
    error = math.sqrt(max(its_variance + variance, pooled_variance / (smaller * (1 - smaller))))
    scale = abs(control) or abs(pooled) or 1
    return Estimate((treatment - control) / scale, max(error / scale, 1e-9))


def user_weights(user: Array, outcome: Array) -> Array:
    """The weight of each list, so that no user, and no bot, counts for more than a few others."""
    size, usual = np.bincount(user, np.abs(outcome)), _mean(user, np.abs(outcome)).mean()
    lists = np.maximum(np.bincount(user), size / usual / KEENEST)
    due = lists * _mean(user, outcome != 0).mean()
    weights: Array = 1 / (1 + due[user] / USER_EVENTS)
    return weights


def ratio_of(observed: Array, expected: Array) -> tuple[float, float]:
    """The ratio of two totals over users, and its variance by the delta method."""
    total = float(expected.sum())
    ratio = float(observed.sum()) / total
    return ratio, float(np.square(observed - ratio * expected).sum()) / total**2


def _boundary(effect: float, risk: float) -> float:
    """In standard errors, as is `effect`."""
    spread = 1 + effect**2
    return math.sqrt(2 * spread / effect**2 * math.log1p(math.sqrt(spread) / (2 * risk)))


def _strata(surface: Array) -> Array:
    rank = np.arange(len(surface)) - np.searchsorted(surface, surface)
    strata: Array = np.cumsum(rank % STRATUM == 0) - 1
    return strata


def _mean(groups: Array, values: Array) -> Array:
    means: Array = np.bincount(groups, values) / np.bincount(groups).clip(1)
    return means
