"""Features whose values have changed their meaning, such as a price that is now in cents.

Each day gives a sample of the team's own logs, and another of what the service was sent. The latest
values that have lasted are taken to be right, and the other samples are compared with them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date
from itertools import combinations, pairwise
from math import sqrt
from typing import NamedTuple

import numpy as np
import polars as pl

from evalgen.datasets.splits import SHUFFLED
from evalgen.features.arrays import Array
from evalgen.logs import sql
from evalgen.logs.sql import Database
from evalgen.schema.columns import Kind

LASTING_DAYS = 3
COMPARED_DAYS = 7
FACTOR = 2.5
"""How far beyond the usual range a number must be. Half or double the price is no new unit."""
MARGIN = 0.1
"""The share of a day's values that may be unusual, besides those that chance explains."""
REPLACED = 0.9
SAMPLED_LISTS, SAMPLED_ITEMS = 300, 8
ENOUGH = 10
"""Lists for a sample to set the standard, and items or users for like to be compared with like."""


class Change(NamedTuple):
    day: date
    served: bool
    text: str


class _Sample(NamedTuple):
    day: date
    served: bool
    rows: pl.DataFrame
    """`list`, `time` of day, `unit` (the item or user that is described) and `value`."""


class _Unusual(NamedTuple):
    """How many of one sample's values are unusual for another."""

    share: float
    usual_share: float
    size: int

    def exceeds(self, margin: float) -> bool:
        chance = 3 * sqrt(self.size * max(self.usual_share, margin / 2)) + 1
        return self.size * (self.share - self.usual_share - margin) > chance


def find_changes(
    db: Database, context: Mapping[str, Kind], item: Mapping[str, Kind], first: date, last: date
) -> list[Change]:
    kinds = {**context, **item}
    if not kinds:
        return []
    _draw_samples(db, kinds, first, last)
    changes = []
    for name in kinds:
        unit = "item_id" if name in item else "coalesce(_visitor, list_id)"
        rows = db.sql(f"""
            SELECT "timestamp"::DATE AS day, _served, hash(list_id) AS list,
                hour("timestamp") AS time, hash({unit}) AS unit, {sql.name(name)} AS value
            FROM drawn""").pl()
        changes += _changes_of(name, _samples(rows))
    db.execute("DROP TABLE drawn")
    return changes


def _draw_samples(db: Database, kinds: Mapping[str, Kind], first: date, last: date) -> None:
    """What the service was sent also counts where the list waits, or the team's own log has it.

    Items that only a ranker brought into a list do not, or its taste would pass for a change.
    """
    values = ", ".join(
        f"sqrt(list_dot_product({name}, {name})) AS {name}" if kind == "vector" else name
        for name, kind in zip(map(sql.name, kinds), kinds.values(), strict=True)
    )
    columns = f'list_id, "timestamp", _visitor, item_id, _served, {values}'
    some_items = f"""coalesce(_place, 0) < _length
        AND hash(list_id, position) % _length < {SAMPLED_ITEMS}"""
    db.execute(f"""
        CREATE OR REPLACE TEMP TABLE drawn AS
        WITH chosen AS (
            SELECT list_id, visitor AS _visitor, length AS _length, _served,
                _served = needs_feedback AND NOT waiting AS _as_trained
            FROM ledger, (VALUES (false), (true)) sources(_served)
            WHERE "timestamp"::DATE BETWEEN DATE '{first}' AND DATE '{last}' AND length > 0
                AND if(_served, traffic IS NOT NULL, NOT (needs_feedback OR waiting))
            QUALIFY row_number() OVER (PARTITION BY "timestamp"::DATE, _served ORDER BY {SHUFFLED})
                <= {SAMPLED_LISTS})
        SELECT {columns} FROM impressions JOIN chosen USING (list_id)
        WHERE _as_trained AND {some_items}
        UNION ALL
        SELECT {columns} FROM logged JOIN chosen USING (list_id)
        WHERE NOT _as_trained AND _traffic IS NOT NULL AND {some_items}""")


def _samples(rows: pl.DataFrame) -> list[_Sample]:
    """In order of their days. None, for a feature that describes the day more than its lists."""
    if rows["value"].dtype == pl.List:
        rows = rows.explode("value")
    rows = rows.drop_nulls()
    is_number = rows["value"].dtype == pl.Float64
    rows = _sizes(rows) if is_number else rows.with_columns(pl.col("value").hash())
    parts = rows.partition_by("day", "_served", as_dict=True)
    variety = [part["value"].n_unique() for part in parts.values()]
    if not parts or np.quantile(variety, 0.75, method="lower") < (3 if is_number else 2):
        return []
    return [_Sample(day, served, parts[day, served]) for day, served in sorted(parts)]


def _sizes(rows: pl.DataFrame) -> pl.DataFrame:
    """Without the zeros, where days commonly have some: a discount has none during a sale."""
    zeros = rows.group_by("day").agg((pl.col("value") == 0).mean())["value"]
    if zeros.is_between(0.02, 1, closed="left").sum() > max(2, len(zeros) / 4):
        rows = rows.filter(pl.col("value") != 0)
    return rows.with_columns(pl.col("value").abs())


def _changes_of(name: str, samples: list[_Sample]) -> list[Change]:
    if not _may_have_changed(samples) or (standard := _standard(samples)) is None:
        return []
    odd = _unlike(standard, samples)
    if not odd or _is_restless(samples):
        return []
    return [Change(each.day, each.served, _described(name, each, standard)) for each in odd]


def _may_have_changed(samples: list[_Sample]) -> bool:
    """Numbers must stray at all. Categories come and go, so they must be replaced at a stroke."""
    if len(samples) < 2:
        return False
    values = [each.rows["value"].to_numpy() for each in samples]
    if values[0].dtype == float:
        low, high = np.array([np.quantile(v, [0.05, 0.95], method="nearest") for v in values]).T
        within = ((v >= low.max() / FACTOR) & (v / FACTOR <= high.min()) for v in values)
        return any(each.mean() < 1 - MARGIN / 5 for each in within)
    return any(
        _outside(values[i], values[j]) >= REPLACED <= _outside(values[j], values[i])
        for i, j in combinations(range(len(samples)), 2)
        if j == i + 1 or (samples[j].day - samples[i].day).days <= 2
    )


def _standard(samples: list[_Sample]) -> _Sample | None:
    """The latest sample that ends a steady run of days. The service's goes first, if it is fresh.

    Without such a run it is the first of all.
    """
    large = [each for each in samples if each.rows["list"].n_unique() >= ENOUGH]
    ends = [end for run in _by_source(large) if (end := next(_steady_ends(run), None))]
    latest = max(
        ends, key=lambda end: end.day.toordinal() + LASTING_DAYS * end.served, default=None
    )
    return latest or next(iter(large), None)


def _steady_ends(samples: list[_Sample]) -> Iterator[_Sample]:
    """Every pair must agree, as today's first hours vouch only for those hours of other days."""
    for end in range(len(samples), LASTING_DAYS - 1, -1):
        run = samples[end - LASTING_DAYS : end]
        if not any(_differs(later, [earlier]) for earlier, later in combinations(run, 2)):
            yield run[-1]


def _unlike(standard: _Sample, samples: list[_Sample]) -> list[_Sample]:
    """Going outwards, each is compared with the nearest sound ones, so that drift is followed."""
    sound = [standard]
    odd: list[_Sample] = []

    def nearest(to: _Sample) -> list[_Sample]:
        others = (each for each in sound if each is not to)
        return sorted(others, key=_distance_from(to))[:COMPARED_DAYS]

    for sample in sorted(samples, key=_distance_from(standard))[1:]:
        (odd if _differs(sample, nearest(sample)) else sound).append(sample)
    # A change comes and goes in the course of a day, which then holds just a few odd values.
    beside = [
        each
        for each in sound
        if any(each.served == o.served and abs((each.day - o.day).days) == 1 for o in odd)
    ]
    return odd + [each for each in beside if len(sound) > 1 and _differs(each, nearest(each), 0)]


def _is_restless(samples: list[_Sample]) -> bool:
    """Whether most days differ from the day before, as they do for the weather."""
    moves = [_differs(a, [b]) for run in _by_source(samples) for a, b in pairwise(run)]
    return sum(moves) > max(2, len(moves) / 2)


def _by_source(samples: list[_Sample]) -> list[list[_Sample]]:
    return [[each for each in samples if each.served == served] for served in (True, False)]


def _distance_from(origin: _Sample) -> Callable[[_Sample], tuple[int, bool]]:
    return lambda sample: (abs((sample.day - origin.day).days), sample.served != origin.served)


def _differs(sample: _Sample, others: Sequence[_Sample], margin: float = MARGIN) -> bool:
    sides = _like_with_like(sample.rows, pl.concat(each.rows for each in others))
    # A value counts once for its item, so that a change in what is shown most is no change.
    own, usual = (rows.unique(["unit", "value"])["value"].to_numpy() for rows in sides)
    size = min(len(own), len(usual), *(rows["list"].n_unique() for rows in sides))
    if _Unusual(_outside(own, usual), _usually_outside(usual), size).exceeds(margin):
        return True
    return _Unusual(_outside(usual, own), _usually_outside(own), size).exceeds(MARGIN)


def _like_with_like(one: pl.DataFrame, other: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows of the hours, and then of the items or users, that both have, if there are some."""
    for column, least in (("time", 1), ("unit", ENOUGH)):
        common = np.intersect1d(one[column], other[column])
        if len(common) >= least:
            one, other = (rows.filter(np.isin(rows[column], common)) for rows in (one, other))
    return one, other


def _outside(values: Array, usual: Array) -> float:
    """The share of categories that are new, or of numbers that are of another order of size."""
    if values.dtype != float:
        return float(np.isin(values, usual, invert=True).mean())
    low, high = np.quantile(usual, [0.05, 0.95], method="nearest")
    return float(((values < low / FACTOR) | (values / FACTOR > high)).mean())


def _usually_outside(usual: Array) -> float:
    """Categories are new about as often as they have been seen just once."""
    if usual.dtype == float:
        return _outside(usual, usual)
    return float((np.unique(usual, return_counts=True)[1] == 1).sum() / len(usual))


def _described(name: str, sample: _Sample, standard: _Sample) -> str:
    sent = " as sent to the service" if sample.served else ""
    then = f"{'those sent' if standard.served else 'those logged'} on {standard.day}"
    if sample.rows["value"].dtype == pl.Float64:
        # Both ends are tried, as a day may hold both units.
        own, usual = (np.quantile(s.rows["value"], [0.1, 0.9]) for s in (sample, standard))
        if own.all() and usual.all():
            logs = np.log(own) - np.log(usual)
            times = float(f"{np.exp(max(logs, key=abs)):.1g}")
            if times != 1:
                return f"values of {name!r}{sent} at about {times:g} times {then}"
    return f"values of {name!r}{sent} unlike {then}"
