"""Two groups of live traffic, compared by intervals that hold however often they are looked at.

The intervals are the asymptotic confidence sequences of Waudby-Smith, Arbour, Sinha, Kennedy and
Ramdas (2024), from a half-normal mixture. docs/trials.md explains the rest.
"""

import math
from collections.abc import Sequence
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
LARGEST = 0.99
"""An amount counts for no more than this quantile of those that are not 0."""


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


class _Totals(NamedTuple):
    """One outcome. Each field is [users]."""

    treated: Array
    observed: Array
    expected: Array


def estimate(sample: Sample, outcome: Array) -> Estimate | None:
    """The treated group's gain in an outcome per list. None while there is too little to tell.

    Each group's total is divided by what its lists would have brought at the rate of their strata.
    Hours, outages and clicks still on their way then weigh on both groups alike.
    """
    return estimate_sum(sample, [outcome], [1])


def estimate_sum(
    sample: Sample, outcomes: Sequence[Array], sizes: Sequence[float]
) -> Estimate | None:
    """The gain in a sum of outcomes, each of which adds its size to the worth of a usual list."""
    parts = [found for outcome in outcomes if (found := _totals(sample, outcome))]
    if len(parts) < len(outcomes):
        return None

    def worth(users: Array) -> tuple[float, float]:
        """With its variance, by the delta method."""
        value, residuals = 0.0, np.zeros(users.sum())
        for part, size in zip(parts, sizes, strict=True):
            observed, expected = part.observed[users], part.expected[users]
            ratio = float(observed.sum() / expected.sum())
            value += size * ratio
            residuals += size * (observed - ratio * expected) / expected.sum()
        return value, float(np.square(residuals).sum())

    treated, smaller = parts[0].treated, min(map(_smaller_share, parts))
    (control, its_variance), (treatment, variance) = worth(~treated), worth(treated)
    pooled, pooled_variance = worth(np.ones_like(treated))
    # A small group that has yet to see a rare event seems to vary less than it does.
    error = math.sqrt(max(its_variance + variance, pooled_variance / (smaller * (1 - smaller))))
    scale = abs(control) or abs(pooled) or 1
    return Estimate((treatment - control) / scale, max(error / scale, 1e-9))


def winsorised(amounts: Array) -> Array:
    """The largest order or refund counts as the next largest does, however few there are."""
    if not amounts.any():
        return amounts
    most = np.quantile(np.abs(amounts[amounts != 0]), LARGEST, method="lower")
    clipped: Array = amounts.clip(-most, most)
    return clipped


def _totals(sample: Sample, outcome: Array) -> _Totals | None:
    stratum = _strata(sample.surface)
    treated_share = _mean(stratum, sample.treated)[stratum]
    mixed = (treated_share > 0) & (treated_share < 1)
    if not np.any(outcome[mixed]):
        return None
    # A user who has changed groups, as when the share is edited, is one unit in each.
    user_in_group = sample.user[mixed] * 2 + sample.treated[mixed]
    units, unit = np.unique(user_in_group, return_inverse=True)
    stratum, habit, outcome = stratum[mixed], sample.habit[mixed], outcome[mixed]
    weight = user_weights(unit, outcome)
    rate = _mean(stratum, weight * np.abs(outcome)) / _mean(stratum, weight * habit).clip(1e-12)
    observed = np.bincount(unit, weight * outcome)
    totals = _Totals(units % 2 == 1, observed, np.bincount(unit, weight * habit * rate[stratum]))
    users = min(totals.treated.sum(), (~totals.treated).sum())
    events = _smaller_share(totals) * np.count_nonzero(outcome)
    return totals if users >= LEAST_USERS and events >= LEAST_EVENTS else None


def _smaller_share(totals: _Totals) -> float:
    share = float(totals.expected[totals.treated].sum() / totals.expected.sum())
    return min(share, 1 - share)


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
