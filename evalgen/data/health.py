"""Days on which tracking broke, found by Great Expectations against the days before them."""

from dataclasses import dataclass
from datetime import date
from typing import Any

import polars as pl

from evalgen.data import sql
from evalgen.data.sql import Database
from evalgen.evaluation.evidence import Check, Day, Health
from evalgen.evaluation.selection import CLICKED_ONLY, only_clicked
from evalgen.settings import Settings

USUAL_DAYS = 14
"""What is usual is the median of this many days, so a change that lasts a week becomes usual."""
GAP_DAYS = 7
"""After a longer gap in the logs, the earlier days no longer say what is usual."""
CHANCE = 5
"""Standard deviations within which a day's count is put down to chance."""


@dataclass(frozen=True)
class Measure:
    """A daily count, and how far from the usual it may be."""

    check: str
    label: str
    count: pl.Expr
    exposure: pl.Expr
    low: float
    high: float | None = None


CHECKS = {
    "volume": "No day's number of lists collapsed.",
    "click_rate": "No day's clicks vanished or doubled, overall or at the top position.",
    "list_lengths": "No day's lists were of unusual length.",
    "missing_values": "No feature went empty on any day.",
}


def check_health(db: Database, settings: Settings, today: date) -> Health:
    lists, clicks, no_click, one_click = db.sql(
        """SELECT count(*), coalesce(sum(clicks), 0)::BIGINT,
        count(*) FILTER (clicks = 0), count(*) FILTER (clicks = 1) FROM lists"""
    ).fetchall()[0]
    features = list(settings.features.kinds)
    daily = _daily(db, features, today)
    faults = [
        fault
        for fault in _faults(daily, _measures(features))
        if fault[0] not in settings.nightly.trusted_days
    ]
    clicked_only = only_clicked(no_click, one_click)
    selection = f"It seems that {CLICKED_ONLY}." if clicked_only else "No sign of filtering."
    return Health(
        lists=lists,
        clicks=clicks,
        days=[
            Day(
                day=day,
                lists=n,
                clicks_per_list=c / n,
                faults=[f[2] for f in faults if f[0] == day],
            )
            for day, n, c in daily.select("day", "lists", "clicks").rows()
        ],
        checks=[
            *(_summary(name, faults, len(daily)) for name in CHECKS),
            Check(name="unclicked_lists", passed=not clicked_only, detail=selection),
        ],
        clicked_only=clicked_only,
    )


def _measures(features: list[str]) -> list[Measure]:
    lists = pl.col("lists")
    return [
        Measure("volume", "lists", lists, pl.col("covered"), 0.25),
        Measure("click_rate", "clicks per list", pl.col("clicks"), lists, 0.5, 1.7),
        Measure("click_rate", "clicks at the top position", pl.col("top_clicks"), lists, 0.3, 3),
        Measure("list_lengths", "items per list", pl.col("items"), lists, 0.4, 2.5),
        *(
            Measure("missing_values", f"lists with {name!r}", pl.col(f"filled_{i}"), lists, 0.3)
            for i, name in enumerate(features)
        ),
    ]


def _daily(db: Database, features: list[str], today: date) -> pl.DataFrame:
    """A row per day. `covered` is how much of a day's traffic its logs can hold so far."""
    filled = "".join(
        f", count({sql.name(name)}) / count(*) AS filled_{i}" for i, name in enumerate(features)
    )
    daily: pl.DataFrame = db.sql(
        f"""
        SELECT day, count(*) AS lists, sum(COLUMNS(* EXCLUDE (day, list_id)))::DOUBLE FROM (
            SELECT list_id, min("timestamp")::DATE AS day, count(*) AS items,
                count_if(click) AS clicks, arg_min(click, position)::INT AS top_clicks {filled}
            FROM impressions WHERE "timestamp" IS NOT NULL GROUP BY list_id
        ) GROUP BY day ORDER BY day
        """
    ).pl()
    [(so_far,)] = db.sql(
        """SELECT avg(("timestamp"::TIME <= (SELECT max("timestamp")::TIME FROM lists))::INT)
        FROM lists"""
    ).fetchall()
    day = pl.col("day")
    starts = (day.diff().dt.total_days() > GAP_DAYS).fill_null(True)
    unknown = starts | starts.shift(-1, fill_value=False) | (day >= today)  # cut at either end
    return daily.with_columns(
        stretch=starts.cum_sum(),
        covered=pl.when(~unknown).then(pl.when(day == day.max()).then(so_far).otherwise(1.0)),
    )


def _against_usual(measure: Measure) -> pl.Expr:
    """Each day's count as a multiple of the usual one; null where chance could explain it."""
    rate = measure.count / measure.exposure
    if measure.check != "missing_values":  # a feature may be empty for good; clicks may not
        rate = pl.when(measure.count > 0).then(rate)
    before = rate.shift().rolling_median(USUAL_DAYS, min_samples=3).forward_fill()
    at_first = pl.when(rate.count() >= 3).then(rate.drop_nulls().head(5).median())
    expected = before.fill_null(at_first).over("stretch") * measure.exposure
    beyond_chance = (measure.count - expected).abs() > CHANCE * expected.sqrt()
    return pl.when(beyond_chance & (expected >= 10)).then(measure.count / expected)


def _faults(daily: pl.DataFrame, measures: list[Measure]) -> list[tuple[date, str, str]]:
    """The day, the check and a description of each broken expectation."""
    if daily.is_empty():
        return []
    import great_expectations as gx  # slow to import, and idle on logs without timestamps
    from great_expectations.data_context.types.base import ProgressBarsConfig
    from great_expectations.expectations.core.expect_column_values_to_be_between import (
        ExpectColumnValuesToBeBetween,
    )

    ratios = daily.select(_against_usual(m).alias(f"m{i}") for i, m in enumerate(measures))
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("warehouse").add_dataframe_asset("days")
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch(
        {"dataframe": ratios.to_pandas()}
    )
    faults = []
    for i, measure in enumerate(measures):
        expectation = ExpectColumnValuesToBeBetween(
            column=f"m{i}", min_value=measure.low, max_value=measure.high, catch_exceptions=False
        )
        result: Any = batch.validate(expectation, result_format="COMPLETE").result
        faults += [
            (daily[row, "day"], measure.check, f"{measure.label} at {ratios[row, i]:.0%} of usual")
            for row in result["unexpected_index_list"]
        ]
    return sorted(faults)


def _summary(name: str, faults: list[tuple[date, str, str]], days: int) -> Check:
    found = [f"{day}: {text}" for day, check, text in faults if check == name]
    if found:
        earlier = f"; and {len(found) - 5} earlier" if len(found) > 5 else ""
        detail = f"Kept out of training: {'; '.join(found[-5:])}{earlier}."
    else:
        detail = CHECKS[name] if days >= 3 else "Too few dated days to compare."
    return Check(name=name, passed=not found, detail=detail)
