"""The whole candidate sets of a sample of lists: what was shown, and what could have been.

The service's unshown candidates stay in the stored copies until here, as few are ever needed.
"""

from collections.abc import Mapping

from evalgen.datasets.splits import uniform_hash
from evalgen.features.kinds import KINDS
from evalgen.logs import sql
from evalgen.logs.parsing.events import events_of, served_candidates
from evalgen.logs.parsing.values import typed_rows
from evalgen.logs.storage.facts import with_facts
from evalgen.logs.warehouse import Warehouse


def sample_candidates(warehouse: Warehouse, lists: str, most_lists: int, most_rows: int) -> bool:
    """Create the table `candidates` for the latest `lists` (SQL) with unshown ones, if any have.

    It has the columns of `impressions`, and `_entry` to order the rows without a position.
    """
    db, schema = warehouse.db, warehouse.schema
    latest = f"ORDER BY _time DESC NULLS LAST, {uniform_hash('list_id')}, list_id"
    db.execute(f"""
        CREATE OR REPLACE TEMP TABLE sampled AS SELECT list_id FROM (
            SELECT list_id, r.timestamp AS _time,
                greatest(r.length + count_if(position IS NULL), max(_offered)) AS _size
            FROM logged JOIN {lists} r USING (list_id)
            WHERE _fault IS NULL AND (position IS NULL OR _offered > r.length)
            GROUP BY list_id, r.timestamp, r.length {latest} LIMIT {most_lists})
        QUALIFY sum(_size) OVER ({latest}) - _size < {most_rows}""")
    if not sql.has_values(db, "sampled", "list_id"):
        return False
    of_item = ", ".join(["list_id, item_id, _filled", *map(sql.name, schema.item)])
    db.execute(f"""
        CREATE OR REPLACE TEMP TABLE displayed AS
        FROM impressions SEMI JOIN sampled USING (list_id);
        CREATE OR REPLACE TEMP TABLE offered AS
        SELECT {of_item}, _incoming + max(_incoming_shift) OVER (PARTITION BY list_id) AS _entry,
            _file, _line
        FROM with_shifts SEMI JOIN sampled USING (list_id) WHERE _fault IS NULL
        QUALIFY position IS NULL""")
    _add_served(warehouse, of_item)
    surface, session = (
        name if name in schema.optional else "NULL::VARCHAR" for name in ("surface", "session_id")
    )
    of_list = ", ".join(["timestamp, user_id, experiment, arm", *map(sql.name, schema.context)])
    outcomes = "".join(f", NULL::DOUBLE AS {name}" for name in map(sql.name, schema.outcomes))
    distinct = """(FROM offered ANTI JOIN displayed USING (list_id, item_id)
        QUALIFY _entry IS NOT DISTINCT FROM
            min(_entry) OVER (PARTITION BY list_id, item_id, _file, _line))"""
    # A later page that was served under the same id counts without the items shown before it.
    entry = "if(_file IS NULL, -_entry, _entry)"
    unshown = f"""(
        SELECT *, NULL::BIGINT AS position, false AS click {outcomes},
            _entry AS _incoming, if(_file IS NULL, _entry - 1, NULL) AS _place,
            0 AS _shift, 0 AS _incoming_shift
        FROM (FROM {distinct} QUALIFY row_number()
            OVER (PARTITION BY list_id, item_id ORDER BY _file NULLS LAST, {entry}, _line) = 1)
        JOIN (SELECT DISTINCT ON (list_id) list_id, {of_list}, {surface} AS _surface,
            {session} AS _session FROM displayed) USING (list_id))"""
    db.execute(f"""
        CREATE OR REPLACE TEMP TABLE candidates AS
        SELECT {schema.impressions}, _entry FROM {with_facts(db, unshown, schema)};
        INSERT INTO candidates BY NAME FROM displayed SEMI JOIN candidates USING (list_id);
        DROP TABLE sampled; DROP TABLE displayed; DROP TABLE offered""")
    return sql.has_values(db, "candidates", "list_id")


def fixed_lengths(db: sql.Database, kinds: Mapping[str, str]) -> dict[str, int]:
    """By the feature's name as SQL, for those of a fixed length that have been shown."""
    length = "SELECT len({0}) FROM impressions WHERE {0} IS NOT NULL LIMIT 1"
    names = (sql.name(name) for name, kind in kinds.items() if KINDS[kind].fixed_length)
    return {name: found for name in names if (found := sql.one(db, length.format(name)))}


def _add_served(warehouse: Warehouse, columns: str) -> None:
    """Add the service's candidates to `offered`, less those that cannot be read.

    Their lines are gathered first and parsed together, as there may be a file for every hour.
    """
    db, schema = warehouse.db, warehouse.schema
    lines = db.execute("""
        SELECT _file, list(DISTINCT _line) FROM logged SEMI JOIN sampled USING (list_id)
        WHERE _offered IS NOT NULL GROUP BY _file""").fetchall()
    if not lines:
        return
    for n, (file, wanted) in enumerate(lines):
        events = events_of(warehouse.copies.table_of(file), "served")
        start = "INSERT INTO records" if n else "CREATE OR REPLACE TEMP TABLE records AS"
        db.execute(f"{start} FROM {events} WHERE _line IN (SELECT unnest(?))", [wanted])
    usual = "".join(
        f" AND coalesce(len({name}) = {length}, true)"
        for name, length in fixed_lengths(db, schema.item).items()
    )
    db.execute(f"""
        INSERT INTO offered BY NAME SELECT {columns}, _incoming AS _entry, _line
        FROM ({typed_rows(db, served_candidates("records", schema), schema)})
        WHERE _fault IS NULL {usual};
        DROP TABLE records""")
