"""Holds back the lists whose clicks are logged apart, until those clicks can be known."""

from datetime import datetime, timedelta

from evalgen.logs import sql
from evalgen.logs.storage.ledger import outdate

_MISSED_CLICKS = 10
"""Lists without a click, where this many were to be expected, have not had theirs delivered."""

_SERVED = """
    SELECT served.list_id, served.first_file
    FROM (FROM ledger WHERE needs_feedback) served
    ASOF LEFT JOIN (SELECT timestamp FROM ledger WHERE needs_feedback AND clicks > 0) hit
        ON served.timestamp + INTERVAL 1 MINUTE >= hit.timestamp
    WHERE served.waiting = coalesce(
        served.timestamp <= $ripe AND hit.timestamp >= served.timestamp - INTERVAL 1 DAY, false)"""
"""Feedback must have been arriving: for a list served in the day before, or the minute after."""

_UNDELIVERED = f"""
    WITH own AS NOT MATERIALIZED (
        SELECT list_id, first_file, clicks > 0 AS clicked, coalesce(timestamp, 'epoch') AS time
        FROM ledger WHERE clicks_apart AND NOT needs_feedback),
    files AS (
        SELECT first_file, count(*) AS lists, count_if(clicked) AS hits,
            coalesce(max(time) FILTER (clicked), '-infinity') AS last_hit
        FROM own GROUP BY first_file),
    overall AS (
        SELECT coalesce(nullif(sum(hits), 0) / sum(lists), 1) AS rate,
            max((last_hit, first_file)) AS latest FROM files),
    silent AS (
        SELECT list_id, first_file, rate, hits = 0 AND (time, first_file) > latest AS is_newest
        FROM own JOIN files USING (first_file), overall WHERE time > last_hit)
    SELECT list_id FROM silent
    QUALIFY rate * count(*) OVER (PARTITION BY first_file) > {_MISSED_CLICKS}
        OR is_newest AND rate * count_if(is_newest) OVER () > {_MISSED_CLICKS}"""
"""The lists after a file's last clicked one, if they are too many for chance to explain.

The newest files, while they have no click at all, are judged together, as each may be small.
"""

_OWN = f"""
    SELECT list_id, first_file FROM ledger
    WHERE NOT needs_feedback AND (clicks_apart OR traffic IS NOT NULL)
        AND waiting <> (list_id IN ({_UNDELIVERED})
            OR coalesce(timestamp > $ripe AND timestamp <= $now, false))"""


def admit_lists(db: sql.Database, now: datetime, click_wait: timedelta) -> None:
    """Let in the lists whose clicks are known, and hold back those whose clicks have gone."""
    times = {"now": now, "ripe": now - click_wait}
    db.execute(f"CREATE TEMP TABLE turned AS ({_SERVED}) UNION ALL ({_OWN})", times)
    if first := sql.one(db, "SELECT min(first_file) FROM turned"):
        db.execute(f"""
            UPDATE ledger SET waiting = NOT waiting
            WHERE first_file >= {first} AND list_id IN (SELECT list_id FROM turned)""")
        outdate(db, first)
    db.execute("DROP TABLE turned")


def why_left_out(db: sql.Database) -> list[str]:
    """A sentence for each reason why lists are held back."""
    waiting = sql.one(db, "SELECT count(*) FROM ledger WHERE waiting")
    return [f"Lists left out because their clicks cannot be known yet: {waiting:,}."] * (
        waiting > 0
    )
