"""What the tables of items and users say now, in SQLite files that are replaced whole.

A worker reads only the rows that it is asked about, so a table may be far larger than its memory.
"""

import json
import logging
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json, to_json

from evalgen.features.kinds import KINDS

FACTS = "facts"
"""The folder of these files, in a project's `state/` and beside a packed release."""
ITEMS, USERS, ERASED = "items.sqlite", "users.sqlite", "erased.sqlite"
IS_ERASED = {"erased": "number"}
"""The one feature of `ERASED`, whose ids are the SHA-256 of users' ids."""
CACHE_KB = 32_000

Row = Sequence[Any]
"""An id, the Unix times from and until which the row holds, and each feature's value or None."""

Version = tuple[int, ...] | None


class _Codec(NamedTuple):
    write: Callable[[Any], bytes]
    read: Callable[[bytes], Any]


_CODECS: dict[object, _Codec] = {
    list[str]: _Codec(to_json, from_json),
    list[float]: _Codec(
        lambda numbers: np.asarray(numbers, "<f8").tobytes(),
        lambda stored: np.frombuffer(stored, "<f8").tolist(),
    ),
}
"""For the types that SQLite lacks."""

logger = logging.getLogger("bentoml.evalgen")


class FactFile:
    """Follows the file as it is replaced. While it is missing or damaged, nothing is known."""

    def __init__(self, file: Path) -> None:
        self.file, self._lock = file.absolute(), threading.Lock()
        self._db: sqlite3.Connection | None = None
        self._kinds: dict[str, str] = {}
        self._opened: Version = None
        self._reported: Version = None

    def look_up(self, ids: Collection[str], kinds: Mapping[str, str]) -> dict[str, dict[str, Any]]:
        """By id, the values that hold now, of the features that the file has as these `kinds`."""
        if not (ids and kinds):
            return {}
        with self._lock:
            version = version_of(self.file)
            try:
                if version is None or version != self._opened:
                    self._open(version)
                return self._read(self._db, ids, kinds) if self._db else {}
            except (sqlite3.Error, ValueError, TypeError) as error:
                if version != self._reported:
                    logger.error("Cannot read %s (%s). Run `evalgen ingest`.", self.file, error)
                self._reported = version
                return {}

    def _open(self, version: Version) -> None:
        if self._db:
            self._db.close()
        self._db = self._opened = None
        if version:
            address = f"{self.file.as_uri()}?mode=ro&immutable=1"
            self._db = sqlite3.connect(address, uri=True, check_same_thread=False)
            self._db.execute(f"PRAGMA cache_size = -{CACHE_KB}")
            self._kinds = dict(self._db.execute("SELECT feature, kind FROM kinds ORDER BY rowid"))
        self._opened = version

    def _read(
        self, db: sqlite3.Connection, ids: Collection[str], kinds: Mapping[str, str]
    ) -> dict[str, dict[str, Any]]:
        columns = {
            name: f"f{n}"
            for n, (name, kind) in enumerate(self._kinds.items())
            if kinds.get(name) == kind
        }
        query = f"""
            SELECT {", ".join(["id", *columns.values()])} FROM facts
            WHERE id IN (SELECT value FROM json_each(:ids)) AND since <= :now AND :now < until"""
        rows: Iterable[Row] = db.execute(
            query, {"ids": json.dumps([*ids]), "now": time.time()}
        ).fetchall()
        for n, name in enumerate(columns, 1):
            if codec := _CODECS.get(KINDS[kinds[name]].dtype):
                rows = _converted(rows, n, codec.read)
        return {row[0]: dict(zip(columns, row[1:], strict=True)) for row in rows}


def write_facts(file: Path, kinds: Mapping[str, str], rows: Iterable[Row]) -> None:
    """Make a new file, of features with these `kinds`."""
    columns = ["id TEXT", "since", "until", *(f"f{n}" for n in range(len(kinds)))]
    for n, kind in enumerate(kinds.values(), 3):
        if codec := _CODECS.get(KINDS[kind].dtype):
            rows = _converted(rows, n, codec.write)
    with closing(sqlite3.connect(file)) as db, db:
        db.executescript(f"""
            PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
            CREATE TABLE kinds (feature, kind); CREATE TABLE facts ({", ".join(columns)})""")
        db.executemany("INSERT INTO kinds VALUES (?, ?)", kinds.items())
        db.executemany(f"INSERT INTO facts VALUES ({', '.join('?' * len(columns))})", rows)
        db.execute("CREATE INDEX by_id ON facts (id)")


def version_of(file: Path) -> Version:
    """A cheap value that differs once anything has touched the file. None if there is none."""
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def fact_files(folder: Path) -> list[Path]:
    return [file for file in (folder / ITEMS, folder / USERS, folder / ERASED) if file.exists()]


def copy_facts(source: Path, target: Path) -> None:
    for file in fact_files(source):
        target.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target / file.name)


def _converted(rows: Iterable[Row], n: int, convert: Callable[[Any], Any]) -> Iterable[Row]:
    return (row if row[n] is None else (*row[:n], convert(row[n]), *row[n + 1 :]) for row in rows)
