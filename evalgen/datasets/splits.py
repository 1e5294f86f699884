"""The subset of each list: `train`, `tune` (stopping and search settings) or `gate` (held out)."""

import math
from datetime import date, timedelta

import polars as pl

from evalgen.logs import sql
from evalgen.logs.sql import Database
from evalgen.schema.evidence import Health

HELD_OUT = 0.05
MAX_HELD_OUT = 20_000
ENOUGH_HELD_OUT = 1_000


def uniform_hash(text: str) -> str:
    """SQL for a number in [0, 1) that depends only on `text`, in every version of DuckDB."""
    return f"(md5_number_lower({text}) / 2 ** 64)"


SHUFFLED = uniform_hash("'order ' || list_id")
"""SQL for the key by which lists are put in their fixed, shuffled order."""


def healthy_lists(health: Health) -> str:
    """SQL for the lists that are of no broken day or period."""
    days = ", ".join(f"DATE '{day}'" for day in health.broken_days)
    broken = f""""timestamp"::DATE IN ({days or "NULL"})"""
    if health.broken_periods:
        periods = ", ".join(
            f"({p.served}, TIMESTAMP '{p.start}', TIMESTAMP '{p.end}')"
            for p in health.broken_periods
        )
        broken += f""" OR list_id IN (
            SELECT list_id FROM ledger JOIN (VALUES {periods}) periods(served, since, until)
            ON needs_feedback = served AND "timestamp" >= since AND "timestamp" < until)"""
    return f"(FROM lists WHERE NOT coalesce({broken}, false))"


def in_window(health: Health, days: int) -> str:
    """SQL for the healthy lists of the training window."""
    return f"""(FROM {healthy_lists(health)}
        WHERE "timestamp" IS NULL OR "timestamp" >= DATE '{first_day(health, days)}')"""


def usable_lists(health: Health, days: int) -> str:
    """The same, with only a sample of the lists of a user who is `capped`.

    A `unit` is what must not be split between subsets.
    """
    lists, cap = in_window(health, days), health.user_cap
    shared = ", ".join(map(sql.text, cap.shared_ids if cap else []))
    person = f"if(visitor IN ({shared or 'NULL'}), NULL, visitor)"
    columns = f"""*, if("timestamp" IS NULL, coalesce({person}, list_id), list_id) AS unit"""
    if cap is None:
        return f"(SELECT {columns}, false AS capped FROM {lists})"
    heavy = f"(SELECT {person} AS who FROM {lists} GROUP BY who HAVING count(*) > {cap.lists})"
    return f"""(
        SELECT {columns}, false AS capped FROM {lists} ANTI JOIN {heavy} ON visitor = who
        UNION ALL
        SELECT {columns}, true FROM {lists} SEMI JOIN {heavy} ON visitor = who
        QUALIFY row_number() OVER (PARTITION BY visitor ORDER BY {SHUFFLED}) <= {cap.lists})"""


def first_day(health: Health, days: int) -> date:
    """The start of the latest `days` of logs. A few stray lists dated much later do not move it."""
    healthy = [day for day in health.days if not day.faults]
    windows = {
        end.day: sum(day.lists for day in healthy if 0 <= (end.day - day.day).days < days)
        for end in healthy
    }
    enough = min(ENOUGH_HELD_OUT * 10, HELD_OUT * max(windows.values(), default=0))
    end = max((day for day, lists in windows.items() if lists >= enough), default=date.min)
    return end - timedelta(min(days - 1, (end - date.min).days))


def assign_splits(db: Database, health: Health, window_days: int) -> None:
    """Create the temporary table `splits`: the window's lists, each with its subset.

    Dated lists are held out from the end; the others by their user or session, so that none is on
    both sides. A capped user's lists are never held out, as they would weigh more among so few.
    """
    db.execute(f"CREATE OR REPLACE TEMP VIEW in_window AS FROM {usable_lists(health, window_days)}")
    [(dated, undated, last_day)] = db.sql(
        """SELECT count("timestamp"), count(*) - count("timestamp"),
        count(*) FILTER ("timestamp" > (SELECT max("timestamp") FROM in_window) - INTERVAL 1 DAY)
        FROM in_window"""
    ).fetchall()
    # At most a day is held out, so that the model is fresh, unless that is too few to judge by.
    latest = min(math.ceil(HELD_OUT * dated), max(last_day, ENOUGH_HELD_OUT), MAX_HELD_OUT)
    db.execute(
        f"""
        CREATE OR REPLACE TEMP TABLE splits AS
        SELECT list_id, "timestamp", experiment, length, clicks, CASE
            WHEN capped THEN 'train'
            WHEN list_id IN (
                SELECT list_id FROM in_window WHERE "timestamp" IS NOT NULL AND NOT capped
                ORDER BY "timestamp" DESC, list_id LIMIT {latest}
            ) THEN 'gate'
            WHEN "timestamp" IS NULL AND {uniform_hash("unit")} >= 1 - {_held_out_share(undated)}
                THEN 'gate'
            WHEN {_in_tune("unit", dated + undated)} THEN 'tune'
            ELSE 'train' END AS subset
        FROM in_window
        """
    )


def train_and_tune(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Rows in memory, split by list and shuffled as a project's are. None go to the gate."""
    lists = rows.select("list_id").unique()
    in_tune = _in_tune("list_id", len(lists))
    with sql.connect() as db:
        db.register("lists", lists)
        split = db.sql(f"SELECT list_id, {in_tune} AS _tune, {SHUFFLED} AS _order FROM lists").pl()
    shuffled = rows.join(split, "list_id").sort("_order", "list_id", "position").drop("_order")
    return shuffled.filter(_tune=False).drop("_tune"), shuffled.filter(_tune=True).drop("_tune")


def _in_tune(unit: str, lists: int) -> str:
    """SQL for whether a list is in `tune`, when there are so many `lists` in all."""
    return f"{uniform_hash(unit)} < {_held_out_share(lists)}"


def _held_out_share(lists: int) -> float:
    return min(HELD_OUT, MAX_HELD_OUT / max(lists, 1))
