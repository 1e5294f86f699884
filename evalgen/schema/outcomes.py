"""What may come of showing an item. Labels and predictions have these as their last axis."""

from evalgen.schema.columns import Strict


class Outcome(Strict):
    name: str
    """A logged column that is true or false."""
    weight: float
    """What one is worth, when lists are compared."""


Outcomes = tuple[Outcome, ...]

OUTCOMES: Outcomes = (Outcome(name="click", weight=1),)
"""Those that an evaluator learns. Cards and manifests name their own."""
CLICK = 0
"""The click is always the first."""
