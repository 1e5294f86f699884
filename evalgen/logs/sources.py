"""A project's log files, where their writers leave them: on disk, or in object storage."""

import hashlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote

from evalgen.errors import EvalgenError
from evalgen.logs import sql
from evalgen.logs.formats.copies import ArchivedLog, format_named, make_copy
from evalgen.project import SETTINGS_FILE
from evalgen.settings.logs import LogSettings
from evalgen.store import fingerprint

_NO_VALUE = ("__HIVE_DEFAULT_PARTITION__", "NULL")
_UNFINISHED = (".", "_")
"""How writers start the names of files and folders that are not to be read."""


@dataclass(frozen=True)
class LogFile:
    path: Path
    name: str
    """Its URL or path. One inside the project is relative, so that the project can move."""

    @classmethod
    def at(cls, path: Path, root: Path) -> LogFile:
        whole = os.path.normpath(root / path)
        return cls(Path(whole), _text(whole.removeprefix(f"{root}{os.sep}")))

    @cached_property
    def stamp(self) -> str:
        """Changes with the file, and starts with its size."""
        status = self.path.stat()
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"

    @property
    def size(self) -> int:
        return int(self.stamp.split()[0])

    @cached_property
    def named_format(self) -> str | None:
        return format_named(self.path)

    @cached_property
    def format(self) -> str | None:
        """Hive and Trino give their Parquet files no extension."""
        return self.named_format or ("parquet" if self._start() == b"PAR1" else None)

    @cached_property
    def partitions(self) -> dict[str, str]:
        """The columns of the `name=value` folders right above it, as Hive and Spark write them."""
        folders = (_text(folder).partition("=") for folder in reversed(self.path.parent.parts))
        return {
            unquote(name): "" if value in _NO_VALUE else unquote(value)
            for name, _, value in reversed([*takewhile(lambda pair: pair[0] and pair[1], folders)])
        }

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        yield self.path

    def digest(self, content: Path, size: int = sys.maxsize) -> str:
        """Of up to `size` bytes of what `on_disk` gave, and of the columns that folders name."""
        digest = hashlib.sha256(repr(self.partitions).encode() if self.partitions else b"")
        with content.open("rb") as file:
            while block := file.read(min(1 << 18, size - file.tell())):
                digest.update(block)
        return digest.hexdigest()

    def copy(self, folder: Path, db: sql.Database, settings: LogSettings) -> ArchivedLog:
        with self.on_disk() as content:
            return make_copy([content], self.format, self.partitions, folder, db, settings)

    def _start(self) -> bytes:
        with suppress(OSError), self.path.open("rb") as file:
            return file.read(4)
        return b""


@dataclass(frozen=True)
class RemoteFile(LogFile):
    """An object on one of fsspec's file systems."""

    system: Any = field(compare=False)
    listed: dict[str, Any] = field(compare=False)

    @cached_property
    def stamp(self) -> str:
        """File systems name the time and the checksum in many ways, and list more that varies."""
        telling = re.compile("etag|md5|mtime|modif|updated|generation|^created$|^time$", re.I)
        marks = sorted(
            (key, str(value)) for key, value in self.listed.items() if telling.search(key)
        )
        return f"{self.listed['size'] or 0} {fingerprint(marks)}"

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        with TemporaryDirectory() as folder:
            content = Path(folder, f"log{self.path.suffix}")
            with _reaching("it cannot be fetched"):
                self.system.get_file(self.listed["name"], str(content))
            yield content

    def _start(self) -> bytes:
        with _reaching("it cannot be fetched"):
            return bytes(self.system.cat_file(self.listed["name"], start=0, end=4))


@dataclass
class Listing:
    files: list[LogFile] = field(default_factory=list)
    """In order of name. Not all need be logs."""
    absent: list[str] = field(default_factory=list)
    """The places at which there is nothing."""
    failed: dict[str, str] = field(default_factory=dict)
    """The reason, by each place that could not be listed in full."""


def is_url(place: Path | str) -> bool:
    return "://" in str(place)


def find_logs(places: Iterable[Path | str], root: Path) -> Listing:
    """The files named, and those in the folders named."""
    listing, found = Listing(), dict[object, LogFile]()
    for place in places:
        try:
            for key, file in _remote(str(place)) if is_url(place) else _local(root / place, root):
                found.setdefault(key, file)
        except FileNotFoundError:
            listing.absent.append(str(place))
        except (EvalgenError, OSError) as error:
            listing.failed[str(place)] = f"{error}"
    listing.files = sorted(found.values(), key=lambda file: file.name)
    return listing


def _local(place: Path, root: Path) -> Iterator[tuple[object, LogFile]]:
    """Each file with what tells it from the same file under another name."""
    for path in _walk(place) if S_ISDIR(place.stat().st_mode) else [place]:
        with suppress(FileNotFoundError):  # It has just been moved away.
            status = path.stat()
            if S_ISREG(status.st_mode) and (file := LogFile.at(path, root)).stamp:
                yield (status.st_dev, status.st_ino or path), file


def _walk(folder: Path) -> Iterator[Path]:
    """Leaves out the outputs of projects. A folder that cannot be listed stops no other."""
    visited, errors = set(), list[OSError]()
    for parent, folders, names in os.walk(folder, onerror=errors.append, followlinks=True):
        visited.add(Path(parent).resolve())
        own = ("state", "reports", SETTINGS_FILE) if SETTINGS_FILE in names else ()
        folders[:] = [
            name
            for name in folders
            if not name.startswith(_UNFINISHED) and name not in own
            if Path(parent, name).resolve() not in visited
        ]
        unread = (*_UNFINISHED, "~")
        yield from (Path(parent, n) for n in names if not n.startswith(unread) and n not in own)
    if errors:
        raise EvalgenError(f"it could not be listed in full ({errors[0]}).")


def _remote(url: str) -> Iterator[tuple[object, LogFile]]:
    import fsspec  # slow to import

    with _reaching("it could not be listed in full"):
        system, top = fsspec.url_to_fs(url, skip_instance_cache=True, use_listings_cache=False)
        # Object stores list all at once. The others walk, and would pass over a folder that fails.
        entries = system.find(
            top, detail=True, **{} if system.async_impl else {"on_error": "raise"}
        )
    if not (files := {key: each for key, each in entries.items() if each["type"] != "directory"}):
        raise FileNotFoundError(url)
    for key, listed in files.items():
        below = key.removeprefix(top).split("/")
        if not key.endswith("/") and not any(name.startswith(_UNFINISHED) for name in below):
            name = url.rstrip("/") + key.removeprefix(top.rstrip("/"))
            yield name, RemoteFile(Path(key), name, system, listed)


@contextmanager
def _reaching(fault: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each file system has errors of its own.
        raise EvalgenError(f"{fault} ({type(error).__name__}: {error}).") from error


def _text(path: Path | str) -> str:
    return os.fsencode(path).decode(errors="replace")
