"""The health checks: their names, and the bounds that the built-in ones set."""

from datetime import date
from typing import NamedTuple

from evalgen.schema.columns import Features
from evalgen.schema.evidence import Period

AGAINST_USUAL = {
    "volume": "No day is missing, and no day's number of lists collapsed.",
    "click_rate": "No day's clicks vanished or doubled, overall or at the top position.",
    "list_lengths": "No day's lists were of unusual length.",
    "missing_values": "No feature went empty on any day.",
    "feature_values": "No feature changed its unit or its values.",
}
"""The checks that compare a day with the days before it, and what each says when it passes."""
UNCLICKED, OWN = "unclicked_lists", "own_expectations"
HEAVY_USERS, HELD_BACK, MATCHED = "heavy_users", "lists_held_back", "clicks_matched"


class Bound(NamedTuple):
    """How far from the usual a column of the daily table may be."""

    check: str
    label: str
    column: str
    low: float
    high: float | None = None


class Violation(NamedTuple):
    day: date | None
    """None when the table as a whole is at fault."""
    check: str
    text: str
    period: Period | None = None
    """What is kept out of training, if that is not the day."""


def built_in_bounds(features: Features) -> list[Bound]:
    return [
        Bound("volume", "lists", "lists_vs_usual", 0.25),
        Bound("click_rate", "clicks per list", "clicks_per_list_vs_usual", 0.5, 1.7),
        Bound("click_rate", "clicks at the top position", "top_click_rate_vs_usual", 0.3, 3),
        Bound("list_lengths", "items per list", "items_per_list_vs_usual", 0.4, 2.5),
        *(
            Bound("missing_values", f"lists with {name!r}", f"{name}_filled_vs_usual", 0.3)
            for name in features.kinds
        ),
    ]
