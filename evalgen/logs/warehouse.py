"""The warehouse: every log that a project has read, as the views `lists` and `impressions`."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel

from evalgen.errors import EvalgenError
from evalgen.features.spelling import spelled
from evalgen.logs import sql
from evalgen.logs.accounts import Accounts
from evalgen.logs.erasure import (
    NAMED,
    blank_served_lists,
    delete_derived_rows,
    erase_from_copies,
    sessions_of,
)
from evalgen.logs.live.folder import discard_tally, tally_lock
from evalgen.logs.parsing.schema import Schema
from evalgen.logs.sources import Listing, LogFile, find_logs, is_url
from evalgen.logs.storage import ledger
from evalgen.logs.storage.archive import Archive
from evalgen.logs.storage.columns import publish_columns
from evalgen.logs.storage.copy_store import CopyStore
from evalgen.logs.storage.database import (
    COPIES,
    DATABASE_FILE,
    UNLISTED,
    add_up_outcomes,
    compact,
    open_database,
)
from evalgen.logs.storage.facts import publish_facts
from evalgen.logs.storage.intake import IngestReport, changed_files, take_in
from evalgen.logs.storage.waiting import WAITING, admit_lists
from evalgen.logs.storage.withdrawn import note_withdrawn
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
            f"If {warehouse._folder / DATABASE_FILE} is damaged, move it out of the project: it is "
            "rebuilt from the stored copies."
        )
        with project.locked(), sql.explained(project.state, memory_mb, cure):
            warehouse._connect()
            try:
                if warehouse._reload():
                    warehouse._finish(_now())
                add_up_outcomes(warehouse.db, warehouse.schema)  # An ingest may have been killed.
                yield warehouse
            finally:
                warehouse.db.close()

    def ingest(self) -> IngestReport:
        """Load the new and changed files. One that is refused does not stop the others."""
        now, listing, report = _now(), self._listing(), IngestReport()
        for place in listing.absent:
            if place in self.schema.logs.paths:
                say(f"There is nothing at {place} (logs.paths). Any rows read from it are kept.")
        for place, reason in listing.failed.items():
            report.refused[place] = f"{reason} Any rows read from it are kept."
        take_in(self.archive, changed_files(self.archive, listing.files), report)
        stored = "SELECT path, refusal FROM kept.files JOIN tried ON id = _file"
        report.refused |= dict(self.db.execute(f"{stored} WHERE refusal NOT NULL").fetchall())
        for sentence in self._finish(now, report).sentences:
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
        return int(sql.one(self.db, f"SELECT count(*) FROM {WAITING}"))

    @property
    def version(self) -> str:
        """A hash of the content, whatever files it came in. Worked out once for each change."""
        version: str | None = sql.one(self.db, "SELECT version FROM meta")
        if version is None:
            sums = (
                sql.one(self.db, f"SELECT sum(hash(hash(*COLUMNS(*)))) FROM {view}")
                for view in ("impressions", "lists", "further_tests")
            )
            item = ", ".join(["list_id, item_id, _incoming", *map(sql.name, self.schema.item)])
            unshown = f"""SELECT sum(DISTINCT hash(hash({item}))) FROM logged
                WHERE position IS NULL AND _fault IS NULL"""
            version = fingerprint(self.schema.rows, *sums, sql.one(self.db, unshown))
            self.db.execute("UPDATE meta SET version = ?", [version])
        return version

    def withdraw(self, path: Path | str) -> bool:
        """Take out all that was read from a path or a URL. Its content is not read again.

        If that content is refused, only it is set aside, as the earlier versions may be the only
        copy of their lists. Says whether any such versions stay.
        """
        db, (name, file) = self.db, self._locate(path)
        refused = bool(file and self._is_refused(file))
        digests = sql.column(db, "SELECT digest FROM kept.seen WHERE path = ?", name)
        if file:
            with file.on_disk() as content:
                digests.append(file.digest(content))
        found = db.execute(
            """SELECT id, part, digest, path FROM kept.files
            WHERE path = ? OR list_contains(?::VARCHAR[], digest)""",
            [name, digests],
        ).fetchall()
        own = [row for row in found if self.archive.read_alike(name, row[3])]
        stored = [(number, part) for number, part, _, _ in own]
        if not stored and file not in self._listing().files:
            raise EvalgenError(f"{name} is not a log file of this project.")
        spared = refused and bool(stored)
        if spared:
            digests, stored = digests[-1:], []
        else:
            digests += [digest for _, _, digest, _ in own]
        with sql.transaction(db):
            entries = "INSERT INTO kept.withdrawn SELECT ?, unnest(?::VARCHAR[]), NULL"
            db.execute(entries, [name, digests])
            if file:
                with file.on_disk() as content:
                    note_withdrawn(db, file, content)
            if stored:
                self.archive.remove(stored)
        self._reload(quietly=True)
        self._finish(_now(), settled=name)
        return spared

    def restore(self, path: Path | str) -> None:
        """Let the next ingest read a withdrawn file again."""
        name, _ = self._locate(path)
        digests = "digest IN (SELECT digest FROM kept.withdrawn WHERE path = ?)"
        digests = "path = ?" if self.archive.is_table(name) else digests
        with sql.transaction(self.db):
            self.db.execute(f"DELETE FROM kept.seen WHERE {digests}", [name])
            if not sql.one(self.db, f"DELETE FROM kept.withdrawn WHERE {digests}", name):
                raise EvalgenError(f"{name} has not been withdrawn.")
        self.copies.sweep()

    def erase(self, users: list[str]) -> int:
        """Remove these users' rows for good, also from files read later. Counts the lists."""
        db, ids = self.db, [*{*users, *filter(None, map(spelled, users))}]
        # The service's latest lines may be all that ties a session or a click to one of them.
        served = find_logs([self.project.logs / "served"], self.project.root).files
        take_in(self.archive, changed_files(self.archive, served), IngestReport())
        ids += sessions_of(db, ids)
        delete_derived_rows(self.project)
        theirs = f"""SELECT DISTINCT list_id FROM {NAMED}
            WHERE list_id IS NOT NULL AND visitor_of(user_id, _session) IN (SELECT unnest(?))"""
        with sql.transaction(db):
            lists: int = sql.one(db, f"INSERT INTO kept.erased_lists {theirs}", ids)
            db.execute("INSERT INTO kept.erased_users SELECT sha256(unnest(?))", [ids])
            blank_served_lists(self.project, self.archive, ids)
            with tally_lock(self.project):
                discard_tally(self.project)
            erase_from_copies(self.archive, ids)
        self._reload(quietly=True)
        self._finish(_now())
        compact(db, self._folder, self.schema)
        self._connect()
        refused = "SELECT path FROM kept.files JOIN tried ON id = _file WHERE refusal NOT NULL"
        for path in sql.column(self.db, refused):
            say(f"The copy of {path} is refused, and may hold their rows until it can be read.")
        if any((self._folder / UNLISTED).glob("*")):
            say(f"The copies in {self._folder / UNLISTED} may still hold their rows. Delete them.")
        return lists

    def _connect(self) -> None:
        (self._folder / COPIES).mkdir(parents=True, exist_ok=True)
        memory_mb = self.project.settings.training.memory_mb
        self.db = open_database(self._folder, self.schema, memory_mb)
        self.copies = CopyStore(self.db, self._folder / COPIES, self.project.settings)
        self.archive = Archive(self.db, self.schema, self.copies)
        self.copies.sweep()

    def _reload(self, *, quietly: bool = False) -> bool:
        """Read the untried copies, and say whether there were any."""
        if (files := self.archive.untried()) and not quietly:
            say("Rebuilding the warehouse from its stored copies of the logs.")
        for file in progress(files, "Reading stored logs"):
            self.archive.reload(file)
        return bool(files)

    def _locate(self, path: Path | str) -> tuple[str, LogFile | None]:
        """A file's name, and the file if it is still there.

        It is a URL, or a path as typed in the current folder, or as messages give it: from the
        project's.
        """
        root, name = self.project.root, str(path)
        if not is_url(name):
            typed = LogFile.at(Path(path).absolute().parent.resolve() / Path(path).name, root)
            known = (
                "SELECT 1 FROM (FROM kept.seen UNION BY NAME FROM kept.withdrawn) WHERE path = ?"
            )
            if not (typed.path.exists() or sql.one(self.db, known, typed.name)):
                typed = LogFile.at(Path(path), root)
            return typed.name, typed if typed.path.is_file() else None
        return name, next((f for f in find_logs([name], root).files if f.name == name), None)

    def _is_refused(self, file: LogFile) -> bool:
        report = IngestReport()
        if sql.one(self.db, "SELECT 1 FROM kept.files WHERE path = ?", file.name):
            take_in(self.archive, [file], report)
        return bool(report.refused)

    def _listing(self) -> Listing:
        return find_logs([self.project.logs, *self.schema.logs.paths], self.project.root)

    def _finish(
        self, now: datetime, report: IngestReport | None = None, settled: str = ""
    ) -> Accounts:
        """Without a `report`, the last ingest's holds, except for the file `settled`."""
        with sql.transaction(self.db):
            wait = timedelta(minutes=self.schema.logs.click_wait_minutes)
            admit_lists(self.db, now, wait)
        add_up_outcomes(self.db, self.schema)
        self.copies.sweep()
        publish_facts(self.db, self.schema, self.project.state / "facts")
        publish_columns(self.db, self.schema, self.project.state)
        accounts, files = Accounts.of(self), report or Accounts.read(self.project) or Accounts()
        accounts.passed_over = [name for name in files.passed_over if name != settled]
        accounts.refused = {name: why for name, why in files.refused.items() if name != settled}
        accounts.save(self.project)
        return accounts

    def _mention_empty_columns(self) -> None:
        logs, stored = self.schema.logs, self.schema.optional
        mapped = [name for name in logs.columns if name in self.schema.rows | stored]
        sent = sql.column(self.db, "SELECT outcome FROM event_counts")
        unsent = [name for name in self.schema.outcomes if spelled(name) not in sent]
        for name in (*mapped, *self.project.settings.features.kinds, *unsent):
            column = stored.get(name, name)
            tables = (
                t for t, kinds in self.schema.tables.items() if column in kinds and t != "events"
            )
            if not any(sql.has_values(self.db, table, sql.name(column)) for table in tables):
                unless = ", unless /feedback is yet to bring it" * (name in unsent)
                say(f"No log has a value for {name!r}. Check its spelling in evalgen.toml{unless}.")


def _now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)
