"""Works out what the logged rows of some list ids amount to."""

from evalgen.logs import sql
from evalgen.logs.parsing.schema import Schema
from evalgen.logs.storage.merging import merge
from evalgen.logs.storage.shifts import update_shifts
from evalgen.schema.columns import MAX_SLOTS

_CELLS_PER_MERGE = 2_000_000
"""Aggregates over text cannot spill to disk, so merging takes this many values at a time."""


def settle(db: sql.Database, schema: Schema, changed_file: int) -> None:
    """Derive anew the lists in the table `touched`, after a change to a file's rows.

    One cheap pass finds the plain lists, which need nothing more. Rows are stored in the order of
    their files, so the filters on `_file` skip all history before the oldest touched list.
    """
    update_shifts(db, changed_file)
    known = sql.one(db, "SELECT min(first_file) FROM ledger SEMI JOIN touched USING (list_id)")
    first = min(changed_file, known or changed_file)
    if known:
        ids = "list_id IN (FROM touched)"
        db.execute(f"""
            DELETE FROM ledger WHERE first_file >= {first} AND {ids};
            DELETE FROM merged WHERE _file >= {first} AND {ids};
            DELETE FROM clicked WHERE {ids};
            DELETE FROM further_tests WHERE {ids};
            DELETE FROM faults WHERE {ids}""")
    recent = f"(FROM with_shifts WHERE _file >= {first})"
    _enter_plain_lists(db, schema, recent)
    _merge_irregular_lists(db, schema, recent)
    if sql.has_values(db, "clicks", "list_id"):
        _match_clicks(db, first)
    db.execute("DROP TABLE touched; DROP TABLE irregular")
    outdate(db, first)


def _merge_irregular_lists(db: sql.Database, schema: Schema, rows: str) -> None:
    cells = len(schema.rows) * sql.one(db, "SELECT coalesce(sum(size), 0) FROM irregular")
    if not cells:
        return
    shares = 1 + cells // _CELLS_PER_MERGE
    db.execute(f"""
        CREATE TEMP TABLE unmerged AS SELECT *, hash(list_id) % {shares} AS _share
        FROM {rows} SEMI JOIN irregular USING (list_id) ORDER BY _share""")
    for share in range(shares):
        merge(db, schema, f"unmerged WHERE _share = {share}")
    db.execute("DROP TABLE unmerged")


def _distinct_positions(db: sql.Database, rows: str) -> str:
    """A lower bound from bit masks, which cost far less than count(DISTINCT position)."""
    words = min(1 + (sql.one(db, f"SELECT max(position) FROM {rows}") or 0) // 64, 8)
    bit = "1::UBIGINT << (position % 64)::UBIGINT"
    return " + ".join(
        f"bit_count(bit_or(if(position // 64 % 8 = {word}, {bit}, 0)))::INT"
        for word in range(words)
    )


def _enter_plain_lists(db: sql.Database, schema: Schema, rows: str) -> None:
    """A plain list has sound rows at distinct positions that agree, and no broken click."""
    context = ", ".join(["_surface, _shift, _incoming_shift", *map(sql.name, schema.context)])
    db.execute(f"""
        CREATE TEMP TABLE summary AS
        SELECT list_id, timestamp, user_id, _session, experiment, arm,
            count(*) AS size, count(position) AS length, count(*) FILTER (click) AS clicks,
            count(position) > 0 AND count(click) FILTER (position NOT NULL) = 0 AS clicks_apart,
            _release AS release, _traffic AS traffic, min(_file) AS first_file,
            count(_fault) = 0 AND min(hash({context})) = max(hash({context}))
                AND count(position) <= {MAX_SLOTS}
                AND count(position) = {_distinct_positions(db, rows)} AS is_plain
        FROM {rows} SEMI JOIN touched USING (list_id) GROUP BY ALL;

        CREATE TEMP TABLE irregular AS
        SELECT list_id, sum(size) AS size FROM summary GROUP BY list_id
        HAVING count(*) > 1 OR NOT bool_and(is_plain)
            OR list_id IN (SELECT list_id FROM clicks WHERE _fault IS NOT NULL);

        INSERT INTO ledger BY NAME
        SELECT * EXCLUDE (size, is_plain, _session), 'plain' AS state,
            visitor_of(user_id, _session) AS visitor,
            traffic IS NOT NULL AS needs_feedback, clicks_apart AS waiting
        FROM summary ANTI JOIN irregular USING (list_id);
        DROP TABLE summary""")


def _match_clicks(db: sql.Database, first_file: int) -> None:
    """A click names an item or a position. Of an item shown twice, it goes to the first."""
    best = "if(s.position = c.position, -1, s.position)"
    db.execute(f"""
        CREATE TEMP TABLE matched AS
        SELECT list_id, position, {sql.each("max", ["click", "_counted"])},
            count_if(position IS NULL AND click) AS _strays
        FROM (
            SELECT c.list_id, c.click, arg_min(s.position, {best}) AS position,
                arg_min(coalesce(s.click, false), {best}) AS _counted
            FROM (FROM clicks SEMI JOIN touched USING (list_id)) c
            LEFT JOIN (FROM sound WHERE _file >= {first_file}) s ON c.list_id = s.list_id
                AND coalesce(c.item_id = s.item_id, c.position = s.position)
            GROUP BY c.list_id, c.item_id, c.position, c.click)
        GROUP BY list_id, position;

        INSERT INTO clicked BY NAME
        SELECT * EXCLUDE (_counted, _strays) FROM matched WHERE position IS NOT NULL;
        UPDATE ledger SET clicks = clicks + gained, stray_clicks = strays
        FROM (SELECT list_id, count(*) FILTER (click AND NOT _counted) AS gained,
                sum(_strays) AS strays FROM matched GROUP BY list_id) more
        WHERE ledger.list_id = more.list_id AND first_file >= {first_file} AND state <> 'broken';
        DROP TABLE matched""")


def count_items(db: sql.Database) -> int:
    """The number of distinct items shown, reading only the files that have changed."""
    first = sql.one(db, "SELECT items_known_below FROM meta")
    end = sql.one(db, "SELECT coalesce(max(id), 0) + 1 FROM kept.files")
    if first != end:
        with sql.transaction(db):
            db.execute(f"""
                INSERT INTO first_shown
                FROM (SELECT item_id, min(_file) FROM shown WHERE _file >= {first} GROUP BY 1)
                ANTI JOIN first_shown USING (item_id);
                UPDATE meta SET items_known_below = {end}""")
    return int(sql.one(db, "SELECT count(*) FROM first_shown"))


def outdate(db: sql.Database, first_file: int) -> None:
    db.execute(f"""
        DELETE FROM first_shown WHERE _file >= {first_file};
        UPDATE meta SET version = NULL, credited_within = NULL,
            items_known_below = least(items_known_below, {first_file})""")
