"""Loads the stored copies into the tables. Each change to them is one transaction."""

from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from evalgen.errors import EvalgenError
from evalgen.logs import sql
from evalgen.logs.formats.copies import ArchivedLog
from evalgen.logs.formats.json_lines import PART
from evalgen.logs.parsing.events import dialect_of
from evalgen.logs.parsing.layouts import role_of
from evalgen.logs.parsing.outcomes import outcomes_in
from evalgen.logs.parsing.schema import Schema
from evalgen.logs.parsing.table import REASON_COLUMN, Projection, RawTable
from evalgen.logs.storage import ledger, loading
from evalgen.logs.storage.columns import note_columns
from evalgen.logs.storage.copy_store import CopyStore, DamagedCopy
from evalgen.logs.storage.database import define_impressions, settings_id
from evalgen.logs.storage.erased import note_mentions
from evalgen.logs.storage.objections import refuse_offset_clicks, refuse_restarted_ids
from evalgen.progress import say

_NO_ROWS = "files of which logs.select gives no rows"
_KEYS = {
    "logged": "if(_traffic IS NULL, list_id, list_id || hash(timestamp))",
    "clicks": "hash(list_id, item_id, position)",
    "events": """md5_number(CASE
        WHEN event_id NOT NULL
            THEN to_json((outcome, event_id, coalesce(item_id, list_id || ' ' || position),
                least(value * coalesce(quantity, 1), 0)))
        ELSE to_json((outcome, list_id, position, item_id, user_id, session_id, timestamp,
            if(is_timed, sign(value), value))) END)""",
    "item_facts": "hash(item_id, timestamp)",
    "user_facts": "hash(user_id, timestamp)",
}
"""By table, what a file's new version must hold to replace a line of an older one.

The service may answer one list id several times, and each answer is a line of its own.
"""
_MENDED_EVENTS = """
    SELECT _file, _line FROM events old WHERE _file < {file} AND _fault NOT NULL AND EXISTS (
        FROM events new WHERE new._file = {file} AND new.outcome = old.outcome AND list_bool_and([
            old.list_id = new.list_id, old.item_id = new.item_id, old.user_id = new.user_id,
            old.event_id = new.event_id, old.timestamp = new.timestamp]))"""
"""The broken events that agree with one of a later file in all that could be read of them."""


@dataclass(frozen=True)
class Version:
    """What a log file holds at one moment."""

    path: str
    stamp: str
    digest: str
    encoding: str


@dataclass(frozen=True)
class Archive:
    db: sql.Database
    schema: Schema
    copies: CopyStore

    def unknown(self, versions: list[Version]) -> list[Version]:
        """Those whose content is neither stored nor withdrawn, under any name."""
        self._show(versions)
        known = self.db.execute("""
            SELECT versions.path, withdrawn.path FROM versions JOIN kept.withdrawn USING (digest)
            UNION SELECT versions.path, files.path
            FROM versions JOIN kept.files USING (digest, encoding)
            WHERE id NOT IN (SELECT _file FROM tried WHERE damaged)""").fetchall()
        paths = {path for path, stored_as in known if self.read_alike(path, stored_as)}
        return [version for version in versions if version.path not in paths]

    def is_table(self, path: str) -> bool:
        """A table's name may be what dates it, so under another name it is another table."""
        return role_of(path, self.schema.logs) in ("items", "users")

    def read_alike(self, path: str, other: str) -> bool:
        """Whether the same content means the same under both names."""
        same_outcomes = outcomes_in(path, self.schema.logs) == outcomes_in(other, self.schema.logs)
        return path == other or (same_outcomes and not self.is_table(path))

    def note(self, versions: list[Version]) -> None:
        """Remember what the files hold, and leave that in the view `versions`."""
        self._show(versions)
        self.db.execute("""
            DELETE FROM kept.seen WHERE path IN (SELECT path FROM versions);
            INSERT INTO kept.seen SELECT path, stamp, digest FROM versions""")

    def add(self, versions: list[Version], copy: ArchivedLog, unfinished: bool) -> None:
        """Store new versions of files. The last line of an `unfinished` one may be torn."""
        db = self.db
        with sql.transaction(db):
            self.note(versions)
            if not sql.has_values(db, copy.rows, "_line"):
                return
            file = sql.one(db, "SELECT coalesce(max(id), 0) + 1 FROM kept.files")
            db.execute("""
                DELETE FROM kept.files WHERE digest IN (SELECT digest FROM versions)
                    AND id IN (SELECT _file FROM tried WHERE damaged);
                DELETE FROM tried WHERE _file NOT IN (SELECT id FROM kept.files)""")
            db.execute(
                """INSERT INTO kept.files BY NAME
                SELECT * EXCLUDE (stamp), ? AS id, ? AS accepted_under FROM versions""",
                [file, settings_id(self.schema)],
            )
            self.copies.put(file, copy)
            with self.copies.reading(file) as table:
                projections = self._insert(file, table)
                self._replace_older_lines(file, for_good=True)
                self._settle(file)
                last = f"SELECT max(_line) FROM {table.copy.rows}"
                torn = sql.one(db, last) if unfinished else None
                if dialect_of(table) != "served":  # nobody could mend the service's own files
                    loading.refuse_if_broken(db, projections, file, torn or 0)

    def untried(self) -> list[int]:
        untried = "SELECT id FROM kept.files EXCEPT SELECT _file FROM tried ORDER BY 1"
        return sql.column(self.db, untried)

    def reload(self, file: int) -> None:
        """Read a stored copy under new settings. If they do not fit it, it is kept for later."""
        db, settings = self.db, settings_id(self.schema)
        try:
            with self.copies.reading(file) as table, sql.transaction(db):
                projections = self._insert(file, table)
                self._replace_older_lines(file, for_good=False)
                self._settle(file)
                judged = self.copies.entry(file, "accepted_under") == settings
                if not judged and dialect_of(table) != "served":
                    loading.refuse_if_broken(db, projections, file)
                db.execute(
                    "UPDATE kept.files SET accepted_under = ? WHERE id = ?", [settings, file]
                )
        except DamagedCopy as error:
            paths = "SELECT path FROM kept.files WHERE id = ?"
            db.execute(f"DELETE FROM kept.seen WHERE path IN ({paths})", [file])
            db.execute("INSERT INTO tried VALUES (?, ?, true)", [file, str(error)])
        except EvalgenError as error:
            refusal = f"{error} Its rows are kept until the settings fit them again."
            db.execute("INSERT INTO tried VALUES (?, ?, false)", [file, refusal])

    def erase_from(self, files: list[int]) -> None:
        """Take erased users out of copies whose rows are their own lines, with no need to parse.

        The caller holds a transaction.
        """
        self.db.execute("CREATE TEMP TABLE touched (list_id VARCHAR)")
        for file in files:
            with self.copies.reading(file) as table:
                self._delete_rows(
                    f"_file = {file} AND _line NOT IN (SELECT _line FROM {table.rows})"
                )
        ledger.settle(self.db, self.schema, min(files))
        define_impressions(self.db, self.schema)

    def unload(self, files: list[int]) -> None:
        """Leave copies untried, with none of their rows. The caller holds a transaction."""
        self.db.execute("CREATE TEMP TABLE touched (list_id VARCHAR)")
        self._delete_rows(f"_file IN {tuple(files)}")
        self._delete_notes(f"_file IN {tuple(files)}")
        ledger.settle(self.db, self.schema, min(files))
        define_impressions(self.db, self.schema)

    def remove(self, parts: list[tuple[int, int]]) -> None:
        """Take out stored versions, by id and part. The caller holds a transaction.

        Any others that share their copies are left untried.
        """
        self.unload([file for file, _ in parts])
        for file, part in parts:
            self.db.execute("DELETE FROM kept.files WHERE id = ? AND part = ?", [file, part])
            if self.copies.entry(file, "id"):
                with suppress(DamagedCopy):
                    self.copies.keep_only(file, f"{PART} <> {part}")

    def _show(self, versions: list[Version]) -> None:
        rows = [vars(version) | {"part": part} for part, version in enumerate(versions)]
        self.db.register("versions", pa.Table.from_pylist(rows))

    def _insert(self, file: int, table: RawTable) -> list[Projection]:
        path = self.copies.entry(file, "path")
        projections = loading.projections_of(table, path, self.schema)
        loading.insert(self.db, self.schema, projections, file, path)
        if table.copy.selected and not projections:
            say(f"The query in logs.select gives no rows of {path}.")
            self.db.execute("INSERT INTO skipped VALUES (?, ?, 1)", [file, _NO_ROWS])
        skipped = sql.one(self.db, "SELECT 1 FROM skipped WHERE _file = ?", file)
        if skipped or table.copy.selected or [each.target for each in projections] != ["logged"]:
            note_mentions(table, path, file)  # Otherwise `logged` has a row for each of its lines.
        note_columns(table, self.copies.entry(file, "header"), file)
        refuse_offset_clicks(self.db)
        return projections

    def _settle(self, file: int) -> None:
        ledger.settle(self.db, self.schema, file)
        define_impressions(self.db, self.schema)
        self.db.execute("INSERT INTO tried VALUES (?, NULL, false)", [file])

    def _replace_older_lines(self, file: int, *, for_good: bool) -> None:
        """A new version replaces what it holds and what was broken. The rest of the old stays.

        Replaced lines leave their copies `for_good` only when the version first comes, as later
        settings may be mistaken. Those of a query's result are in no copy, and are replaced anew.
        """
        db, replaced = self.db, []
        older = f"""(
            SELECT old.id, old.part FROM kept.files old JOIN kept.files new USING (path)
            WHERE new.id = {file} AND old.id < {file} AND ({for_good} OR old.superseded)
                AND (old.digest IS NULL OR (old.digest, old.encoding)
                    IS DISTINCT FROM (new.digest, new.encoding))
                AND old.id IN (SELECT _file FROM tried WHERE refusal IS NULL))"""
        if ids := sql.column(db, f"SELECT DISTINCT id FROM {older}"):
            old = f"_file IN {tuple(ids)} AND (_file, {PART}) IN (FROM {older})"
            if for_good:
                refuse_restarted_ids(db, old, file)
            replaced += [
                f"""SELECT _file, _line FROM {table} WHERE {old} AND (_fault IS NOT NULL
                    OR {key} IN (SELECT {key} FROM {table} WHERE _file = {file}))"""
                for table, key in _KEYS.items()
            ]
            ids_in = "SELECT list_id FROM logged WHERE _traffic IS NULL AND {}".format
            again = f"list_id IN ({ids_in(old)} INTERSECT {ids_in(f'_file = {file}')})"
            replaced += [
                f"SELECT _file, _line FROM {table} WHERE {old} AND {again}"
                for table in ("clicks", "events")
            ]
            broken = f"_traffic IS NULL AND list_id IN (SELECT list_id FROM faults WHERE {old})"
            replaced.append(f"SELECT _file, _line FROM logged WHERE {old} AND {broken}")
        if REASON_COLUMN in self.copies.entry(file, "header"):
            mended = "list_id IN (SELECT list_id FROM faults INTERSECT FROM touched)"
            replaced.append(f"SELECT _file, _line FROM logged WHERE _file < {file} AND {mended}")
            replaced.append(_MENDED_EVENTS.format(file=file))
        if replaced:
            self._drop_lines(replaced, file if for_good else None)

    def _drop_lines(self, queries: list[str], successor: int | None) -> None:
        """Given the `successor` that has just come, they leave their copies too."""
        db = self.db
        db.execute(f"""
            CREATE TEMP TABLE dropped AS {" UNION ".join(queries)};
            UPDATE kept.files SET digest = NULL WHERE (path, digest, encoding) IN (
                SELECT path, digest, encoding FROM kept.files
                WHERE (id, part) IN (SELECT _file, {PART} FROM dropped))""")
        for file in sql.column(db, "SELECT DISTINCT _file FROM dropped"):
            gone = f"_line IN (SELECT _line FROM dropped WHERE _file = {file})"
            self._delete_rows(f"_file = {file} AND {gone}")
            if successor:
                self._shrink(file, gone, successor)
        db.execute("DROP TABLE dropped")

    def _shrink(self, file: int, gone: str, successor: int) -> None:
        """A copy that a query reads may hold more than the query gave, so it goes only whole."""
        left = " UNION ALL ".join(f"SELECT 1 FROM {table} WHERE _file = {file}" for table in _KEYS)
        queried = self.copies.is_queried(file)
        if not sql.one(self.db, f"{left} LIMIT 1") and (
            not queried or self.copies.holds_all_of(successor, file)
        ):
            self.db.execute("DELETE FROM kept.files WHERE id = ?", [file])
            self._delete_notes(f"_file = {file}")
        elif queried:
            self.db.execute("UPDATE kept.files SET superseded = true WHERE id = ?", [file])
        else:
            self.copies.keep_only(file, f"NOT {gone}")

    def _delete_rows(self, condition: str) -> None:
        for table in ("logged", "clicks"):
            self.db.execute(
                f"INSERT INTO touched SELECT DISTINCT list_id FROM {table} WHERE {condition}"
            )
        for table in _KEYS:
            self.db.execute(f"DELETE FROM {table} WHERE {condition}")

    def _delete_notes(self, condition: str) -> None:
        for table in ("tried", "lowest", "skipped", "mentions", "column_names"):
            self.db.execute(f"DELETE FROM {table} WHERE {condition}")
