"""Reading the service's log while it is being written.

A line that cannot be read is passed over here. Ingest is what accounts for it.
"""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypedDict

from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from pydantic_core import from_json

BATCH_BYTES, TAIL_BYTES = 32 * 2**20, 4 * 2**20


class _Candidate(TypedDict):
    item_id: str


class Served(BaseModel):
    event: Literal["served"]
    list_id: str
    timestamp: datetime
    candidates: list[_Candidate]
    shown: list[int]
    user_id: str | None = None
    session_id: str | None = None
    positions: list[Annotated[int, Field(ge=0, lt=2**63)]] | None = None
    surface: str | None = None
    release: str | None = None
    traffic: str = "ranked"
    experiment: str | None = None
    arm: str | None = None
    trial: str | None = None
    trial_arm: str | None = None
    click_probabilities: list[float] = []
    expected: dict[str, list[float]] = {}

    @property
    def unit(self) -> str:
        """The warehouse's `visitor`, or else the list."""
        return self.user_id or (self.session_id and f"session {self.session_id}") or self.list_id


class Click(BaseModel):
    event: Literal["feedback"]
    list_id: str
    timestamp: datetime
    item_id: str


class Outcome(BaseModel):
    """One without a list is passed over here, as only ingest can credit it."""

    event: Literal["outcome"]
    list_id: str
    timestamp: datetime
    item_id: str
    outcome: str
    value: Annotated[float, Field(gt=-1e15, lt=1e15)]
    event_id: str | None = None
    receipt: str | None = None


Event = Served | Click | Outcome
_EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="event")])


class LogFile(NamedTuple):
    path: Path
    size: int
    written: float


def served_files(logs: Path, since: float) -> list[LogFile]:
    """Those that were written to after a Unix time, the latest first."""
    files = []
    for path in (logs / "served").glob("*.jsonl"):
        with suppress(FileNotFoundError):  # They may be moved at any time.
            status = path.stat()
            files.append(LogFile(path, status.st_size, status.st_mtime))
    return sorted((file for file in files if file.written > since), key=lambda file: -file.written)


def read_events(file: LogFile, start: int) -> Iterator[tuple[list[Event], int]]:
    """Batches of the whole lines from a byte on, each with the byte at which the next begins."""
    with suppress(FileNotFoundError), file.path.open("rb") as log:
        log.seek(start)
        while start < file.size and (lines := log.readlines(BATCH_BYTES)):
            whole = [line for line in lines if line.endswith(b"\n")]
            start += sum(map(len, whole))
            yield [*filter(None, map(_event, whole))], start
            if len(whole) < len(lines):
                return


def latest_records(logs: Path, since: float, count: int) -> list[dict[str, Any]]:
    """Whole decision records, one for each of the latest users."""
    records: dict[str, dict[str, Any]] = {}
    for file in served_files(logs, since):
        with suppress(FileNotFoundError), file.path.open("rb") as log:
            log.seek(max(0, file.size - TAIL_BYTES))
            for line in reversed(log.readlines()):
                if isinstance(event := _event(line), Served):
                    records.setdefault(event.unit, from_json(line))
                if len(records) == count:
                    return [*records.values()]
    return [*records.values()]


def _event(line: bytes) -> Event | None:
    try:
        event = _EVENT.validate_json(line)
    except ValidationError:
        return None
    if isinstance(event, Served) and not {*event.shown} <= {*range(len(event.candidates))}:
        return None
    return event
