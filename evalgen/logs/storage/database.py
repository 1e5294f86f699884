"""Opens the warehouse's file, and starts its derived tables afresh when they are out of date."""

from contextlib import ExitStack
from pathlib import Path

from evalgen.errors import EvalgenError
from evalgen.logs import sql
from evalgen.logs.parsing.schema import COLUMN_TYPES, Schema
from evalgen.logs.storage.credits import credit_events, with_clicks, with_credits
from evalgen.logs.storage.facts import with_facts
from evalgen.logs.storage.index import INDEX_FILE, Index
from evalgen.progress import say
from evalgen.store import fingerprint, refuse_newer, written_aside

DATABASE_FILE, COPIES, UNLISTED = "warehouse.duckdb", "copies", "unlisted"
FORMAT = 4
"""Raise it when the tables or the rules of reading change."""
_SCRIPTS = ("catalog.sql", "derived.sql")
_CHECKS = 2
"""Raise it only to have stored files judged again, which may refuse some that were accepted."""


def settings_id(schema: Schema) -> str:
    """Names the settings that decide how a copy is read."""
    unrelated = {"paths", "encoding", "click_wait_minutes", "known_before_click"}
    unrelated |= set() if schema.logs.select else {"select"}  # as before there was such a setting
    # As before there were such settings, so that an upgrade has no stored file judged again.
    unrelated |= {"attribution_days"} | (set() if schema.logs.outcomes else {"outcomes"})
    logs = schema.logs.model_copy(update={"guardrails": [*schema.outcomes]})
    read = logs.model_dump(exclude=unrelated)
    return fingerprint(_CHECKS, read, schema.context, schema.item)


def open_database(folder: Path, schema: Schema, memory_mb: int) -> sql.Database:
    """The database says what is kept, unless it is missing or older than the saved index."""
    file, index = folder / DATABASE_FILE, Index.read(folder)
    if not file.exists():
        _set_aside_unlisted(folder, index)
    else:
        with ExitStack() as closing:
            db = closing.enter_context(sql.connect(file, memory_mb))
            refuse_newer(file, sql.one(db, "SELECT format FROM meta"), FORMAT)
            own = Index.of(db)
            if index is None or index.saves > own.saves:
                _set_aside_unlisted(folder, index or own)
            if index is None or index.saves <= own.saves:
                index = own
                if sql.one(db, "SELECT derived_from FROM meta") == _derived_from(db, schema):
                    closing.pop_all()
                    return db
            db.execute("CHECKPOINT")
    _replace(file, schema, index or Index())
    return sql.connect(file, memory_mb)


def create_tables(db: sql.Database, schema: Schema) -> None:
    db.execute("".join(map(_script, _SCRIPTS)))
    for table, kinds in schema.tables.items():
        columns = ", ".join(f"{sql.name(name)} {COLUMN_TYPES[kinds[name]].sql}" for name in kinds)
        db.execute(f"CREATE TABLE {table} (_file INTEGER, _line BIGINT, _fault VARCHAR, {columns})")
    rows = ", ".join(["_file, _line, _shift, _incoming_shift", *map(sql.name, schema.rows)])
    sums = "".join(f", _gain{n} DOUBLE, _loss{n} DOUBLE" for n in range(len(schema.outcomes)))
    db.execute(f"""
        CREATE VIEW with_shifts AS
            SELECT logged.*, coalesce(_shift, 0) AS _shift,
                coalesce(_incoming_shift, 0) AS _incoming_shift
            FROM logged LEFT JOIN shifts ON logged._file = shifts._file
                AND logged._surface IS NOT DISTINCT FROM shifts._surface;
        CREATE TABLE merged AS SELECT {rows} FROM with_shifts;
        CREATE TABLE credits (list_id VARCHAR, position BIGINT {sums});
        CREATE VIEW sound AS
            SELECT {rows}
            FROM with_shifts ANTI JOIN (FROM ledger WHERE state <> 'plain') USING (list_id)
            WHERE position IS NOT NULL
            UNION ALL FROM merged;
        CREATE VIEW shown AS FROM sound ANTI JOIN (FROM ledger WHERE waiting) USING (list_id);
        INSERT INTO meta VALUES ({FORMAT}, NULL, NULL, 0, 0, NULL)""")
    define_impressions(db, schema)


def define_impressions(db: sql.Database, schema: Schema) -> None:
    """Shown rows, with what was logged apart and the features that only tables hold.

    Only the tables that have rows are joined. `traced` has each row's line and shifts too.
    """
    rows = with_credits(db, with_clicks(db, "(SELECT * EXCLUDE (_file) FROM shown)"), schema)
    db.execute(f"""
        CREATE OR REPLACE VIEW traced AS
            SELECT _line, _shift, _incoming_shift, {schema.impressions}
            FROM {with_facts(db, rows, schema)};
        CREATE OR REPLACE VIEW impressions AS
            SELECT * EXCLUDE (_line, _shift, _incoming_shift) FROM traced""")


def add_up_outcomes(db: sql.Database, schema: Schema) -> None:
    """Give `impressions` the events' values, if anything has changed since the last time."""
    with sql.transaction(db):
        if credit_events(db, schema):
            define_impressions(db, schema)


def compact(db: sql.Database, folder: Path, schema: Schema) -> None:
    """Close the database, and swap in a copy of it without the bytes of deleted rows.

    Until then it counts as out of date after an erasure, so a crash has it rebuilt instead.
    """
    file = folder / DATABASE_FILE
    with written_aside(file) as aside:
        db.execute(f"""
            ATTACH {sql.text(aside)} AS fresh; COPY FROM DATABASE {file.stem} TO fresh;
            UPDATE fresh.meta SET derived_from = {sql.text(_derived_from(db, schema))};
            DETACH fresh; CHECKPOINT""")
        db.close()


def _set_aside_unlisted(folder: Path, index: Index | None) -> None:
    """With one of the two records lost, a copy that the other lacks may not be a leftover."""
    listed = index.copies if index else set()
    unlisted = [copy for copy in (folder / COPIES).iterdir() if copy.name not in listed]
    if not unlisted:
        return
    if index is None:
        raise EvalgenError(
            f"{folder} holds copies of logs, but no {DATABASE_FILE} or sound {INDEX_FILE} to say "
            "what they are. Nothing has been deleted. Put either file back, from a backup if need "
            "be. Or move the whole folder away to start afresh from the log files that you still "
            "have, and then repeat any `evalgen erase` and `evalgen withdraw`."
        )
    (folder / UNLISTED).mkdir(exist_ok=True)
    for copy in unlisted:
        copy.rename(folder / UNLISTED / copy.name)
    say(
        f"Moved {len(unlisted):,} copies that no finished ingest accounts for to "
        f"{folder / UNLISTED}. They are not read; delete them if no logs are missing."
    )


def _derived_from(db: sql.Database, schema: Schema) -> str:
    erasures = sql.one(db, "SELECT count(*) FROM kept.erased_users")
    return f"{settings_id(schema)} {erasures} {FORMAT} {fingerprint(*map(_script, _SCRIPTS))}"


def _replace(file: Path, schema: Schema, index: Index) -> None:
    """Swap in a new file with only what is kept. Unlike DELETE, that leaves no erased bytes."""
    with written_aside(file) as aside:
        for database in (aside, file):
            Path(f"{database}.wal").unlink(missing_ok=True)
        with sql.connect(aside) as db:
            with sql.transaction(db):
                create_tables(db, schema)
                index.load_into(db)
            db.execute("UPDATE meta SET derived_from = ?", [_derived_from(db, schema)])
            db.execute("CHECKPOINT")


def _script(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")
