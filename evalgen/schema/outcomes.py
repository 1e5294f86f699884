"""What may come of showing an item. Labels and predictions have these as their last axis."""

from typing import Literal

from evalgen.schema.columns import Strict

Weights = dict[str, float]
"""What one unit of each predicted outcome counts when lists are compared, in the axis's order."""
CLICK = 0
"""The click is always the first."""


class Goal(Strict):
    """What a team wants of its lists: the most of its objective, while no guardrail suffers."""

    objective: dict[str, float] = {"click": 1}
    """By outcome, what one unit of it is worth."""
    guardrails: dict[str, Literal[1, -1]] = {}
    """By outcome, 1 if it must not fall and -1 if it must not rise."""


class Choice(Strict):
    """One way to weigh the outcomes, and the lists that it gives."""

    weights: Weights
    gains: dict[str, float]
    """By outcome, the relative change from the incoming order that the evaluator predicts."""


class TradeOff(Strict):
    """What was given up for the guardrails, and what other weights would have brought."""

    chosen: Choice
    margins: dict[str, float]
    """By guardrail, the predicted gain that it needs, to allow for the evaluator's error."""
    curves: dict[str, list[Choice]]
    """For each outcome but the click: from clicks alone to that outcome alone."""
    unmet: list[str] = []
    """Guardrails that no weights could protect. With any, the ranker keeps the incoming order."""
