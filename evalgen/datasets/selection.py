"""Exports that hold only the lists with a click, in which a gain cannot be seen."""

from datetime import date
from itertools import groupby
from typing import NamedTuple

from evalgen.logs.sql import Database

CLICKED_ONLY = (
    "the export holds only lists with a click, which hides most of any gain or loss; "
    "export every list that was shown, clicked or not"
)
MISSING_LISTS = 20
"""How many lists without a click the other days must lead one to expect, for none to be telling."""


class SelectionBias(NamedTuple):
    days: list[date]
    """The days that hold only lists with a click."""
    trained_on: bool
    """Whether such lists must be trained on. If not, the complete days are enough without them."""


class _Counts(NamedTuple):
    day: date | None
    lists: int
    no_click: int
    one_click: int


def only_clicked(no_click: int, one_click: int) -> bool:
    """Whether lists without a click are missing, judged by how many have exactly one.

    Where users click so much that every list gets a click, lists with just one are rare too.
    """
    return one_click >= 30 and no_click < one_click / 100


def find_selection_bias(db: Database, window_days: int) -> SelectionBias:
    """Day by day, so that complete logs beside a filtered export do not hide it."""
    rows = db.sql(
        """SELECT "timestamp"::DATE AS day, count(*), count(*) FILTER (clicks = 0),
        count(*) FILTER (clicks = 1) FROM lists GROUP BY day ORDER BY day"""
    ).fetchall()
    days = [_Counts(*row) for row in rows]
    if only_clicked(*_totals(days)):
        return SelectionBias([], trained_on=True)
    filtered = _filtered(days)
    complete = [day for day in days if day not in filtered]
    dated = [day.day for day in filtered if day.day]
    outnumbered = sum(day.lists for day in complete) >= sum(day.lists for day in filtered)
    enough = outnumbered or len(complete) >= window_days
    return SelectionBias(dated, trained_on=len(dated) < len(filtered) or not enough)


def _filtered(days: list[_Counts]) -> list[_Counts]:
    """Successive days are taken together, as each may be too small to tell by itself."""

    def suspect(day: _Counts) -> bool:
        return day.no_click <= day.one_click / 100

    no_click, one_click = _totals([day for day in days if not suspect(day)])
    runs = groupby(days, key=lambda day: (suspect(day), day.day is None))
    found = []
    for run in (list(run) for (is_suspect, _), run in runs if is_suspect):
        without, with_one = _totals(run)
        if only_clicked(without, with_one) and with_one * no_click >= MISSING_LISTS * one_click:
            found += run
    return found


def _totals(days: list[_Counts]) -> tuple[int, int]:
    return sum(day.no_click for day in days), sum(day.one_click for day in days)
