"""What the outcomes of two groups of lists say of the objective and of the guardrails."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from evalgen.evaluation.allowances import Allowance
from evalgen.evaluation.sequential import Estimate, Sample, estimate, estimate_sum, winsorised
from evalgen.schema.evidence import Gain
from evalgen.schema.live import Comparison
from evalgen.schema.measures import WORTH, objective_of
from evalgen.schema.outcomes import Goal
from evalgen.settings import Settings

GUARDS_PART = 0.15
"""Of a comparison's risk. A loss in the objective is the likelier, so that gets the rest."""
HARMLESS_OBJECTIVE, HARMLESS_GUARDRAIL = 0.02, 0.05
LIKELY = 2.33
"""Standard errors: a chance of 1%."""


class Bar(NamedTuple):
    """What a gain must clear, once it is signed so that more is better."""

    good: int
    margin: float
    least: float = 0
    """Below it is a loss."""
    planned: float = 0
    """Within the margin of it is no harm."""

    def is_lost(self, gain: Gain) -> bool:
        return max(self.good * gain.low, self.good * gain.high) < self.least

    def is_doubted(self, found: Estimate) -> bool:
        return self.good * found.gain < self.least - max(found.error, self.margin / 2)

    def is_cleared(self, gain: Gain) -> bool:
        return min(self.good * gain.low, self.good * gain.high) > self.planned - self.margin


def judge(rows: pl.DataFrame, settings: Settings, risk: float, allowed: Allowance) -> Comparison:
    """`rows` are lists as `Tally.lists` gives them, with whether each was `treated`."""
    goal, found = settings.goal, _estimates(rows, settings)
    objective, bars = objective_of(goal), _bars(goal, allowed)
    guards = len(bars) - 1
    risks = {objective: risk * (1 - GUARDS_PART * bool(guards))}
    gains = {
        name: each.interval(risks.get(name, risk * GUARDS_PART / max(guards, 1)))
        for name, each in found.items()
    }
    lowest = rows["outcomes"].to_numpy().min(axis=0)
    for name, least in zip(("click", *settings.outcomes), lowest, strict=True):
        if name in gains and least >= 0:  # It cannot lose more than all of itself.
            gains[name] = gains[name].model_copy(update={"low": max(gains[name].low, -1)})
    worth = found.get(objective)
    if objective != "click" and worth and worth.gain > 0:
        del bars["click"]  # They only stand in for an objective that is slow to show a loss.
    known = {name: bar for name, bar in bars.items() if name in found}
    return Comparison(
        objective=objective,
        gains=gains,
        losses=[name for name, bar in known.items() if bar.is_lost(gains[name])],
        doubts=[name for name, bar in known.items() if bar.is_doubted(found[name])],
        harmless=all(name in gains and bar.is_cleared(gains[name]) for name, bar in bars.items()),
        likely_loss=bool(worth and worth.gain < bars[objective].least - LIKELY * worth.error),
        allowed=bars[objective].least,
    )


def _bars(goal: Goal, allowed: Allowance) -> dict[str, Bar]:
    objective = objective_of(goal)
    bars = {"click": Bar(1, HARMLESS_GUARDRAIL, allowed.clicks, allowed.clicks)}
    bars |= {name: Bar(good, HARMLESS_GUARDRAIL) for name, good in goal.guardrails.items()}
    spent = () if objective in goal.guardrails else (allowed.objective, allowed.planned)
    return bars | {objective: Bar(1, HARMLESS_OBJECTIVE, *spent)}


def _estimates(rows: pl.DataFrame, settings: Settings) -> Mapping[str, Estimate]:
    """The objective's first. One is left out while there is too little to tell."""
    sample = Sample(*(rows[name].to_numpy() for name in ("treated", "unit", "surface", "habit")))
    names, weights = ("click", *settings.outcomes), settings.goal.objective
    clicks, *others = rows["outcomes"].to_numpy().T
    outcomes = dict(zip(names, [clicks, *map(winsorised, others)], strict=True))
    found = {name: estimate(sample, outcome) for name, outcome in outcomes.items()}
    if len(weights) > 1:
        # At the size that has arrived so far, a late outcome would be outweighed by the clicks.
        sizes = [
            weights[name] * max(np.abs(outcomes[name]).mean(), _expected(rows, names.index(name)))
            for name in weights
        ]
        found[WORTH] = estimate_sum(sample, [outcomes[name] for name in weights], sizes)
    order = [objective_of(settings.goal), *found]
    return {name: each for name in order if (each := found[name])}


def _expected(rows: pl.DataFrame, outcome: int) -> float:
    """Of a usual list, once all its events are in."""
    return float(rows.select(pl.col("expected").arr.get(outcome).mean()).item() or 0)
