"""Holds back the lists whose clicks cannot be known yet, and those dated in the future."""

from datetime import datetime, timedelta

from evalgen.logs import sql
from evalgen.logs.storage.ledger import outdate

_MISSED_CLICKS = 10
"""Lists without a click, where this many were to be expected, have not had theirs delivered."""
_MOST_AHEAD = timedelta(hours=15)
"""Local time that is logged as UTC is up to 14 hours ahead, and clocks differ a little."""

_MISDATED = "(FROM ledger SEMI JOIN kept.misdated USING (list_id))"
_OTHERS = "(FROM ledger ANTI JOIN kept.misdated USING (list_id))"
WAITING = f"(FROM {_OTHERS} WHERE waiting)"
"""The lists that wait for their clicks. The ledger has the misdated waiting too."""

_SERVED = f"""
    SELECT served.list_id, served.first_file
    FROM (FROM {_OTHERS} WHERE needs_feedback) served
    ASOF LEFT JOIN (SELECT timestamp FROM {_OTHERS} WHERE needs_feedback AND clicks > 0) hit
        ON served.timestamp + INTERVAL 1 MINUTE >= hit.timestamp
    WHERE served.waiting = coalesce(
        served.timestamp <= $ripe AND hit.timestamp >= served.timestamp - INTERVAL 1 DAY, false)"""
"""Feedback must have been arriving: for a list served in the day before, or the minute after."""

_UNDELIVERED = f"""
    WITH own AS NOT MATERIALIZED (
        SELECT list_id, first_file, clicks > 0 AS clicked, coalesce(timestamp, 'epoch') AS time
        FROM {_OTHERS} WHERE clicks_apart AND NOT needs_feedback AND time <= $now),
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
    SELECT list_id, first_file FROM {_OTHERS}
    WHERE NOT needs_feedback AND waiting <> ((clicks_apart OR traffic IS NOT NULL)
        AND (list_id IN ({_UNDELIVERED}) OR coalesce(timestamp > $ripe, false)))"""


def admit_lists(db: sql.Database, now: datetime, click_wait: timedelta) -> None:
    """Let in the lists whose clicks are known, and hold back the others and the misdated."""
    _note_misdated(db, now)
    db.execute(
        f"""CREATE TEMP TABLE turned AS ({_SERVED}) UNION ALL ({_OWN})
        UNION ALL SELECT list_id, first_file FROM {_MISDATED} WHERE NOT waiting""",
        {"now": now, "ripe": now - click_wait},
    )
    if first := sql.one(db, "SELECT min(first_file) FROM turned"):
        db.execute(f"""
            UPDATE ledger SET waiting = NOT waiting
            WHERE first_file >= {first} AND list_id IN (SELECT list_id FROM turned)""")
        outdate(db, first)
    db.execute("DROP TABLE turned")


def why_left_out(db: sql.Database) -> list[str]:
    """A sentence for each reason why lists are held back."""
    sentences = []
    if count := sql.one(db, f"SELECT count(*) FROM {WAITING}"):
        sentences.append(f"Lists left out because their clicks cannot be known yet: {count:,}.")
    return sentences + why_set_aside(db)


def why_set_aside(db: sql.Database) -> list[str]:
    """A sentence on the misdated lists, if there are any."""
    found = db.execute(f"""
        SELECT count(*) OVER (), list_id, path, timestamp
        FROM {_MISDATED} JOIN kept.files ON id = first_file
        ORDER BY timestamp DESC, list_id LIMIT 1""").fetchall()
    return [
        f"Lists set aside because they were dated in the future when they were read: {count:,}, "
        f"such as {list_id!r} in {path}, dated {time:%Y-%m-%d %H:%M} UTC. Mend their timestamps "
        "or withdraw the file. If this machine's clock was wrong, withdraw and restore it."
        for count, list_id, path, time in found
    ]


def _note_misdated(db: sql.Database, now: datetime) -> None:
    """A list that was read before its time stays misdated when that time comes, until mended."""
    db.execute("""
        DELETE FROM kept.misdated
        WHERE NOT EXISTS (FROM ledger
            WHERE list_id = misdated.list_id AND timestamp = misdated.timestamp)""")
    db.execute(
        f"INSERT INTO kept.misdated SELECT list_id, timestamp FROM {_OTHERS} WHERE timestamp > ?",
        [now + _MOST_AHEAD],
    )
