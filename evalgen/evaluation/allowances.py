"""What a release may lose against a rival, because it gave that up on purpose."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from evalgen.schema.outcomes import Choice, Goal, TradeOff

FAR_BELOW = 0.25
"""A release is taken to be broken if its clicks fall short of the predicted ones by this share."""
COST_FACTOR, COST_ERROR = 2, 0.05
"""A guardrail may cost so many times what was predicted, and this much more."""
INCOMING_ORDER = Choice(weights={}, gains={})


class Allowance(NamedTuple):
    """Relative changes from the rival, none of them above 0."""

    planned: float = 0
    """What the objective is predicted to give up for the guardrails."""
    objective: float = 0
    """The least that is no loss in the objective."""
    clicks: float = -FAR_BELOW
    """The same in clicks, where they are not the whole objective."""


def allowance(goal: Goal, trade_offs: Iterable[TradeOff | None], rival: Choice | None) -> Allowance:
    """The widest among some releases. A `rival` of None is a release that knew only clicks."""
    each = [_allowance(goal, own, rival) for own in trade_offs if own]
    return Allowance(*map(min, zip(Allowance(), *each, strict=True)))


def _allowance(goal: Goal, own: TradeOff, rival: Choice | None) -> Allowance:
    rival = rival or _clicks_alone(own)
    clicks = (1 + _change(own.chosen, rival, "click")) * (1 - FAR_BELOW) - 1
    if rival is INCOMING_ORDER or not (own.unmet or _protects_more(goal, own.chosen, rival)):
        return Allowance(clicks=clicks)

    def worst(choice: Choice) -> float:
        changes = ((w, _change(choice, rival, name)) for name, w in goal.objective.items())
        return min(0, *(change if weight > 0 else -change for weight, change in changes))

    planned = worst(own.chosen)
    least = max(COST_FACTOR * planned - COST_ERROR, worst(INCOMING_ORDER))
    return Allowance(max(planned, least), least, clicks)


def _clicks_alone(trade_off: TradeOff) -> Choice:
    starts = (curve[0] for curve in trade_off.curves.values() if curve)
    return next(starts, trade_off.chosen).model_copy(update={"weights": {}})


def _protects_more(goal: Goal, own: Choice, rival: Choice) -> bool:
    """Whether a guardrail has more weight than both the rival and the objective give it."""
    # A release scales its weights, so they are counted in units of one of the objective's.
    unit = max(goal.objective, key=lambda name: (name not in goal.guardrails, goal.objective[name]))

    def weight(weights: Mapping[str, float], name: str) -> float:
        return goal.guardrails[name] * weights.get(name, 0) / (abs(weights.get(unit, 0)) or 1e-30)

    def is_raised(name: str) -> bool:
        other = max(weight(rival.weights, name), weight(goal.objective, name))
        return weight(own.weights, name) > other + 1e-6 * abs(other)

    return any(map(is_raised, goal.guardrails))


def _change(own: Choice, rival: Choice, outcome: str) -> float:
    return (1 + own.gains.get(outcome, 0)) / max(1 + rival.gains.get(outcome, 0), 1e-6) - 1
