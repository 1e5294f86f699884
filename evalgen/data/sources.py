"""A project's log files, where their writers leave them."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic_core import from_json

from evalgen.data.formats.copies import format_of
from evalgen.progress import say

_DOCUMENTS = (".md", ".txt", ".rst", "")
"""What commonly lies beside logs, and is passed over without a word."""


@dataclass(frozen=True)
class LogFile:
    path: Path
    name: str
    """The path from the project folder if the file is inside it, so that the folder can move."""

    @classmethod
    def at(cls, path: Path, root: Path) -> "LogFile":
        path = Path(os.path.normpath(root / path))
        name = path.relative_to(root) if path.is_relative_to(root) else path
        return cls(path, os.fsencode(name).decode(errors="replace"))

    def stamp(self) -> str:
        status = self.path.stat()
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"

    def digest(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


def find_logs(paths: Iterable[Path], root: Path) -> list[LogFile]:
    """The files named, and the logs in the folders named, in order of name."""
    found: dict[Path, LogFile] = {}
    for path in (root / path for path in paths):
        for file in _walk(path) if path.is_dir() else filter(Path.is_file, [path]):
            found.setdefault(file.resolve(), LogFile.at(file, root))
    return sorted(found.values(), key=lambda file: file.name)


def blank_served_lists(folder: Path, users: set[str]) -> None:
    """Overwrite users' lines in the service's logs with spaces, which disturbs no writer."""
    for path in folder.glob("*.jsonl"):
        with path.open("rb") as lines, path.open("r+b") as file:
            for line in lines:
                with suppress(ValueError):
                    if from_json(line, allow_partial=True).get("user_id") in users:
                        file.seek(lines.tell() - len(line))
                        file.write(b" " * len(line.removesuffix(b"\n")))


def _walk(folder: Path) -> Iterable[Path]:
    """Leaves out the hidden and `_`-prefixed names of unfinished exports, and projects' outputs."""
    visited = set()
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        visited.add(Path(parent).resolve())
        outputs = ("state", "reports") if "evalgen.toml" in names else ()
        folders[:] = [
            name
            for name in folders
            if name[0] not in "._" and name not in outputs
            if Path(parent, name).resolve() not in visited
        ]
        for file in (Path(parent, name) for name in names if name[0] not in "._~"):
            if format_of(file) and file.is_file():
                yield file
            elif file.suffix.lower() not in _DOCUMENTS and file.name != "evalgen.toml":
                say(f"Passed over {file}: not CSV, TSV, JSON Lines or Parquet by its name.")


def _raise(error: OSError) -> None:
    raise error
