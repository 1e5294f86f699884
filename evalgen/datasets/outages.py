"""Stretches of time in which no logs or no clicks arrived, though some were to be expected."""

from collections.abc import Iterator, Mapping
from datetime import date, timedelta
from itertools import pairwise
from statistics import median

from evalgen.datasets.daily import (
    CHANCE,
    USUAL_DAYS,
    WEEKEND_VOLUME,
    is_weekend,
    same_weekdays,
)
from evalgen.logs.sql import Database
from evalgen.schema.evidence import Period

MISSED_CLICKS = 10
"""Silence where so many more visits than chance allows should have had a click is an outage."""
SHORTEST_MINUTES = 15
PRIOR_CLICKS = 5
"""The weight of the overall click rate in that of a day or an hour."""


def days_without_lists(lists: Mapping[date, int], until: date | None) -> Iterator[list[date]]:
    """Each run of days that chance does not explain. Logs were due on the days before `until`."""
    logged = sorted(lists)
    for last, following in pairwise([*logged, until] if until else logged):
        gap = [last + timedelta(n) for n in range(1, (following - last).days)]
        before = [day for day in logged if 0 <= (last - day).days < USUAL_DAYS] if gap else []
        if len(before) >= 3:
            level = median(lists[day] for day in before)
            if sum(_expected(day, level, lists, gap) for day in gap) > CHANCE**2:
                yield gap


def _expected(day: date, level: float, lists: Mapping[date, int], gap: list[date]) -> float:
    """A site that is closed at weekends is not expected to log any."""
    others = [
        lists.get(other, 0)
        for other in same_weekdays(day)
        if not gap[0] <= other <= gap[-1] and _was_logging(other, lists)
    ]
    return median(others or [level * WEEKEND_VOLUME] if is_weekend(day) else [level, *others])


def _was_logging(day: date, lists: Mapping[date, int]) -> bool:
    """Whether there are lists on the day, or on both sides of a long weekend that holds it."""
    return all(any(day + timedelta(way * n) in lists for n in range(4)) for way in (-1, 1))


def periods_without_clicks(db: Database, lists: str) -> list[Period]:
    """Among `lists` (SQL), for the service's feedback and for the team's own logs apart.

    A visit is one visitor's minute, so that a burst of lists counts once. A silence is held to
    the click rate of the rest of its day or, if that is lower, of its hour on other days. Quiet
    hours and small sites therefore need longer to show an outage.
    """
    rates = (
        f"""(sum(hits) OVER (PARTITION BY served, {part}) + {PRIOR_CLICKS}) / (
            sum(visits) OVER (PARTITION BY served, {part})
            - sum(visits) OVER (PARTITION BY served, {part}, silence) + {PRIOR_CLICKS} / rate)"""
        for part in ("minute::DATE", "hour(minute)")
    )
    found = db.sql(f"""
        WITH visits AS (
            SELECT served, date_trunc('minute', "timestamp") AS minute, max(clicks) > 0 AS hit
            FROM {lists} WHERE "timestamp" IS NOT NULL
            GROUP BY served, minute, coalesce(visitor, list_id)),
        minutes AS (
            SELECT served, minute, count(*) AS visits, count_if(hit) AS hits
            FROM visits GROUP BY served, minute),
        numbered AS (
            SELECT *, sum(hits) OVER (PARTITION BY served) AS all_hits,
                all_hits / sum(visits) OVER (PARTITION BY served) AS rate,
                if(hits = 0, sum(hits) OVER (PARTITION BY served ORDER BY minute), -1) AS silence
            FROM minutes),
        expected AS (
            SELECT *, visits * least({", ".join(rates)}) AS missed FROM numbered WHERE all_hits > 0)
        SELECT served, min(minute) AS start, max(minute) + INTERVAL 1 MINUTE AS "end"
        FROM expected WHERE hits = 0 GROUP BY served, silence, all_hits
        HAVING sum(missed) > {MISSED_CLICKS} + ln(all_hits)
            AND max(minute) - min(minute) >= INTERVAL {SHORTEST_MINUTES} MINUTE
        ORDER BY start, served""")
    return [Period(served=served, start=start, end=end) for served, start, end in found.fetchall()]
