"""Days on which tracking broke, found by Great Expectations against the days before them."""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any

import polars as pl

from evalgen.datasets.selection import CLICKED_ONLY, find_filtering
from evalgen.logs import sql
from evalgen.logs.sql import Database
from evalgen.logs.warehouse import Warehouse
from evalgen.project import Project
from evalgen.schema.evidence import Check, Day, Health
from evalgen.settings import Settings
from evalgen.store import remember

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
UNCLICKED = "unclicked_lists"
CHECK_NAMES = (*CHECKS, UNCLICKED)


def stored_health(project: Project, warehouse: Warehouse) -> Health:
    """Worked out again only when the logs, the settings or the date could change it."""
    settings, db, today = project.settings, warehouse.db, datetime.now(UTC).date()
    still_open = sql.one(db, 'SELECT max("timestamp")::DATE >= ? FROM lists', today)
    read = (settings.features, settings.nightly.trusted_days, settings.training.window_days)
    inputs = (warehouse.version, read, still_open and today)
    return remember(
        project.state / "health", inputs, Health, lambda: check_health(db, settings, today)
    )


def check_health(db: Database, settings: Settings, today: date) -> Health:
    totals = "SELECT count(*), coalesce(sum(clicks), 0)::BIGINT FROM lists"
    [(lists, clicks)] = db.sql(totals).fetchall()
    features = list(settings.features.kinds)
    filtering = find_filtering(db, settings.training.window_days)
    daily = _daily(db, features, today).with_columns(filtered=pl.col("day").is_in(filtering.days))
    faults = _faults(daily, _measures(features))
    if not filtering.trained_on:
        faults += [(day, UNCLICKED, "only lists with a click") for day in filtering.days]
    faults = [fault for fault in faults if fault[0] not in settings.nightly.trusted_days]
    usual = CHECKS if len(daily) >= 3 else dict.fromkeys(CHECKS, "Too few dated days to compare.")
    selection = _summary(UNCLICKED, faults, "No sign of filtering.")
    if filtering.trained_on:
        selection = Check(name=UNCLICKED, passed=False, detail=f"It seems that {CLICKED_ONLY}.")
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
        checks=[*(_summary(name, faults, fine) for name, fine in usual.items()), selection],
        clicked_only=filtering.trained_on,
    )


def _measures(features: list[str]) -> list[Measure]:
    lists, top = pl.col("lists"), (pl.col("top_clicks"), pl.col("top_items"))
    return [
        Measure("volume", "lists", lists, pl.col("covered"), 0.25),
        Measure("click_rate", "clicks per list", pl.col("clicks"), lists, 0.5, 1.7),
        Measure("click_rate", "clicks at the top position", *top, 0.3, 3),
        Measure("list_lengths", "items per list", pl.col("items"), lists, 0.4, 2.5),
        *(
            Measure("missing_values", f"lists with {name!r}", pl.col(f"filled_{i}"), lists, 0.3)
            for i, name in enumerate(features)
        ),
    ]


def _daily(db: Database, features: list[str], today: date) -> pl.DataFrame:
    """A row per day. `covered` is how much of a day's traffic its logs can hold so far."""
    filled = "".join(f", count({sql.name(name)}) AS filled_{i}" for i, name in enumerate(features))
    # No group per list, which would take memory in step with the log. The top position is the
    # first that is common, so that a few lists which count from 0 do not move it.
    daily: pl.DataFrame = db.sql(
        f"""
        FROM (
            SELECT "timestamp"::DATE AS day, count(*) AS lists FROM lists GROUP BY day
        ) JOIN (
            SELECT day, sum(COLUMNS(* EXCLUDE (day, position, common)))::DOUBLE,
                arg_min(clicks, position) FILTER (common)::DOUBLE AS top_clicks,
                arg_min(items, position) FILTER (common) AS top_items
            FROM (
                SELECT "timestamp"::DATE AS day, position, count(*) AS items,
                    count_if(click) AS clicks {filled},
                    2 * items >= max(items) OVER (PARTITION BY day) AS common
                FROM impressions GROUP BY day, position
            ) GROUP BY day
        ) USING (day) ORDER BY day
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
        pl.col("^filled_.*$") / pl.col("items") * pl.col("lists"),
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
    expected = before.fill_null(at_first).over("stretch", "filtered") * measure.exposure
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


def _summary(name: str, faults: list[tuple[date, str, str]], if_none: str) -> Check:
    found = [f"{day}: {text}" for day, check, text in faults if check == name]
    earlier = f"; and {len(found) - 5} earlier" if len(found) > 5 else ""
    detail = f"Kept out of training: {'; '.join(found[-5:])}{earlier}." if found else if_none
    return Check(name=name, passed=not found, detail=detail)
