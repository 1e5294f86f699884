"""DuckDB connections, and quoting that keeps names and values text."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from evalgen.errors import EvalgenError

type Database = duckdb.DuckDBPyConnection

_MB_PER_THREAD = 192


def name(column: str) -> str:
    return '"' + column.replace('"', '""') + '"'


def text(value: object) -> str:
    return "'" + str(value).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def each(aggregate: str, columns: Iterable[str]) -> str:
    return ", ".join(f"{aggregate}({column}) AS {column}" for column in columns)


def connect(file: Path | None = None, memory_mb: int = 1024) -> Database:
    """A connection that works in UTC and spills to disk to keep within the memory budget."""
    refuse_question_mark(file)
    limit = max(128, memory_mb // 3)  # Python, Arrow and the allocator need the rest
    db = duckdb.connect(
        file or ":memory:",
        config={
            "memory_limit": f"{limit}MiB",
            "threads": max(1, min(os.cpu_count() or 1, limit // _MB_PER_THREAD)),
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
        },
    )
    db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    db.execute(Path(__file__).with_name("macros.sql").read_text(encoding="utf-8"))
    return db


def refuse_question_mark(place: Path | None) -> None:
    """DuckDB takes the rest of the path for a URL's query, and would write its log elsewhere."""
    if "?" in str(place):
        raise EvalgenError(f"DuckDB cannot work in {place}. Rename the folder that has a '?'.")


def one(db: Database, query: str, *parameters: object) -> Any:
    """The first value of the first row, or None."""
    rows = db.execute(query, parameters).fetchall()
    return rows[0][0] if rows else None


def column(db: Database, query: str, *parameters: object) -> list[Any]:
    return [row[0] for row in db.execute(query, parameters).fetchall()]


def has_values(db: Database, table: str, value: str) -> bool:
    return bool(one(db, f"SELECT 1 FROM {table} WHERE {value} IS NOT NULL LIMIT 1"))


def types_of(db: Database, query: str) -> dict[str, str]:
    return {row[0]: row[1] for row in db.execute(f"DESCRIBE {query}").fetchall()}


@contextmanager
def transaction(db: Database) -> Iterator[None]:
    db.begin()
    try:
        yield
    except BaseException:
        db.rollback()
        raise
    db.commit()


@contextmanager
def explained(folder: Path, memory_mb: int, cure: str = "") -> Iterator[None]:
    """Say what to do when a database in `folder` runs out of memory or disk, or is unreadable."""
    try:
        yield
    except duckdb.OutOfMemoryException as error:
        raise EvalgenError(
            f"DuckDB ran out of room: raise training.memory_mb from {memory_mb}, or free some "
            f"disk under {folder}. Nothing is lost. ({str(error).splitlines()[0]})"
        ) from error
    except duckdb.Error as error:
        if "Conflicting lock" in str(error):
            raise EvalgenError(
                f"Another program has the database in {folder} open. Close it there, and run "
                f"again; nothing is lost. ({str(error).partition('. See also')[0]})"
            ) from error
        of_files = (duckdb.IOException, duckdb.TransactionException, duckdb.FatalException)
        if type(error) not in (*of_files, duckdb.Error):  # a wrong checksum has no class of its own
            raise
        raise EvalgenError(
            f"The database in {folder} could not be read or written. If the disk is full, free "
            f"some and run again; nothing is lost. {cure} ({error})"
        ) from error
