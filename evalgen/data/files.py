"""Reads one log file by the warehouse's rules, without storing it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from evalgen.data import sql
from evalgen.data.formats.copies import make_copy
from evalgen.data.parsing.layouts import Part
from evalgen.data.parsing.schema import Schema
from evalgen.data.parsing.table import Table
from evalgen.data.storage import ledger, loading
from evalgen.data.storage.database import create_tables, define_impressions
from evalgen.errors import EvalgenError
from evalgen.progress import say
from evalgen.settings import Settings


def read_rows(path: Path, settings: Settings, *, need_click: bool = True) -> pl.DataFrame:
    """The file's sound lists: one row per shown item, a list's rows adjacent and in order."""
    with scratch(settings.training.memory_mb) as (db, folder):
        _load(db, folder, Path(path), Schema.of(settings), need_click)
        return db.sql("FROM impressions ORDER BY list_id, position").pl()


@contextmanager
def scratch(memory_mb: int) -> Iterator[tuple[sql.Database, Path]]:
    """A database and a folder that last as long as the block."""
    with TemporaryDirectory() as folder, sql.connect(memory_mb=memory_mb) as db:
        db.execute(f"SET temp_directory = {sql.text(folder)}")
        yield db, Path(folder)


def _load(
    db: sql.Database, folder: Path, path: Path, schema: Schema, need_click: bool
) -> tuple[Table, list[Part]]:
    if not path.is_file():
        raise EvalgenError(f"{path} is not a file.")
    create_tables(db, schema)
    with loading.blaming(path):
        table = Table(db, make_copy(path, folder, db, schema.logs), schema.logs)
        parts = loading.parts_of(table, "", schema, need_click=need_click)
        loading.insert(db, schema, parts, 1)
        ledger.settle(db, schema, 1)
        loading.refuse_if_broken(db, parts, 1)
    if not sql.one(db, "SELECT count(*) FROM ledger"):
        raise EvalgenError(f"{path} holds no lists.")
    if broken := sql.one(db, "SELECT count(DISTINCT list_id) FROM faults"):
        line, reason = sql.one(db, "SELECT min((_line, reason)) FROM faults")
        say(f"{path}: left out {broken:,} broken lists. The first is on line {line}: {reason}.")
    db.execute("UPDATE ledger SET waiting = false WHERE waiting")
    define_impressions(db, schema)
    return table, parts
