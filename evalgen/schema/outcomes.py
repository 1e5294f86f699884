"""What may come of showing an item. Labels and predictions have these as their last axis."""

from evalgen.schema.columns import Strict


class Outcome(Strict):
    name: str
    """A logged column that is true or false."""
    weight: float
    """What one is worth, when lists are compared."""


Outcomes = tuple[Outcome, ...]

CLICKS_ONLY: Outcomes = (Outcome(name="click", weight=1),)
"""Those of a stored model or release that names none."""
OUTCOMES: Outcomes = (*CLICKS_ONLY,)
"""Those that an evaluator learns, where the logs have them."""
CLICK = 0
"""The click is always the first."""
