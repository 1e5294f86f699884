"""A project's log files, where their writers leave them."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from evalgen.logs.formats.copies import format_of, partitions_of
from evalgen.logs.formats.source import Resume, is_gzipped
from evalgen.progress import say

_BLOCK_BYTES = 1 << 20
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

    @property
    def can_grow(self) -> bool:
        """Whether a writer may append lines to it."""
        return not is_gzipped(self.path) and format_of(self.path) != "parquet"

    def stamp(self) -> str:
        """Changes with the file, and starts with its size."""
        status = self.path.stat()
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"

    def digest(self, size: int) -> str:
        """Of the first bytes, and of the columns that the file's folders name."""
        partitions = partitions_of(self.path)
        digest = hashlib.sha256(repr(partitions).encode() if partitions else b"")
        for block in self._blocks(size):
            digest.update(block)
        return digest.hexdigest()

    def ends_mid_line(self) -> bool:
        """Whether a writer may be in the middle of the last line."""
        with self.path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
            return self.can_grow and file.read(1) not in b"\r\n"

    def start_of(self, line: int, size: int) -> Resume | None:
        """Where a line starts, unless lone carriage returns make line feeds a wrong count."""
        byte, breaks = 0, line - 1
        for block in self._blocks(size):
            codes = np.frombuffer(block, np.uint8)
            if b"\r" in block and ((codes[:-1] == 13) & (codes[1:] != 10)).any():
                return None
            feeds = np.flatnonzero(codes == 10)
            if breaks <= len(feeds):
                return Resume(line, byte + int(feeds[breaks - 1]) + 1)
            byte, breaks = byte + len(block), breaks - len(feeds)
        return None

    def _blocks(self, size: int) -> Iterator[bytes]:
        """The first `size` bytes. No block ends in the middle of a line break."""
        with self.path.open("rb") as file:
            while block := file.read(min(_BLOCK_BYTES, size - file.tell())):
                yield block + file.read(block.endswith(b"\r") and file.tell() < size)


def find_logs(paths: Iterable[Path], root: Path) -> list[LogFile]:
    """The files named, and the logs in the folders named, in order of name."""
    found: dict[Path, LogFile] = {}
    for path in (root / path for path in paths):
        for file in _walk(path) if path.is_dir() else filter(Path.is_file, [path]):
            found.setdefault(file.resolve(), LogFile.at(file, root))
    return sorted(found.values(), key=lambda file: file.name)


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
