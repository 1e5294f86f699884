"""The log of served lists and clicks, which the next ingest reads."""

import asyncio
import errno
import os
import secrets
import time
from contextlib import suppress
from pathlib import Path

from pydantic_core import to_json

from evalgen.ranking.decision import Decision
from evalgen.ranking.request import Body
from evalgen.store import flush

FLUSH_SECONDS = 1


class Journal:
    """One worker's JSON Lines, a file an hour.

    Each line is with the operating system before the caller hears back, so it outlives the
    process, and on the disk a second later. No file stays open, so files may be moved or deleted
    at any time.
    """

    def __init__(self, logs: Path) -> None:
        self.folder = logs / "served"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.writer = secrets.token_hex(6)
        self.unflushed: set[Path] = set()

    def served(self, decision: Decision) -> None:
        self._append("served", decision.record())

    def clicked(self, feedback: Body) -> None:
        self._append("feedback", feedback)

    async def keep_flushing(self) -> None:
        while True:
            await asyncio.sleep(FLUSH_SECONDS)
            for path in [*self.unflushed]:
                self.unflushed.discard(path)
                with suppress(OSError):  # It has been moved, or the next write will tell.
                    await asyncio.to_thread(flush, path)

    def _append(self, event: str, fields: Body) -> None:
        now = time.time()
        line = to_json({"event": event, "timestamp": int(now * 1000)} | fields) + b"\n"
        hour = time.strftime("%Y-%m-%dT%H", time.gmtime(now))
        path = self.folder / f"{hour}-{self.writer}.jsonl"
        if not path.exists():
            self.folder.mkdir(exist_ok=True)
            self.unflushed.add(self.folder)
        with path.open("ab", buffering=0) as file:
            if (written := file.write(line)) < len(line):
                file.truncate(file.tell() - written)  # Half a line would spoil the next.
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)
        self.unflushed.add(path)
