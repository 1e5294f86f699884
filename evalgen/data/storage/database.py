"""Opens the warehouse's file, and starts its derived tables afresh when they are out of date."""

from pathlib import Path

from evalgen.data import sql
from evalgen.data.parsing.schema import SQL_TYPES, Schema
from evalgen.errors import EvalgenError
from evalgen.store import fingerprint, flush

FORMAT = 3
"""Raise it when the tables or the rules of reading change."""
_CHECKS = 2
"""Raise it only to have stored files judged again, which may refuse some that were accepted."""


def settings_id(schema: Schema) -> str:
    """Names the settings that decide how a copy is read."""
    unrelated = {"paths", "encoding", "click_wait_minutes", "known_before_click"}
    return fingerprint(
        _CHECKS, schema.logs.model_dump(exclude=unrelated), schema.context, schema.item
    )


def open_database(file: Path, schema: Schema, memory_mb: int) -> sql.Database:
    if not file.exists():
        _replace(file, schema)
    db = sql.connect(file, memory_mb)
    found = sql.one(db, "SELECT format FROM meta")
    if found > FORMAT:
        db.close()
        raise EvalgenError(
            f"{file} has format {found}, and this evalgen reads up to format {FORMAT}. "
            "Upgrade evalgen; the warehouse has not been changed."
        )
    if sql.one(db, "SELECT derived_from FROM meta") == _derived_from(db, schema):
        return db
    db.execute("CHECKPOINT").close()
    _replace(file, schema)
    return sql.connect(file, memory_mb)


def create_tables(db: sql.Database, schema: Schema) -> None:
    db.execute(_script("catalog.sql") + _script("derived.sql"))
    for table, kinds in schema.tables.items():
        columns = ", ".join(f"{sql.name(name)} {SQL_TYPES[kind]}" for name, kind in kinds.items())
        db.execute(f"CREATE TABLE {table} (_file INTEGER, _line BIGINT, _fault VARCHAR, {columns})")
    rows = ", ".join(["_file, _line, _shift, _incoming_shift", *map(sql.name, schema.rows)])
    db.execute(f"""
        CREATE VIEW with_shifts AS
            SELECT logged.*, coalesce(_shift, 0) AS _shift,
                coalesce(_incoming_shift, 0) AS _incoming_shift
            FROM logged LEFT JOIN shifts ON logged._file = shifts._file
                AND logged._surface IS NOT DISTINCT FROM shifts._surface;
        CREATE TABLE merged AS SELECT {rows} FROM with_shifts;
        CREATE TABLE outcomes AS SELECT list_id, position, {", ".join(schema.outcomes)} FROM clicks;
        CREATE VIEW sound AS
            SELECT {rows}
            FROM with_shifts ANTI JOIN (FROM ledger WHERE state <> 'plain') USING (list_id)
            WHERE position IS NOT NULL
            UNION ALL FROM merged;
        CREATE VIEW shown AS FROM sound ANTI JOIN (FROM ledger WHERE waiting) USING (list_id);
        INSERT INTO meta VALUES ({FORMAT}, NULL, NULL, 0)""")
    define_impressions(db, schema)


def define_impressions(db: sql.Database, schema: Schema) -> None:
    """Shown rows, with the clicks logged apart and the features that only tables hold.

    Only the tables that have rows are joined. `traced` has each row's line and shifts too.
    """
    rows = "(SELECT * EXCLUDE (_file) REPLACE (coalesce(click, false) AS click) FROM shown)"
    if sql.has_values(db, "outcomes", "list_id"):
        joined = ", ".join(f"greatest(r.{name}, o.{name}) AS {name}" for name in schema.outcomes)
        rows = f"""(
            SELECT r.* REPLACE ({joined})
            FROM {rows} r LEFT JOIN outcomes o USING (list_id, position))"""
    db.execute(f"""
        CREATE OR REPLACE VIEW traced AS
            SELECT _line, _shift, _incoming_shift, {schema.impressions}
            FROM {with_facts(db, rows, schema)};
        CREATE OR REPLACE VIEW impressions AS
            SELECT * EXCLUDE (_line, _shift, _incoming_shift) FROM traced""")


def with_facts(db: sql.Database, rows: str, schema: Schema) -> str:
    for table, key, features in (
        ("item_facts", "item_id", schema.item),
        ("user_facts", "user_id", schema.context),
    ):
        if not sql.has_values(db, table, key):
            continue
        known = [name for name in features if sql.has_values(db, table, sql.name(name))]
        if known:
            rows = _joined(db, rows, table, key, known)
    return rows


def _joined(db: sql.Database, rows: str, table: str, key: str, known: list[str]) -> str:
    """Each feature as it stood when the list was shown. Of equal times, the later file wins.

    A row's own value stands, unless the service filled it in from an older release's catalogue.
    """
    features = {sql.name(name): sql.text(name) for name in known}
    latest = ", ".join(f"max_by({name}, (_file, {name})) AS {name}" for name in features)
    facts = f"""(
        SELECT {key}, coalesce(timestamp, '-infinity') AS _since, {latest}
        FROM {table} WHERE _fault IS NULL GROUP BY 1, 2)"""
    join = f"LEFT JOIN {facts} f ON r.{key} = f.{key}"
    if sql.has_values(db, table, "timestamp"):
        carried = ", ".join(
            f"last_value({name} IGNORE NULLS) OVER w AS {name}" for name in features
        )
        join = f"""ASOF LEFT JOIN (
            SELECT {key}, _since, {carried} FROM {facts}
            WINDOW w AS (PARTITION BY {key} ORDER BY _since)) f
            ON r.{key} = f.{key} AND coalesce(r.timestamp, '9999-01-01') >= f._since"""
    filled = ", ".join(
        f"""if(list_contains(r._filled, {text}),
            coalesce(f.{name}, r.{name}), coalesce(r.{name}, f.{name})) AS {name}"""
        for name, text in features.items()
    )
    return f"(SELECT r.* REPLACE ({filled}) FROM {rows} r {join})"


def _derived_from(db: sql.Database, schema: Schema) -> str:
    erasures = sql.one(db, "SELECT count(*) FROM kept.erased_users")
    return f"{FORMAT} {settings_id(schema)} {erasures}"


def _replace(file: Path, schema: Schema) -> None:
    """Swap in a new file with the old catalogue. Unlike DELETE, that leaves no erased bytes."""
    aside = file.with_suffix(".partial")
    for leftover in (aside, aside.with_suffix(".partial.wal")):
        leftover.unlink(missing_ok=True)
    with sql.connect(aside) as db:
        with sql.transaction(db):
            create_tables(db, schema)
        if file.exists():
            tables = sql.column(
                db, "SELECT table_name FROM duckdb_tables WHERE schema_name = 'kept'"
            )
            db.execute(f"ATTACH {sql.text(file)} AS old (READ_ONLY)")
            for table in tables:
                db.execute(f"INSERT INTO kept.{table} BY NAME FROM old.kept.{table}")
            db.execute("DETACH old")
        db.execute("UPDATE meta SET derived_from = ?", [_derived_from(db, schema)])
        db.execute("CHECKPOINT")
    aside.replace(file)
    flush(file.parent)


def _script(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")
