"""The table that the health checks judge: one row a day, as docs/health.md describes it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from statistics import median

import polars as pl

from evalgen.logs import sql
from evalgen.logs.sql import Database
from evalgen.schema.columns import Features

USUAL_DAYS = 14
"""What is usual is the median of the workdays among so many days, so a lasting change is usual."""
GAP_DAYS = 7
"""After a longer gap in the logs, the earlier days no longer say what is usual."""
CHANCE = 5
"""Standard deviations within which a day's count is put down to chance."""
WEEKS = 4
"""A day of the week has its own usual, from this many weeks on either side."""
WEEKEND_VOLUME, WEEKEND_CLICKS = 0.15, 1 / 3
"""Until those weeks can tell, a weekend may differ from a workday by this factor either way."""


@dataclass(frozen=True)
class Rate:
    """A daily count per unit of exposure, which is compared with that of the days before."""

    name: str
    count: pl.Expr
    exposure: pl.Expr
    zero_can_be_usual: bool = False
    at_weekends: float | None = None
    """Given for a rate that may depend on the day of the week."""


def is_weekend(day: date) -> bool:
    return day.weekday() >= 5


def same_weekdays(day: date) -> list[date]:
    return [day + timedelta(weeks=weeks) for weeks in range(-WEEKS, WEEKS + 1) if weeks]


def daily_table(
    db: Database,
    features: Features,
    today: date,
    clicked_only: Collection[date],
    bots: Collection[str] = (),
) -> pl.DataFrame:
    """Days in `clicked_only` are compared only with each other. The `bots` count in no day."""
    lists, items, clicks = pl.col("lists"), pl.col("items"), pl.col("clicks")
    rates = [
        Rate("clicks_per_list", clicks, lists, at_weekends=WEEKEND_CLICKS),
        Rate(
            "top_click_rate", pl.col("top_clicks"), pl.col("top_items"), at_weekends=WEEKEND_CLICKS
        ),
        Rate("items_per_list", items, lists),
        *(
            # Counted in lists, because the items of one list are filled or empty together.
            Rate(f"{name}_filled", _filled(name) / items * lists, lists, zero_can_be_usual=True)
            for name in features.kinds
        ),
    ]
    volume = Rate("lists", lists, pl.col("covered"), at_weekends=WEEKEND_VOLUME)
    days = _with_coverage(_totals(db, features, bots), _share_of_last_day(db), today)
    days = days.with_columns(clicked_only=pl.col("day").is_in(list(clicked_only)))
    return days.select(
        "day",
        (pl.col("covered").is_not_null() & (pl.col("day") < pl.max("day"))).alias("complete"),
        pl.col("lists", "items", "clicks").cast(pl.Int64),
        *((rate.count / rate.exposure).alias(rate.name) for rate in rates),
        *(_mean(name) for name in _numbers(features)),
        *(_against_usual(rate, days).alias(f"{rate.name}_vs_usual") for rate in [volume, *rates]),
    )


def without_users(rows: str, users: Collection[str]) -> str:
    ids = ", ".join(map(sql.text, users))
    theirs = f"(SELECT list_id FROM lists WHERE visitor IN ({ids}))"
    return f"(FROM {rows} ANTI JOIN {theirs} USING (list_id))" if users else rows


def _totals(db: Database, features: Features, bots: Collection[str]) -> pl.DataFrame:
    of_features = [
        *(f", count({sql.name(name)}) AS {sql.name(f'{name}_count')}" for name in features.kinds),
        *(f", sum({sql.name(name)}) AS {sql.name(f'{name}_sum')}" for name in _numbers(features)),
    ]
    # No group per list, which would take memory in step with the log. The top position is the
    # first that is common, so that a few lists which count from 0 do not move it.
    totals: pl.DataFrame = db.sql(
        f"""
        FROM (
            SELECT "timestamp"::DATE AS day, count(*) AS lists FROM {without_users("lists", bots)}
            GROUP BY day
        ) JOIN (
            SELECT day, sum(COLUMNS(* EXCLUDE (day, position, common)))::DOUBLE,
                arg_min(clicks, position) FILTER (common)::DOUBLE AS top_clicks,
                arg_min(items, position) FILTER (common) AS top_items
            FROM (
                SELECT "timestamp"::DATE AS day, position, count(*) AS items,
                    count_if(click) AS clicks {"".join(of_features)},
                    2 * count(*) >= max(count(*)) OVER (PARTITION BY "timestamp"::DATE) AS common
                FROM {without_users("impressions", bots)} GROUP BY "timestamp"::DATE, position
            ) GROUP BY day
        ) USING (day) ORDER BY day
        """
    ).pl()
    return totals


def _share_of_last_day(db: Database) -> float | None:
    """How much of a day's traffic usually comes before the time of the latest list."""
    share: float | None = sql.one(
        db,
        """SELECT avg(("timestamp"::TIME <= (SELECT max("timestamp")::TIME FROM lists))::INT)
        FROM lists""",
    )
    return share


def _with_coverage(totals: pl.DataFrame, last_share: float | None, today: date) -> pl.DataFrame:
    """`stretch` numbers the runs of days between gaps; `covered` is the share of a day logged."""
    day = pl.col("day")
    starts = (day.diff().dt.total_days() > GAP_DAYS).fill_null(True)
    unknown = starts | starts.shift(-1, fill_value=False) | (day >= today)  # cut at either end
    return totals.with_columns(
        stretch=starts.cum_sum(),
        covered=pl.when(~unknown).then(pl.when(day == day.max()).then(last_share).otherwise(1.0)),
    )


def _against_usual(rate: Rate, days: pl.DataFrame) -> pl.Expr:
    """Each day's count as a multiple of the usual one; null where chance could explain it."""
    value = rate.count / rate.exposure
    if not rate.zero_can_be_usual:
        value = pl.when(rate.count > 0).then(value)
    usual = _on_workdays(value)
    if rate.at_weekends:
        ratios = dict(days.select("day", ratio=value / usual).drop_nulls().iter_rows())
        factors = [_weekday_factor(day, ratios, rate.at_weekends) for day in days["day"]]
        usual *= pl.Series(factors, dtype=pl.Float64)
    expected = usual * rate.exposure
    beyond_chance = (rate.count - expected).abs() > CHANCE * expected.sqrt()
    return pl.when(beyond_chance & (expected >= 10)).then(rate.count / expected)


def _on_workdays(value: pl.Expr) -> pl.Expr:
    """What is usual before each day or, for the first days, among them."""
    value = pl.when(pl.col("day").dt.weekday() <= 5).then(value)
    before = value.shift().rolling_median(USUAL_DAYS, min_samples=3).forward_fill()
    at_first = pl.when(value.count() >= 3).then(value.drop_nulls().head(5).median())
    return before.fill_null(at_first).over("stretch", "clicked_only")


def _weekday_factor(day: date, ratios: Mapping[date, float], leeway: float) -> float:
    """The usual of `day` as a multiple of a workday's, given what multiple each day came to.

    While other weeks are few, a weekend day may be anything between a workday and those.
    """
    others = [ratios[other] for other in same_weekdays(day) if other in ratios]
    if len(others) >= 3:
        return median(others)
    if not is_weekend(day):
        return median([1, *others]) if len(others) == 2 else 1
    partner = day + timedelta(1 if day.weekday() == 5 else -1)
    others = others or ([ratios[partner]] if partner in ratios else [leeway, 1 / leeway])
    low, high = max(min(1, *others), leeway), min(max(1, *others), 1 / leeway)
    return min(max(ratios.get(day, 0), low), high)


def _numbers(features: Features) -> list[str]:
    return [name for name, kind in features.kinds.items() if kind == "number"]


def _filled(feature: str) -> pl.Expr:
    return pl.col(f"{feature}_count")


def _mean(feature: str) -> pl.Expr:
    return (pl.col(f"{feature}_sum") / _filled(feature)).alias(f"{feature}_mean")
