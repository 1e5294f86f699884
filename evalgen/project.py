"""The project folder: its settings, its sub-folders and its lock."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from evalgen.errors import EvalgenError
from evalgen.progress import say
from evalgen.settings import Settings

SETTINGS_FILE = "evalgen.toml"


@dataclass(frozen=True)
class Project:
    root: Path

    @classmethod
    def find(cls, folder: Path | str | None = None) -> Self:
        """The project in `folder`, else in `EVALGEN_PROJECT`, else in the current folder."""
        root = Path(folder or os.environ.get("EVALGEN_PROJECT") or ".").resolve()
        if not (root / SETTINGS_FILE).is_file():
            raise EvalgenError(
                f"{root} has no {SETTINGS_FILE}. Name a project with --project or EVALGEN_PROJECT, "
                "or make one with `evalgen init DIR --logs PATH` or `evalgen demo`."
            )
        return cls(root)

    @cached_property
    def settings(self) -> Settings:
        return Settings.read(self.root / SETTINGS_FILE)

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    @property
    def state(self) -> Path:
        return self.root / "state"

    @property
    def releases(self) -> Path:
        return self.state / "releases"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only process that changes the project. The holder may take the lock again."""
        self.state.mkdir(exist_ok=True)
        lock = FileLock(self.state / "run.lock", is_singleton=True, thread_local=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            say("Another run is using this project; waiting for it to end.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
