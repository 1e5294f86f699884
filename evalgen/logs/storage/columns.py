"""The names of all columns of the logs and tables, which a request may carry without a fault."""

import json
from contextlib import suppress
from pathlib import Path

from evalgen.errors import EvalgenError
from evalgen.logs import sql
from evalgen.logs.names import plain
from evalgen.logs.parsing.events import dialect_of, event_fields
from evalgen.logs.parsing.schema import Schema
from evalgen.logs.parsing.table import RawTable
from evalgen.ranking.request import COLUMNS, logged_columns
from evalgen.store import write_atomically

_NAMES = "SELECT DISTINCT name FROM column_names"


def note_columns(table: RawTable, header: list[str], file: int) -> None:
    """`header` is the file's own, where `table` is its query's result."""
    if (dialect := dialect_of(table)) == "served":
        return
    names = list(header)
    if dialect:
        with suppress(EvalgenError):  # Fields without number are data, and cost the file nothing.
            names += event_fields(table, dialect)
    elif table.copy.header:
        names += [name for name, _ in (*table.own, *table.columns)]
    table.db.execute(
        "INSERT INTO column_names SELECT DISTINCT ?, unnest(?::VARCHAR[])", [file, names]
    )


def publish_columns(db: sql.Database, schema: Schema, state: Path) -> None:
    """A name stays when its file is withdrawn or refused, so that neither breaks a caller.

    A feature's other spellings are left out: a caller who sends one means the feature.
    """
    features = {plain(name): name for name in schema.context | schema.item}
    before, logs = logged_columns(state), schema.logs
    names = {*before, *logs.columns, *schema.outcomes, *sql.column(db, _NAMES)}
    names = {name for name in names if features.get(plain(name), name) == name}
    if names != before:
        write_atomically(state / COLUMNS, json.dumps(sorted(names)))
