"""The costly rules, for lists whose rows repeat, disagree or are broken."""

from evalgen.logs import sql
from evalgen.logs.parsing.layouts import TOO_LONG
from evalgen.logs.parsing.schema import Schema
from evalgen.logs.storage.retries import REUSED, break_namesakes, keep_seen_answers
from evalgen.schema.columns import MAX_SLOTS

_SCRATCH = ("origins", "copies", "others", "slots", "heads", "found")
_SHIFTS = ("_shift", "_incoming_shift")


def merge(db: sql.Database, schema: Schema, rows: str) -> None:
    """Enter the lists of `rows` in the ledger, and their rows in `merged` or `faults`."""
    db.execute(f"""
        CREATE TEMP TABLE copies AS SELECT *, _traffic IS NOT NULL AS _served,
            if(_served AND coalesce(user_id, _session) IS NULL, experiment, NULL) AS _drawn_alone_in
        FROM {rows};
        CREATE TEMP TABLE origins AS SELECT list_id, min(_file) AS _file FROM copies GROUP BY 1""")
    _drop_mended_rows(db)
    _shift_alike(db)
    db.execute("DELETE FROM copies WHERE position IS NULL AND _fault IS NULL")  # not shown
    if sql.has_values(db, "copies", "_traffic"):
        keep_seen_answers(db, schema)
    if sql.one(db, "SELECT bool_or(_served) AND NOT bool_and(_served) FROM copies"):
        break_namesakes(db)
        _prefer_own_log(db, schema)
    _set_further_tests_apart(db)
    _combine_copies(db, schema)
    _find_faults(db)
    _store(db, schema)
    db.execute("".join(f"DROP TABLE {table};" for table in _SCRATCH))


def _drop_mended_rows(db: sql.Database) -> None:
    db.execute("""
        DELETE FROM copies WHERE rowid IN (
            SELECT broken.rowid FROM copies broken JOIN copies sound USING (list_id)
            WHERE broken._fault IS NOT NULL AND sound._fault IS NULL AND sound._file > broken._file
                AND CASE WHEN sound.position IS NULL
                    THEN broken.position IS NULL AND sound.item_id = broken.item_id
                    ELSE coalesce(
                        sound.position = broken.position, sound.item_id = broken.item_id, true) END
        )""")


def _shift_alike(db: sql.Database) -> None:
    """A list counts from 0 if any of its files does. What the service fills in counts from 1."""
    db.execute(f"""
        UPDATE copies SET _shift = own._shift,
            _incoming_shift = if(_incoming IS NULL, 0, own._incoming_shift)
        FROM (SELECT list_id, {sql.each("max", _SHIFTS)} FROM copies GROUP BY list_id) own
        WHERE copies.list_id = own.list_id AND NOT _served
            AND own._shift + own._incoming_shift > 0""")


def _prefer_own_log(db: sql.Database, schema: Schema) -> None:
    """The user's log says what was shown. The served record gives its marks and fills gaps."""
    _join_served_test(db)
    marks = ["_release", "_traffic", "_session", "_drawn_alone_in"]
    of_list = ["timestamp", "user_id", "_surface", *map(sql.name, schema.context)]
    winning = {mark: f"coalesce(s.{mark}, own.{mark})" for mark in marks}
    _fill_from_served(db, ["list_id"], _gaps(of_list) | winning)
    lacking = ", ".join(f"if(own.{sql.name(n)} IS NULL, {sql.text(n)}, NULL)" for n in schema.item)
    filled = {"_filled": f"list_intersect(s._filled, [{lacking}]::VARCHAR[])"}
    of_item = ["_incoming", "_place", *map(sql.name, schema.item)]
    _fill_from_served(db, ["list_id", "item_id"], _gaps(of_item) | filled)
    db.execute(f"""
        DELETE FROM copies WHERE _served AND NOT starts_with(coalesce(_fault, ''), '{REUSED}')
            AND list_id IN (SELECT list_id FROM copies WHERE NOT _served)""")


def _join_served_test(db: sql.Database) -> None:
    """A list joins the test or trial that served it, and stays in the tests of the user's log."""
    tests = """(
        SELECT list_id, min(experiment) AS experiment, arg_min(arm, experiment) AS arm
        FROM copies WHERE _served AND experiment IS NOT NULL GROUP BY list_id)"""
    own = "(FROM copies WHERE NOT _served)"
    db.execute(f"""
        UPDATE copies AS own SET experiment = s.experiment, arm = coalesce(s.arm, own.arm)
        FROM {tests} s WHERE NOT own._served AND own.list_id = s.list_id
            AND coalesce(own.experiment, s.experiment) = s.experiment;
        INSERT INTO further_tests
        FROM {tests} SEMI JOIN {own} USING (list_id) ANTI JOIN {own} USING (list_id, experiment)""")


def _gaps(columns: list[str]) -> dict[str, str]:
    return {column: f"coalesce(own.{column}, s.{column})" for column in columns}


def _fill_from_served(db: sql.Database, keys: list[str], values: dict[str, str]) -> None:
    db.execute(f"""
        UPDATE copies AS own SET {", ".join(f"{c} = {value}" for c, value in values.items())}
        FROM (SELECT {", ".join(keys)}, {sql.each("min", values)} FROM copies
            WHERE _served GROUP BY ALL) s
        WHERE NOT own._served AND {" AND ".join(f"own.{key} = s.{key}" for key in keys)}""")


def _set_further_tests_apart(db: sql.Database) -> None:
    """A list may be in several tests, with its rows once for each. It keeps the first by name.

    A test in which the list has two arms goes before the others, as that breaks the list.
    """
    db.execute("""
        CREATE TEMP TABLE others AS
        SELECT list_id, experiment, min(arm) AS arm FROM copies
        WHERE experiment IS NOT NULL AND _fault IS NULL GROUP BY list_id, experiment
        QUALIFY row_number() OVER (
            PARTITION BY list_id ORDER BY count(DISTINCT copies.arm) < 2, experiment) > 1;
        INSERT INTO further_tests FROM others;
        UPDATE copies SET experiment = NULL, arm = NULL FROM others
        WHERE copies.list_id = others.list_id AND copies.experiment = others.experiment""")


def _combine_copies(db: sql.Database, schema: Schema) -> None:
    """One row for each slot and each list. A value fills a gap; two values are a `_clash`."""
    of_slot = ["item_id", *schema.item]
    of_list = ["user_id", "experiment", "arm", *schema.context]
    across = "min(_file) <> max(_file) AS _across"
    db.execute(f"""
        CREATE TEMP TABLE slots AS
        SELECT list_id, position, {sql.each("min", map(sql.name, of_slot))},
            {sql.each("min", ["_line", "_incoming", "_place", "_filled"])},
            {sql.each("max", [*schema.labels, *_SHIFTS])},
            {_clash(of_slot, "rows at one position")} AS _clash, {across}
        FROM copies WHERE _fault IS NULL GROUP BY list_id, position;

        CREATE TEMP TABLE heads AS
        SELECT list_id, bool_and(_served) AS _served,
            {sql.each("min", ["_surface", "_session", "_drawn_alone_in"])},
            {sql.each("min", ["timestamp", "_release", "_traffic", *map(sql.name, of_list)])},
            {_clash(of_list, "rows of one list")} AS _clash, {across}
        FROM copies WHERE _fault IS NULL GROUP BY list_id""")


def _find_faults(db: sql.Database) -> None:
    db.execute(f"""
        CREATE TEMP TABLE found AS
        SELECT list_id, _file, _line, arg_min(reason, rank) AS reason, bool_and(across) FROM (
            SELECT list_id, _file, _line, _fault AS reason, false AS across, 0 AS rank
            FROM copies WHERE _fault IS NOT NULL
            UNION ALL
            SELECT list_id, _file, _line, _fault, false, 0
            FROM clicks SEMI JOIN origins USING (list_id) WHERE _fault IS NOT NULL
            UNION ALL
            SELECT list_id, _file, copies._line, _clash, _across, 1
            FROM copies JOIN slots USING (list_id, position) WHERE _clash IS NOT NULL
            UNION ALL
            SELECT list_id, _file, _line, _clash, _across, 2
            FROM copies JOIN heads USING (list_id) WHERE _clash IS NOT NULL
            UNION ALL
            SELECT list_id, _file, min(_line), {sql.text(TOO_LONG)}, false, 3 FROM copies
            WHERE list_id IN (SELECT list_id FROM slots GROUP BY 1 HAVING count(*) > {MAX_SLOTS})
            GROUP BY list_id, _file)
        GROUP BY list_id, _file, _line""")


def _store(db: sql.Database, schema: Schema) -> None:
    of_list = ["timestamp", "user_id", "experiment", "arm", *map(sql.name, schema.context)]
    columns = [
        "list_id, origins._file, _surface, _session, slots.* EXCLUDE (list_id, _clash, _across)",
        *(f"heads.{name}" for name in of_list),
    ]
    sound = "slots ANTI JOIN found USING (list_id)"
    db.execute(f"""
        INSERT INTO merged BY NAME SELECT {", ".join(columns)}
        FROM {sound} JOIN heads USING (list_id) JOIN origins USING (list_id);

        INSERT INTO ledger BY NAME
        SELECT list_id, timestamp, user_id, experiment, arm, length, clicks,
            visitor_of(user_id, _session) AS visitor, _drawn_alone_in AS drawn_alone_in,
            _release AS release, _traffic AS traffic, 'merged' AS state, _file AS first_file,
            clicks_apart, _served AS needs_feedback,
            clicks_apart OR _traffic IS NOT NULL AS waiting
        FROM (SELECT list_id, count(*) AS length, count(*) FILTER (click) AS clicks,
                count(click) = 0 AS clicks_apart
            FROM {sound} GROUP BY list_id)
        JOIN heads USING (list_id) JOIN origins USING (list_id);

        INSERT INTO ledger BY NAME
        SELECT list_id, 'broken' AS state, false AS waiting, _file AS first_file
        FROM origins SEMI JOIN found USING (list_id);
        INSERT INTO faults FROM found""")


def _clash(columns: list[str], rows: str) -> str:
    cases = (
        f"WHEN min(copies.{sql.name(column)}) <> max(copies.{sql.name(column)}) "
        f"THEN {sql.text(f'{rows} differ in {column}')}"
        for column in columns
    )
    return f"CASE {' '.join(cases)} END"
