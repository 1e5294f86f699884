"""The stored copies of log files. Each change to them is one transaction."""

from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from evalgen.errors import EvalgenError
from evalgen.logs import sql
from evalgen.logs.erasure import erased_lines
from evalgen.logs.formats.copies import ArchivedLog
from evalgen.logs.parsing.events import dialect_of
from evalgen.logs.parsing.schema import Schema
from evalgen.logs.parsing.table import REASON_COLUMN, RawTable
from evalgen.logs.storage import ledger, loading
from evalgen.logs.storage.database import DATABASE_FILE, define_impressions, settings_id
from evalgen.logs.storage.index import save_index
from evalgen.logs.storage.versions import refuse_restarted_ids

_KEYS = {
    "logged": "list_id",
    "clicks": "hash(list_id, item_id, position)",
    "item_facts": "hash(item_id, timestamp)",
    "user_facts": "hash(user_id, timestamp)",
}
"""By table, what a file's new version must hold to replace a line of an older one."""


@dataclass(frozen=True)
class Version:
    """What a log file holds at one moment."""

    path: str
    stamp: str
    digest: str
    encoding: str
    unfinished: bool
    """Whether its last line may still be being written."""


@dataclass(frozen=True)
class Archive:
    db: sql.Database
    folder: Path
    schema: Schema

    def table_of(self, file: int) -> RawTable:
        name, header = sql.one(self.db, "SELECT (copy, header) FROM kept.files WHERE id = ?", file)
        return RawTable(self.db, ArchivedLog(self.folder / name, header), self.schema.logs)

    def knows(self, version: Version) -> bool:
        """Whether this content is stored or withdrawn, under any name."""
        known = """SELECT 1 FROM kept.withdrawn WHERE digest = $1
            UNION SELECT 1 FROM kept.files WHERE digest = $1 AND encoding = $2"""
        return bool(sql.one(self.db, known, version.digest, version.encoding))

    def note(self, version: Version) -> None:
        seen = [version.path, version.stamp, version.digest]
        self.db.execute("DELETE FROM kept.seen WHERE path = ?", [version.path])
        self.db.execute("INSERT INTO kept.seen VALUES (?, ?, ?)", seen)

    def add(self, version: Version, copy: ArchivedLog, earlier: list[int], first_line: int) -> None:
        """Store a file's new version. The caller holds a transaction.

        The copy starts at `first_line`, and the `earlier` copies hold the lines before that.
        """
        db, path = self.db, version.path
        file = sql.one(db, "SELECT coalesce(max(id), 0) + 1 FROM kept.files")
        settings = settings_id(self.schema)
        db.execute(
            "INSERT INTO kept.files VALUES (?, ?, ?, ?, ?, ?, ?)",
            [file, path, version.digest, version.encoding, copy.file.name, copy.header, settings],
        )
        torn = sql.one(db, f"SELECT max(_line) FROM {copy.rows}") if version.unfinished else None
        table = self._without_erased(file, path)
        projections = loading.projections_of(table, path, self.schema)
        if not projections:
            self._forget(file)
            return
        loading.insert(db, self.schema, projections, file, path)
        if earlier:
            overlap = f"_file = {earlier[-1]} AND _line >= {first_line}"
            self._drop_lines([f"SELECT _file, _line FROM {t} WHERE {overlap}" for t in _KEYS])
            whole = f"UPDATE kept.files SET digest = ? WHERE id IN {tuple(earlier)}"
            db.execute(whole, [version.digest])
        self._replace_older_lines(file, version, REASON_COLUMN in copy.header)
        self._settle(file)
        if dialect_of(table) != "served":  # nobody could mend the service's own files
            loading.refuse_if_broken(db, projections, file, torn or 0)

    def untried(self) -> list[int]:
        untried = "SELECT id FROM kept.files WHERE id NOT IN (SELECT _file FROM tried) ORDER BY id"
        return sql.column(self.db, untried)

    def reload(self, file: int) -> None:
        """Read a stored copy under new settings. If they do not fit it, it is kept for later."""
        db, settings = self.db, settings_id(self.schema)
        path, accepted = sql.one(
            db, "SELECT (path, accepted_under) FROM kept.files WHERE id = ?", file
        )
        try:
            pq.read_metadata(self.table_of(file).copy.file)
        except (FileNotFoundError, pa.ArrowInvalid):
            self._refuse(
                file,
                f"its stored copy {self.table_of(file).copy.file} is missing or damaged. Put it "
                f"back and delete {DATABASE_FILE}. Or `evalgen withdraw` the log file, and then "
                "`evalgen restore` it if you still have it.",
            )
            return
        try:
            table = self._without_erased(file, path)
            with sql.transaction(db):
                projections = loading.projections_of(table, path, self.schema)
                loading.insert(db, self.schema, projections, file, path)
                self._settle(file)
                if accepted != settings and dialect_of(table) != "served":
                    loading.refuse_if_broken(db, projections, file)
                db.execute(
                    "UPDATE kept.files SET accepted_under = ? WHERE id = ?", [settings, file]
                )
        except EvalgenError as error:
            self._refuse(file, f"{error} Its rows are kept until the settings fit them again.")

    def remove(self, files: list[int]) -> None:
        """Take whole files out. The caller holds a transaction."""
        self.db.execute("CREATE TEMP TABLE touched (list_id VARCHAR)")
        self._delete_rows(f"_file IN {tuple(files)}")
        for file in files:
            self._forget(file)
        ledger.settle(self.db, self.schema, min(files))
        define_impressions(self.db, self.schema)

    def sweep(self) -> None:
        """Save the index, then delete the copies that were replaced, refused or cut short."""
        kept = save_index(self.db, self.folder.parent).copies
        for file in self.folder.iterdir():
            if file.name not in kept:
                file.unlink()

    def _refuse(self, file: int, reason: str) -> None:
        self.db.execute("INSERT INTO tried VALUES (?, ?)", [file, reason])

    def _settle(self, file: int) -> None:
        ledger.settle(self.db, self.schema, file)
        define_impressions(self.db, self.schema)
        self.db.execute("INSERT INTO tried VALUES (?, NULL)", [file])

    def _without_erased(self, file: int, path: str) -> RawTable:
        table = self.table_of(file)
        erased = erased_lines(table, path)
        return replace(table, copy=self._keep_only(file, f"NOT {erased}")) if erased else table

    def _replace_older_lines(self, file: int, version: Version, mends_quarantine: bool) -> None:
        """A new version replaces what it holds and what was broken. The rest of the old stays."""
        db = self.db
        loaded = "id IN (SELECT _file FROM tried WHERE refusal IS NULL)"
        other = f"path = ? AND (digest, encoding) IS DISTINCT FROM (?, ?) AND {loaded}"
        own = version.path, version.digest, version.encoding
        older = sql.column(db, f"SELECT id FROM kept.files WHERE {other}", *own)
        replaced = []
        if older:
            old = f"_file IN {tuple(older)}"
            refuse_restarted_ids(db, old, file)
            replaced += [
                f"""SELECT _file, _line FROM {table} WHERE {old} AND (_fault IS NOT NULL
                    OR {key} IN (SELECT {key} FROM {table} WHERE _file = {file}))"""
                for table, key in _KEYS.items()
            ]
            broken = f"list_id IN (SELECT list_id FROM faults WHERE {old})"
            replaced.append(f"SELECT _file, _line FROM logged WHERE {old} AND {broken}")
        if mends_quarantine:
            mended = "list_id IN (SELECT list_id FROM faults INTERSECT FROM touched)"
            replaced.append(f"SELECT _file, _line FROM logged WHERE _file < {file} AND {mended}")
        if replaced:
            self._drop_lines(replaced)

    def _drop_lines(self, queries: list[str]) -> None:
        db = self.db
        db.execute(f"CREATE TEMP TABLE dropped AS {' UNION '.join(queries)}")
        db.execute("""
            UPDATE kept.files SET digest = NULL WHERE (digest, encoding) IN (
                SELECT digest, encoding FROM kept.files WHERE id IN (SELECT _file FROM dropped))""")
        for file in sql.column(db, "SELECT DISTINCT _file FROM dropped"):
            gone = f"_line IN (SELECT _line FROM dropped WHERE _file = {file})"
            self._delete_rows(f"_file = {file} AND {gone}")
            left = " UNION ALL ".join(f"SELECT 1 FROM {t} WHERE _file = {file}" for t in _KEYS)
            if sql.one(db, f"{left} LIMIT 1"):
                self._keep_only(file, f"NOT {gone}")
            else:
                self._forget(file)
        db.execute("DROP TABLE dropped")

    def _delete_rows(self, condition: str) -> None:
        for table in ("logged", "clicks"):
            self.db.execute(
                f"INSERT INTO touched SELECT DISTINCT list_id FROM {table} WHERE {condition}"
            )
        for table in _KEYS:
            self.db.execute(f"DELETE FROM {table} WHERE {condition}")

    def _keep_only(self, file: int, condition: str) -> ArchivedLog:
        copy = self.table_of(file).copy.where(self.db, condition)
        self.db.execute("UPDATE kept.files SET copy = ? WHERE id = ?", [copy.file.name, file])
        return copy

    def _forget(self, file: int) -> None:
        self.db.execute(f"""
            DELETE FROM kept.files WHERE id = {file};
            DELETE FROM tried WHERE _file = {file};
            DELETE FROM skipped WHERE _file = {file};
            DELETE FROM lowest WHERE _file = {file}""")
