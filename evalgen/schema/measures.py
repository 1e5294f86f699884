"""What lists are measured in: each outcome by itself, and the objective's worth."""

from collections.abc import Collection, Mapping

from evalgen.schema.outcomes import Goal

WORTH = "[objective]"
"""Stands among the outcomes' names for the weighted sum of an objective that has several."""
CLICKS = Goal()

WeightsByMeasure = dict[str, Mapping[str, float]]


def objective_of(goal: Goal) -> str:
    """The measure that the goal wants most of."""
    return WORTH if len(goal.objective) > 1 else next(iter(goal.objective))


def measures_of(goal: Goal, outcomes: Collection[str]) -> WeightsByMeasure:
    """Each measure that can be had from these outcomes."""
    measures: WeightsByMeasure = {name: {name: 1} for name in outcomes}
    if objective_of(goal) == WORTH and goal.objective.keys() <= {*outcomes}:
        measures[WORTH] = goal.objective
    return measures


def needed_by(goal: Goal) -> list[str]:
    return [*dict.fromkeys([*goal.objective, *goal.guardrails])]


def worth(amounts: Mapping[str, float], weights: Mapping[str, float]) -> float:
    return sum(weight * amounts[name] for name, weight in weights.items())


def stake(amounts: Mapping[str, float], weights: Mapping[str, float]) -> float:
    """What a gain is a share of: the worth with costs added, as they may cancel it to nothing."""
    return sum(abs(weight * amounts[name]) for name, weight in weights.items())


def label(measure: str) -> str:
    return {"click": "clicks", WORTH: "worth"}.get(measure, measure)


def amount(value: float) -> str:
    """In an outcome's own units, which may be of any size."""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
