"""Finds a feature of an item or a user that was computed from the logged clicks, such as a CTR.

However good an honest feature is, two items with nearly the same value differ in their clicks by
at least the sampling noise. If they differ by clearly less, the value knows that noise.
"""

import math
from collections.abc import Iterator, Sequence

import polars as pl

from evalgen.logs import sql

_MOST_OWNERS = 20_000
_MOST_DISPERSION = 0.7
"""Not 1, because showing each item equally often in each slot takes away some noise too."""
_EVIDENCE = 10
"""Minus the log of a bound on the chance that an honest feature shows so little dispersion."""
_PARTS = 8
_STRETCHES = ((0, 7), (0, 3), (0, 1), (0, 0), (4, 7), (6, 7), (7, 7))
"""Their first and last parts. A table may cover the whole log, or only its start or its end."""
_DAYS = 8

_SUMS = ("showings", "clicks", "squares")


def computed_from_clicks(db: sql.Database, showings: str, values: Sequence[str]) -> list[str]:
    """Which of these numeric columns know the sampling noise of the clicks.

    `showings` is SQL for rows with the `values`, `list_id`, `clicks`, the item or user as
    `owner`, and a Unix `time`, which may be null.
    """
    every = 1 + sql.one(db, f"SELECT approx_count_distinct(owner) FROM {showings}") // _MOST_OWNERS
    rows = f"(FROM {showings} WHERE owner IS NOT NULL AND hash(owner) % {every} = 0)"
    found: list[str] = []
    for totals in _periods(db, rows, values):
        found += [name for name in values if name not in found and _knows_noise(totals, name)]
    return [] if found and _lack_noise(db, rows) else found


def _lack_noise(db: sql.Database, rows: str) -> bool:
    """Whether each owner's clicks come like clockwork, as in a log that was made up by a rule."""
    half = "ntile(2) OVER (PARTITION BY owner ORDER BY time, list_id) AS half"
    halves = _totals(db, f"(SELECT *, {half} FROM {rows})", ["half"], "half")
    by_owner = halves.with_columns(period="owner", value=0.0).sort("owner")
    dispersion, pairs = _dispersion(by_owner, as_rates=True)
    return pairs >= 20 and dispersion < 0.4


def _periods(db: sql.Database, rows: str, values: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Each owner's totals: in one stretch of the log at a time, and then on its busiest days."""
    sample = f"SELECT time FROM {rows} WHERE time NOT NULL ORDER BY hash(owner, time) LIMIT 10000"
    if not (times := sorted(sql.column(db, sample))):
        yield _totals(db, rows, values, "0")
        return
    ends = (times[len(times) * n // _PARTS] for n in range(1, _PARTS))
    part = " + ".join(f"coalesce(time >= {end}, false)::INT" for end in ends)
    parts = _totals(db, rows, values, part)
    for first, last in _STRETCHES:
        stretch = parts.filter(pl.col("period").is_between(first, last)).group_by("owner")
        yield stretch.agg(pl.sum(*_SUMS), pl.min("^low_.*$"), pl.max("^high_.*$"), period=0)
    busiest = (pl.Series("day", times) // 86_400).value_counts().top_k(_DAYS, by=["count", "day"])
    day = "floor(time / 86400)"
    yield _totals(db, f"(FROM {rows} WHERE {day} IN {busiest['day'].to_list()})", values, day)


def _totals(db: sql.Database, rows: str, values: Sequence[str], period: str) -> pl.DataFrame:
    ranges = (
        f"{end}(coalesce({name}::DOUBLE, '-inf')) AS {label}_{name}"
        for name in values
        for end, label in (("min", "low"), ("max", "high"))
    )
    query = f"""
        SELECT hash(owner) AS owner, {period} AS period, count(*)::DOUBLE AS showings,
            sum(clicks)::DOUBLE AS clicks, sum(clicks * clicks)::DOUBLE AS squares,
            {", ".join(ranges)}
        FROM {rows} GROUP BY 1, 2"""
    return pl.DataFrame(db.sql(query).to_arrow_table())


def _knows_noise(totals: pl.DataFrame, name: str) -> bool:
    value = pl.col(f"low_{name}")
    steady = value == pl.col(f"high_{name}")
    repeated = totals.select("owner", "period", *_SUMS, value=value, steady=steady)
    repeated = repeated.filter(pl.col("showings") > 1)
    owners = repeated.filter("steady")
    # A value that changes may honestly follow earlier clicks, so the steady are no fair sample.
    if owners["clicks"].sum() <= 0.95 * float(repeated["clicks"].sum()):
        return False
    by_value = owners.sort("period", "value", "showings", "owner")
    # A smoothed rate is a function of the clicks only among owners with equally many showings.
    among_equals = owners.sort("period", "showings", "value", "owner")
    for neighbours, as_rates in ((by_value, True), (by_value, False), (among_equals, True)):
        dispersion, pairs = _dispersion(neighbours, as_rates)
        if _too_little(dispersion, pairs):
            # Clicks may be even by themselves, as where each list has just one.
            unrelated = owners.sort("period", "showings", "owner").with_columns(value=0.0)
            usual, _ = _dispersion(unrelated, as_rates)
            if dispersion < usual and _too_little(dispersion / usual, pairs):
                return True
    return False


def _dispersion(owners: pl.DataFrame, as_rates: bool) -> tuple[float, int]:
    """The mean squared gap between neighbours' clicks, which noise makes 1, and how many tell."""
    showings, clicks, squares = map(pl.col, _SUMS)
    scale = showings if as_rates else pl.lit(1)
    noise = (showings * squares - clicks**2) / (showings - 1) / scale**2
    # Among few owners even neighbours differ in value, so a straight line accounts for that.
    outcome, value = clicks / scale, pl.when(pl.col("value").is_finite()).then("value")
    trend = value.diff() * pl.cov(outcome, value) / value.var()
    gap = (outcome.diff() - trend.fill_nan(0).fill_null(0)) ** 2 / (noise + noise.shift())
    telling = (pl.col("period") == pl.col("period").shift()) & (clicks + clicks.shift() > 1)
    gaps = owners.select(gap.filter(telling).drop_nans().clip(0, 4)).to_series()
    return float(gaps.sum()) / len(gaps) if len(gaps) else 1, len(gaps)


def _too_little(dispersion: float, pairs: int) -> bool:
    """Chernoff's bound for a chi-square. Small counts tie by chance, so zero earns no more."""
    share = max(dispersion, 0.1)
    freedom = 2 / 3 * pairs  # Each owner is in two pairs.
    return share < _MOST_DISPERSION and freedom * (share - 1 - math.log(share)) / 2 > _EVIDENCE
