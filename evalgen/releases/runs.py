"""Runs under way, and those that failed or were killed. Opens no database."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

from evalgen.errors import EvalgenError, cause_of
from evalgen.project import Project
from evalgen.releases.notify import notify
from evalgen.releases.record import Failure, Record, now
from evalgen.store import written_aside

REPORTED = "`evalgen status` shows this failure until a run finishes."
STOPPED = "The run was stopped before it ended. Run it again."
KILLED = "The run was killed, perhaps with `evalgen ui` or for want of memory. Run it again."
JobName = Literal["night", "study"]


@dataclass(frozen=True)
class Run:
    project: Project
    allow_unvalidated: bool = False
    started: datetime = field(default_factory=now)


class Marker(NamedTuple):
    """A file that a run holds locked. However its process ends, the system lets go of the lock."""

    file: Path
    started: datetime
    alive: bool

    @property
    def run_id(self) -> str:
        return self.file.stem

    @property
    def job(self) -> str:
        return self.file.suffix[1:]

    @property
    def failure(self) -> Failure | None:
        """A study that was killed does not count as a failed night."""
        killed = self.job == "night" and not self.alive
        return Failure(time=self.started, reason=KILLED) if killed else None


@contextmanager
def marked(project: Project, run_id: str, job: JobName) -> Iterator[None]:
    marker = project.state / "runs" / f"{run_id}.{job}"
    with written_aside(marker) as aside:
        file = aside.open("wb")
        fcntl.flock(file, fcntl.LOCK_EX)
    with file:
        try:
            yield
        finally:
            marker.unlink(missing_ok=True)


def markers(project: Project) -> list[Marker]:
    """Of the runs that are under way or were killed, the earliest first."""
    found = []
    for path in (project.state / "runs").glob("[!.]*"):
        with suppress(FileNotFoundError), path.open("rb") as file:  # It may end just now.
            alive = _is_locked(file.fileno())
            started = datetime.fromtimestamp(path.stat().st_mtime, UTC).replace(tzinfo=None)
            found.append(Marker(path, started, alive))
    return sorted(found, key=lambda marker: marker.started)


def latest_failure(project: Project, record: Record) -> Failure | None:
    """Also of a run that was killed, which could write nothing."""
    killed = [marker.failure for marker in markers(project) if marker.failure]
    return killed[-1] if killed else record.failure


def note_failure(project: Project, failure: Failure) -> None:
    """In the record, if that can still be written, and to the webhook."""
    with suppress(OSError, EvalgenError), Record.editing(project) as record:
        record.failure = failure
    with suppress(EvalgenError):  # the settings that name the webhook may be what failed
        notify(project, "failed", failure.reason)


@contextmanager
def reporting_failure(project: Project, unless: type[Exception] | tuple[()] = ()) -> Iterator[None]:
    try:
        yield
    except unless:
        raise
    except Exception as error:
        if REPORTED not in getattr(error, "__notes__", ()):  # by an inner block
            error.add_note(REPORTED)
            plain = isinstance(error, EvalgenError)
            reason = str(error) if plain else f"{type(error).__name__}: {cause_of(error)}"
            note_failure(project, Failure(time=now(), reason=reason))
        raise


def _is_locked(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
