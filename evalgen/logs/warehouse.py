"""The warehouse: every log that a project has read, as the views `lists` and `impressions`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel

from evalgen.errors import EvalgenError
from evalgen.logs import sql
from evalgen.logs.erasure import blank_served_lists, delete_derived_rows
from evalgen.logs.parsing.schema import Schema
from evalgen.logs.sources import LogFile, find_logs
from evalgen.logs.storage import ledger
from evalgen.logs.storage.archive import Archive
from evalgen.logs.storage.database import COPIES, DATABASE_FILE, UNLISTED, open_database
from evalgen.logs.storage.intake import changed_files, take_in
from evalgen.logs.storage.waiting import admit_lists, why_left_out
from evalgen.progress import progress, say
from evalgen.project import Project
from evalgen.store import fingerprint

Time = Annotated[datetime, AfterValidator(lambda time: time.replace(tzinfo=UTC))]


class Totals(BaseModel):
    lists: int
    rows: int
    clicks: int
    users: int
    items: int
    quarantined_lists: int
    first_timestamp: Time | None
    last_timestamp: Time | None


@dataclass
class IngestReport:
    loaded: list[str] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)
    """The reason, by file."""


class Warehouse:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.schema = Schema.of(project.settings)
        self._folder = project.state / "warehouse"

    @classmethod
    @contextmanager
    def open(cls, project: Project) -> Iterator[Self]:
        """Hold the project's lock and the warehouse, brought in line with the settings."""
        warehouse = cls(project)
        memory_mb = project.settings.training.memory_mb
        cure = (
            f"If another program has {warehouse._folder / DATABASE_FILE} open, close that. If the "
            "file is damaged, move it out of the project: it is rebuilt from the stored copies."
        )
        with project.locked(), sql.explained(project.state, memory_mb, cure):
            warehouse._connect()
            try:
                warehouse._reload()
                yield warehouse
            finally:
                warehouse.db.close()

    def ingest(self) -> IngestReport:
        """Load the new and changed files. One that is refused does not stop the others."""
        now, report = _now(), IngestReport()
        stored = (
            "SELECT path, refusal FROM kept.files JOIN tried ON id = _file WHERE refusal NOT NULL"
        )
        report.refused.update(self.db.execute(stored).fetchall())
        for path in self.schema.logs.paths:
            if not (self.project.root / path).exists():
                say(f"There is nothing at {path} (logs.paths). Any rows read from it are kept.")
        for file in progress(changed_files(self.archive, self._log_files()), "Reading logs"):
            try:
                if take_in(self.archive, file):
                    report.loaded.append(file.name)
            except EvalgenError as error:
                report.refused[file.name] = f"{error} Nothing of this version was stored."
        self._finish(now)
        for name, reason in report.refused.items():
            say(f"Refused {name}: {reason}")
        for sentence in why_left_out(self.db):
            say(sentence)
        if report.loaded and sql.has_values(self.db, "logged", "_line"):
            self._mention_empty_columns()
        return report

    def totals(self) -> Totals:
        found = self.db.execute("""
            SELECT count(*), coalesce(sum(length), 0), coalesce(sum(clicks), 0),
                count(DISTINCT user_id), ?, (SELECT count(*) FROM ledger WHERE state = 'broken'),
                min(timestamp), max(timestamp)
            FROM lists""", [ledger.count_items(self.db)]).fetchall()[0]  # fmt: skip
        return Totals(**dict(zip(Totals.model_fields, found, strict=True)))

    def waiting_lists(self) -> int:
        """How many lists are left out because their clicks cannot be known yet."""
        return int(sql.one(self.db, "SELECT count(*) FROM ledger WHERE waiting"))

    @property
    def version(self) -> str:
        """A hash of the content, whatever files it came in. Worked out once for each change."""
        version: str | None = sql.one(self.db, "SELECT version FROM meta")
        if version is None:
            sums = (
                sql.one(self.db, f"SELECT sum(hash(hash(*COLUMNS(*)))) FROM {view}")
                for view in ("impressions", "lists")
            )
            item = ", ".join(["list_id, item_id, _incoming", *map(sql.name, self.schema.item)])
            unshown = f"""SELECT sum(DISTINCT hash(hash({item}))) FROM logged
                WHERE position IS NULL AND _fault IS NULL"""
            version = fingerprint(self.schema.rows, *sums, sql.one(self.db, unshown))
            self.db.execute("UPDATE meta SET version = ?", [version])
        return version

    def withdraw(self, path: Path) -> bool:
        """Take out all that was read from a path. Its content is not read again.

        If that content is refused, only it is set aside, as the earlier versions may be the only
        copy of their lists. Says whether any such versions stay.
        """
        db, file = self.db, self._locate(path)
        refused = self._is_refused(file)
        digests = sql.column(db, "SELECT digest FROM kept.seen WHERE path = ?", file.name)
        digests += [file.digest(file.path.stat().st_size)] if file.path.is_file() else []
        own = "FROM kept.files WHERE path = ? OR list_contains(?::VARCHAR[], digest)"
        stored = sql.column(db, f"SELECT id {own}", file.name, digests)
        if not stored and file not in self._log_files():
            raise EvalgenError(f"{file.name} is not a log file of this project.")
        spared = refused and bool(stored)
        if spared:
            digests, stored = digests[-1:], []
        else:
            digests += sql.column(db, f"SELECT digest {own}", file.name, digests)
        with sql.transaction(db):
            db.execute(
                "INSERT INTO kept.withdrawn SELECT ?, unnest(?::VARCHAR[])", [file.name, digests]
            )
            if stored:
                self.archive.remove(stored)
        self._finish(_now())
        return spared

    def restore(self, path: Path) -> None:
        """Let the next ingest read a withdrawn file again."""
        name = self._locate(path).name
        digests = "digest IN (SELECT digest FROM kept.withdrawn WHERE path = ?)"
        with sql.transaction(self.db):
            self.db.execute(f"DELETE FROM kept.seen WHERE {digests}", [name])
            if not sql.one(self.db, f"DELETE FROM kept.withdrawn WHERE {digests}", name):
                raise EvalgenError(f"{name} has not been withdrawn.")
        self.archive.sweep()

    def erase(self, users: list[str]) -> int:
        """Remove these users' rows for good, also from files read later. Counts the lists."""
        delete_derived_rows(self.project)
        theirs = "SELECT DISTINCT list_id FROM logged WHERE user_id IN (SELECT unnest(?))"
        with sql.transaction(self.db):
            lists: int = sql.one(self.db, f"INSERT INTO kept.erased_lists {theirs}", users)
            self.db.execute("INSERT INTO kept.erased_users SELECT sha256(unnest(?))", [users])
        self.db.close()
        self._connect()
        self._reload()
        blank_served_lists(self.project, set(users))
        if any((self._folder / UNLISTED).glob("*")):
            say(f"The copies in {self._folder / UNLISTED} may still hold their rows. Delete them.")
        return lists

    def _connect(self) -> None:
        (self._folder / COPIES).mkdir(parents=True, exist_ok=True)
        memory_mb = self.project.settings.training.memory_mb
        self.db = open_database(self._folder, self.schema, memory_mb)
        self.archive = Archive(self.db, self._folder / COPIES, self.schema)
        self.archive.sweep()

    def _reload(self) -> None:
        if files := self.archive.untried():
            say("Rebuilding the warehouse from its stored copies of the logs.")
            for file in progress(files, "Reading stored logs"):
                self.archive.reload(file)
            self._finish(_now())

    def _locate(self, path: Path) -> LogFile:
        """A path as typed in the current folder, or as messages give it: from the project's."""
        typed = LogFile.at(path.absolute().parent.resolve() / path.name, self.project.root)
        known = "SELECT 1 FROM (FROM kept.seen UNION BY NAME FROM kept.withdrawn) WHERE path = ?"
        if typed.path.exists() or sql.one(self.db, known, typed.name):
            return typed
        return LogFile.at(path, self.project.root)

    def _is_refused(self, file: LogFile) -> bool:
        stored = sql.one(self.db, "SELECT 1 FROM kept.files WHERE path = ?", file.name)
        try:
            if stored and file.path.is_file():
                take_in(self.archive, file)
        except EvalgenError:
            return True
        return False

    def _log_files(self) -> list[LogFile]:
        paths = [self.project.logs, *map(Path, self.schema.logs.paths)]
        return find_logs(paths, self.project.root)

    def _finish(self, now: datetime) -> None:
        with sql.transaction(self.db):
            wait = timedelta(minutes=self.schema.logs.click_wait_minutes)
            admit_lists(self.db, now, wait)
        self.archive.sweep()

    def _mention_empty_columns(self) -> None:
        logs, stored = self.schema.logs, self.schema.optional
        mapped = [name for name in logs.columns if name in self.schema.rows | stored]
        for name in (*mapped, *self.project.settings.features.kinds, *logs.guardrails):
            column = stored.get(name, name)
            tables = (table for table, kinds in self.schema.tables.items() if column in kinds)
            if not any(sql.has_values(self.db, table, sql.name(column)) for table in tables):
                say(f"No log has a value for {name!r}. Check its spelling in evalgen.toml.")


def _now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)
