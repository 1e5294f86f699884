"""Takes new and changed log files into the archive."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from evalgen.errors import EvalgenError
from evalgen.logs import sql
from evalgen.logs.formats.copies import make_copy
from evalgen.logs.formats.source import COMPRESSIONS
from evalgen.logs.parsing.layouts import role_of
from evalgen.logs.sources import LogFile
from evalgen.logs.storage.archive import Archive, Version
from evalgen.logs.storage.withdrawn import begins_withdrawn, note_withdrawn
from evalgen.progress import progress, say

_SHARED_BYTES = 32 << 20
"""The service's files share a copy of up to this size, as each copy has a fixed cost."""
_SERVED = re.compile(rb'\s*{"event": ?"(served|feedback|outcome)"')


@dataclass
class IngestReport:
    loaded: list[str] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)
    """The reason, by file."""
    passed_over: list[str] = field(default_factory=list)

    @contextmanager
    def blaming(self, file: LogFile) -> Iterator[None]:
        try:
            yield
        except EvalgenError as error:
            self.refused[file.name] = f"{error} Nothing of this version was stored."


class _Opened(NamedTuple):
    file: LogFile
    content: Path
    version: Version
    is_served: bool
    unfinished: bool
    """Whether a writer may be in the middle of the last line."""


def changed_files(archive: Archive, files: list[LogFile]) -> list[LogFile]:
    seen = dict(archive.db.execute("SELECT path, stamp FROM kept.seen").fetchall())
    return [file for file in files if seen.get(file.name) != _stamp(archive, file)]


def take_in(archive: Archive, files: list[LogFile], report: IngestReport) -> None:
    """Store the files whose content is not known. Events go last, to be judged by their lists."""
    apart = ("clicks", "outcomes")
    files = sorted(files, key=lambda f: role_of(f.name, archive.schema.logs) in apart)
    for batch in progress(_batches(files), "Reading logs"):
        with ExitStack() as downloads:
            opened = []
            for file in batch:
                with report.blaming(file):
                    if file.format:
                        opened.append(_open(archive, file, downloads))
                    else:
                        report.passed_over.append(file.name)
            with suppress(EvalgenError):  # One of them is to blame, so each is tried alone.
                report.loaded += _store(archive, [each for each in opened if each.is_served])
                opened = [each for each in opened if not each.is_served]
            for each in opened:
                with report.blaming(each.file):
                    report.loaded += _store(archive, [each])


def _batches(files: list[LogFile]) -> list[list[LogFile]]:
    batches: list[list[LogFile]] = []
    size = _SHARED_BYTES
    for file in files:
        if (size := size + file.size) >= _SHARED_BYTES:
            batches.append([])
            size = file.size
        batches[-1].append(file)
    return batches


def _open(archive: Archive, file: LogFile, downloads: ExitStack) -> _Opened:
    content = downloads.enter_context(file.on_disk())
    try:
        version = Version(
            file.name, _stamp(archive, file), file.digest(content), _encoding(archive, file)
        )
        with content.open("rb") as stream:
            start = stream.read(1 << 16)
            stream.seek(max(0, stream.seek(0, os.SEEK_END) - 1))
            end = stream.read(1)
    except OSError as error:
        raise EvalgenError(f"it cannot be opened ({error.strerror}).") from error
    is_text = file.format != "parquet" and content.suffix.lower() not in COMPRESSIONS
    is_served = file.format == "json" and not file.partitions and bool(_SERVED.match(start))
    return _Opened(file, content, version, is_served, is_text and end not in b"\r\n")


def _store(archive: Archive, opened: list[_Opened]) -> list[str]:
    """In one copy. Names the files that were new."""
    if not opened:
        return []
    unknown = set(archive.unknown([each.version for each in opened]))
    unknown -= _grown_since_withdrawn(archive.db, [o for o in opened if o.version in unknown])
    if known := [each.version for each in opened if each.version not in unknown]:
        with sql.transaction(archive.db):
            archive.note(known)
    if new := [each for each in opened if each.version in unknown]:
        file, contents, logs = new[0].file, [each.content for each in new], archive.schema.logs
        folder = archive.copies.folder
        copy = make_copy(contents, file.format, file.partitions, folder, archive.db, logs)
        archive.add([each.version for each in new], copy, new[0].unfinished)
    return [each.file.name for each in new]


def _grown_since_withdrawn(db: sql.Database, opened: list[_Opened]) -> set[Version]:
    """A file of the service ends with its hour, so it can stay out whole. Another is refused."""
    paths = set(sql.column(db, "SELECT path FROM kept.withdrawn"))
    named = (each for each in opened if each.file.name in paths)
    grown = [each for each in named if begins_withdrawn(db, each.file, each.content)]
    for each in grown:
        if not each.file.name.startswith("logs/served/"):
            raise EvalgenError(
                "it has grown, and still begins with the lines that were withdrawn. Take those "
                "out of it, or `evalgen withdraw` it again, or `evalgen restore` it."
            )
        note_withdrawn(db, each.file, each.content)
        say(f"{each.file.name} was withdrawn, so the lines added to it since are left out too.")
    return {each.version for each in grown}


def _stamp(archive: Archive, file: LogFile) -> str:
    return f"{file.stamp} {_encoding(archive, file)}"


def _encoding(archive: Archive, file: LogFile) -> str:
    return archive.schema.logs.encoding if file.named_format == "delimited" else "utf-8"
