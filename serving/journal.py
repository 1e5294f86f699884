"""The log of served lists and feedback, which the next ingest reads."""

import errno
import logging
import os
import secrets
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from pydantic_core import to_json

from evalgen.ranking.decision import Decision
from evalgen.ranking.request import Body
from evalgen.store import flush
from serving import metrics

EXAMPLE_LIST = "evalgen-example"
"""The `list_id` of the examples on the service's page, which no user has seen."""
BACKLOG_BYTES = {"served": 64 * 2**20, "feedback": 80 * 2**20}
"""Clicks may go on for longer, or the last lists that were kept would seem to have had none."""

logger = logging.getLogger("bentoml.evalgen")


class Journal:
    """One worker's JSON Lines, a file an hour.

    Each line is with the operating system before the caller hears back, so it outlives the
    process, and on the disk after the next `flush`. No file stays open, so files may be moved or
    deleted at any time. Lines that cannot be written wait in memory until they can.
    """

    def __init__(self, logs: Path) -> None:
        self.folder = logs / "served"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
        self.writer, self.lock = secrets.token_hex(6), threading.Lock()
        self.unflushed: set[Path] = set()
        self.backlog: deque[bytes] = deque()
        self.backlog_bytes = 0
        self.fault = ""
        """Why lines are waiting, while they are."""

    def served(self, decision: Decision) -> bool:
        lines = _line("served", decision.record())
        return self._append(lines, lines, BACKLOG_BYTES["served"])

    def feedback(self, *events: Body) -> bool:
        """All are written, or none. The caller then resends, so only what counts once may wait."""
        lines = [(_feedback_line(e), "outcome" not in e or "event_id" in e) for e in events]
        repeatable = b"".join(line for line, counts_once in lines if counts_once)
        whole = b"".join(line for line, _ in lines)
        return self._append(whole, repeatable, BACKLOG_BYTES["feedback"])

    def flush(self) -> None:
        """Write the lines that wait, if there is room now, and put all that is new on the disk."""
        with suppress(OSError):
            while self._catch_up():
                pass
        for path in [*self.unflushed]:
            self.unflushed.discard(path)
            with suppress(OSError):  # It has been moved, or the next write will tell.
                flush(path)

    def _catch_up(self) -> bool:
        with self.lock:
            if not self.backlog:
                self.fault = ""
                return False
            self._write(self.backlog[0])
            self.backlog_bytes -= len(self.backlog.popleft())
            return True

    def _append(self, lines: bytes, to_keep: bytes, room: int) -> bool:
        """Whether they are written. A full disk stops the log, but not the ranking."""
        if not lines:
            return True
        with self.lock:
            try:
                self._write(lines)
            except OSError as error:
                self._report(error)
                if to_keep and self.backlog_bytes + len(to_keep) <= room:
                    self.backlog.append(to_keep)
                    self.backlog_bytes += len(to_keep)
                return False
        return True

    def _write(self, line: bytes) -> None:
        path = self.folder / f"{time.strftime('%Y-%m-%dT%H', time.gmtime())}-{self.writer}.jsonl"
        if not path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            self.unflushed.add(self.folder)
        with path.open("ab", buffering=0) as file:
            if (written := file.write(line)) < len(line):
                file.truncate(file.tell() - written)  # Half a line would spoil the next.
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)
        self.unflushed.add(path)

    def _report(self, error: OSError) -> None:
        metrics.faults.labels("log").inc()
        if not self.fault:
            self.fault = f"Lists and clicks cannot be written to {self.folder}: {error.strerror}."
            logger.error(self.fault)


def _feedback_line(event: Body) -> bytes:
    """Other outcomes are another kind of event, so that no reader can take one for a click.

    A `receipt` tells equal events apart, and lets ingest know a line that it has read before.
    """
    if "outcome" not in event:
        return _line("feedback", event)
    receipt = {} if "event_id" in event else {"receipt": secrets.token_hex(8)}
    return _line("outcome", event | receipt)


def _line(event: str, fields: Body) -> bytes:
    if fields.get("list_id") == EXAMPLE_LIST:
        return b""
    return to_json({"event": event, "timestamp": int(time.time() * 1000)} | fields) + b"\n"
