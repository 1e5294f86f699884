"""The log of served lists and clicks, which the next ingest reads."""

import errno
import os
import secrets
import time
from pathlib import Path

from pydantic_core import to_json

from evalgen.inference.deployment import Answer
from evalgen.inference.request import Body


class Journal:
    """One worker's JSON Lines, a file an hour.

    Each line is with the operating system before the caller hears back, so it outlives the
    process. No file stays open, so files may be moved or deleted at any time.
    """

    def __init__(self, logs: Path) -> None:
        self.folder = logs / "served"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.writer = secrets.token_hex(6)

    def served(self, answer: Answer) -> None:
        context = dict(answer.offer.context)
        shown = {"candidates": answer.offer.candidates, "shown": answer.ranking.order}
        asked = {"user_id": context.pop("user_id"), "context": context}
        self._append("served", answer.marks() | asked | shown)

    def clicked(self, feedback: Body) -> None:
        self._append("feedback", feedback)

    def _append(self, event: str, fields: Body) -> None:
        now = time.time()
        line = to_json({"event": event, "timestamp": int(now * 1000)} | fields) + b"\n"
        hour = time.strftime("%Y-%m-%dT%H", time.gmtime(now))
        path = self.folder / f"{hour}-{self.writer}.jsonl"
        if not path.exists():
            self.folder.mkdir(exist_ok=True)
        with path.open("ab", buffering=0) as file:
            if (written := file.write(line)) < len(line):
                file.truncate(file.tell() - written)  # Half a line would spoil the next.
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)
