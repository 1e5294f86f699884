"""Credits the events of outcomes to slots, each event once.

It is done afresh after any change, so the order in which files came cannot matter.
"""

from evalgen.logs import sql
from evalgen.logs.parsing.schema import Schema

_EXACT = "DECIMAL(38, 9)"
"""Sums of floats would vary with the order of their terms."""

_REPORTS = f"""
    CREATE TEMP TABLE reports AS
    SELECT *, md5_number(CASE WHEN event_id IS NULL
        THEN to_json((outcome, on_click, list_id, position, item_id, user_id, session_id, time,
            value))
        ELSE to_json((outcome, event_id, item_id, least(value, 0))) END) AS event
    FROM (
        SELECT e._file, outcome, event_id, on_click, is_timed, e.list_id, s.position,
            e.list_id IS NULL AS is_listless, coalesce(e.item_id, s.item_id) AS item_id,
            coalesce(e.user_id, s.user_id) AS user_id,
            coalesce(e.session_id, s.session_id) AS session_id,
            coalesce(e.timestamp, s.time) AS time, value * coalesce(quantity, 1) AS _logged,
            if(is_refund, -abs(_logged), _logged) AS _amount,
            if(is_counted, if(_amount < 0, -1, 1), if(abs(_amount) < 1e18, _amount, NULL))
                ::{_EXACT} AS value,
            -- An order that is refunded in parts is still only one purchase less.
            if(is_counted AND _amount < 0 AND event_id NOT NULL, NULL,
                variant || ' ' || coalesce(_amount, 0)) AS variant
        FROM events e LEFT JOIN slots s ON e.list_id = s.list_id
            AND coalesce(e.item_id = s.item_id, e.position = s.position)
        WHERE _fault IS NULL
        QUALIFY row_number() OVER (PARTITION BY e.rowid
            ORDER BY (e.position = s.position) IS NOT TRUE, NOT s.click, s.position) = 1)"""
"""Each time that an `event` was reported, with the slot that it names."""

_COUNTED = """
    CREATE TEMP TABLE counted AS
    WITH lines AS (
        SELECT event, _file, arg_max(value, abs(value)) AS value
        FROM reports GROUP BY event, _file, md5_number(variant)),
    files AS (SELECT event, sum(value) AS value FROM lines GROUP BY event, _file),
    totals AS (SELECT event, arg_max(value, abs(value)) AS value FROM files GROUP BY event)
    SELECT reports.* REPLACE (totals.value AS value),
        coalesce(if(is_timed, time, time + INTERVAL '86399.999999 seconds'), 'infinity') AS latest
    FROM reports JOIN totals USING (event)
    QUALIFY row_number() OVER (PARTITION BY event ORDER BY position IS NULL, NOT is_listless,
        is_timed IS NOT TRUE, time, list_id, position, user_id, session_id) = 1"""
"""Each event once. Its lines in one file add up, and of several files the fullest counts.

An event that has only a date may have come at any time until the `latest`.
"""

_TALLIES = """
    INSERT INTO event_counts
    SELECT outcome, CASE WHEN value IS NULL THEN 'no_value' WHEN position NOT NULL THEN 'credited'
        WHEN is_listless THEN 'no_click'
        WHEN list_id IN (SELECT list_id FROM slots) THEN 'not_shown' ELSE 'no_list' END, count(*)
    FROM counted GROUP BY ALL
    UNION ALL SELECT outcome, 'broken', count(*) FROM events WHERE _fault NOT NULL GROUP BY ALL"""


def credit_events(db: sql.Database, schema: Schema) -> bool:
    """Bring `credits` and `event_counts` up to date. Says whether they were not."""
    days = schema.logs.attribution_days
    if sql.one(db, "SELECT credited_within FROM meta") == days:
        return False
    db.execute("DELETE FROM credits; DELETE FROM event_counts")
    if sql.has_values(db, "events", "_line"):
        _gather_slots(db, schema)
        db.execute(f"{_REPORTS}; {_COUNTED}")
        if sql.has_values(db, "counted", "nullif(is_listless, false)"):
            _attribute(db, schema)
        _store(db, schema)
        db.execute(f"{_TALLIES}; DROP TABLE slots; DROP TABLE reports; DROP TABLE counted")
    db.execute("UPDATE meta SET credited_within = ?, version = NULL", [days])
    return True


def with_clicks(db: sql.Database, rows: str) -> str:
    """The `rows` (SQL), with the clicks that were logged apart."""
    if not sql.has_values(db, "clicked", "list_id"):
        return f"(SELECT * REPLACE (coalesce(click, false) AS click) FROM {rows})"
    return f"""(
        SELECT r.* REPLACE (coalesce(r.click OR c.click, false) AS click)
        FROM {rows} r LEFT JOIN clicked c USING (list_id, position))"""


def with_credits(db: sql.Database, rows: str, schema: Schema) -> str:
    """A row's own value is a total that may hold the same orders, so the larger of the two counts.

    Refunds are compared apart, so that one subtracts from an order that only the row has.
    """
    if not sql.has_values(db, "credits", "list_id"):
        return rows
    totals = ", ".join(
        f"""if(coalesce(_gain{n}, _loss{n}) IS NULL, {name},
            round(greatest({name}, _gain{n}, 0) + least({name}, _loss{n}, 0), 9)) AS {name}"""
        for n, name in enumerate(map(sql.name, schema.outcomes))
    )
    return f"""(
        SELECT r.* REPLACE ({totals}) FROM {rows} r LEFT JOIN credits USING (list_id, position))"""


def _gather_slots(db: sql.Database, schema: Schema) -> None:
    """Those that an event may go to. `had` names the outcomes that their own rows have."""
    had = ", ".join(f"if({sql.name(name)} > 0, {sql.text(name)}, NULL)" for name in schema.outcomes)
    db.execute(f"""
        CREATE TEMP TABLE slots AS FROM (
            SELECT list_id, position, item_id, click, user_id, _session AS session_id,
                timestamp AS time, [{had}]::VARCHAR[] AS had
            FROM {with_clicks(db, "sound")})
        WHERE list_id IN (SELECT list_id FROM events) OR (click OR list_count(had) > 0)
            AND item_id IN (SELECT item_id FROM events WHERE list_id IS NULL)""")


def _attribute(db: sql.Database, schema: Schema) -> None:
    """Place the events that name no list. Each step overrules those before it."""
    same_user = "coalesce(e.user_id = lead.owner, true)"
    window = f"to_microseconds({round(schema.logs.attribution_days * 86_400e6)})"
    in_time = f"{same_user} AND lead.latest + {window} >= e.time"
    for visitor in ("session_id", "user_id"):
        _follow(db, "true", "slots WHERE click", visitor, in_time)
    if not sql.has_values(db, "(FROM counted WHERE is_listless AND value < 0)", "event"):
        return
    purchases = """(
        FROM counted WHERE value > 0
        UNION ALL BY NAME SELECT *, unnest(had) AS outcome FROM slots WHERE list_count(had) > 0)"""
    for visitor in ("session_id", "user_id"):
        _follow(db, "value < 0", purchases, f"outcome, {visitor}", same_user)
    orders = "(SELECT * REPLACE (NULL::TIMESTAMP AS time) FROM counted WHERE value > 0)"
    _follow(db, "value < 0", orders, "outcome, event_id", "true")


def _follow(db: sql.Database, events: str, leads: str, keys: str, condition: str) -> None:
    """Give some list-less `events` the slot of the last of the `leads` with their item and keys."""
    db.execute(f"""
        UPDATE counted SET list_id = found.list_id, position = found.position FROM (
            SELECT e.event, lead.list_id, lead.position
            FROM (FROM counted WHERE is_listless AND {events}) e
            ASOF JOIN (
                SELECT {keys}, item_id, list_id, position, user_id AS owner,
                    coalesce(time, 'epoch') AS latest FROM {leads}
                QUALIFY row_number() OVER (PARTITION BY {keys}, item_id, time
                    ORDER BY position IS NULL, list_id DESC, position, user_id) = 1
            ) lead USING ({keys}, item_id, latest)
            WHERE {condition}) found
        WHERE counted.event = found.event""")


def _store(db: sql.Database, schema: Schema) -> None:
    """Like a shown row's, the values on rows of clicks may repeat the orders of other files."""
    if not schema.outcomes:
        return
    names = [f"spelled({sql.text(name)})" for name in schema.outcomes]
    sums = ", ".join(
        f"max(gain) FILTER (outcome = {name}), min(loss) FILTER (outcome = {name})"
        for name in names
    )
    db.execute(f"""
        INSERT INTO credits SELECT list_id, position, {sums} FROM (
            SELECT list_id, position, outcome,
                sum(value) FILTER (value >= 0) AS gain, sum(value) FILTER (value < 0) AS loss
            FROM counted WHERE position IS NOT NULL GROUP BY list_id, position, outcome, on_click)
        GROUP BY list_id, position""")
