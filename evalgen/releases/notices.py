"""What running services have to tell `evalgen status`. A notice ends with its worker."""

import json
import os
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from evalgen.project import Project
from evalgen.store import hold, is_held

SIZE, MOST_CHARACTERS = 2**15, 1000


class Notice:
    """A file that a worker holds, and overwrites in place, for which a full disk has room."""

    def __init__(self, project: Project) -> None:
        self.file = _folder(project) / secrets.token_hex(6)
        self.descriptor: int | None = None
        self.posted: list[str] | None = None

    def post(self, sentences: Iterable[str]) -> None:
        """Cheap if nothing has changed. What cannot be written is tried again at the next call."""
        wanted = [sentence[:MOST_CHARACTERS] for sentence in sentences if sentence]
        with suppress(OSError):
            if self.descriptor is None or not self.file.exists():
                self.descriptor, self.posted = self._open(), None
            content = wanted != self.posted and json.dumps(wanted).encode().ljust(SIZE)
            if content and os.pwrite(self.descriptor, content, 0) == len(content):
                self.posted = wanted

    def _open(self) -> int:
        self.file.parent.mkdir(exist_ok=True)
        for other in self.file.parent.glob("[!.]*"):
            with suppress(OSError):
                if not is_held(other):
                    other.unlink()
        return hold(self.file)


def notices(project: Project) -> list[str]:
    """Each sentence once, however many workers say it."""
    found: set[str] = set()
    for file in _folder(project).glob("[!.]*"):
        with suppress(OSError, ValueError):  # Its worker has only just started, or stopped.
            if is_held(file):
                found.update(json.loads(file.read_bytes()))
    return sorted(found)


def _folder(project: Project) -> Path:
    return project.state / "notices"
