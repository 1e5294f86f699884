"""Takes a new or changed log file into the archive. Of one that has grown, only the end."""

from contextlib import suppress

from evalgen.errors import EvalgenError
from evalgen.logs import sql
from evalgen.logs.formats.copies import format_of, make_copy
from evalgen.logs.formats.source import Resume
from evalgen.logs.sources import LogFile
from evalgen.logs.storage.archive import Archive, Version

_OVERLAP_ROWS = 2_000
"""Old rows that are read again with the new: they show the notation, and one may have been torn."""
_SMALL_COPY_ROWS = 20_000
"""A smaller copy is read again whole, so that each is large enough to be judged on its own."""


def changed_files(archive: Archive, files: list[LogFile]) -> list[LogFile]:
    seen = dict(archive.db.execute("SELECT path, stamp FROM kept.seen").fetchall())
    return [file for file in files if seen.get(file.name) != _stamp(archive, file)]


def take_in(archive: Archive, file: LogFile) -> bool:
    """Store the file unless its content is known. It is stamped first, as it may be growing."""
    try:
        stamp = _stamp(archive, file)
        digest, unfinished = file.digest(_size(stamp)), file.ends_mid_line()
        version = Version(file.name, stamp, digest, _encoding(archive, file), unfinished)
        if archive.knows(version):
            with sql.transaction(archive.db):
                archive.note(version)
            return False
        growth = _growth(archive, file, version)
    except OSError as error:
        raise EvalgenError(f"it cannot be opened ({error.strerror}).") from error
    if growth:
        with suppress(EvalgenError):  # the rules are about files, so the whole one is judged
            _store(archive, file, version, *growth)
            return True
    _store(archive, file, version, [], None)
    return True


def _store(
    archive: Archive, file: LogFile, version: Version, earlier: list[int], resume: Resume | None
) -> None:
    copy = make_copy(file.path, archive.folder, archive.db, archive.schema.logs, resume)
    with sql.transaction(archive.db):
        archive.note(version)
        archive.add(version, copy, earlier, resume.line if resume else 1)


def _growth(archive: Archive, file: LogFile, new: Version) -> tuple[list[int], Resume] | None:
    """If the file has only gained lines: the copies that hold the old ones, and where to go on."""
    db = archive.db
    old = sql.one(db, "SELECT (stamp, digest) FROM kept.seen WHERE path = ?", file.name)
    if not old or not file.can_grow or new.encoding != "utf-8":
        return None
    size, digest = _size(old[0]), old[1]
    copies = db.execute(
        """SELECT id, refusal FROM kept.files JOIN tried ON id = _file
        WHERE path = ? AND digest = ? AND encoding = 'utf-8' ORDER BY id""",
        [file.name, digest],
    ).fetchall()
    if not copies or any(refusal for _, refusal in copies) or _size(new.stamp) <= size:
        return None
    rows = archive.table_of(copies[-1][0]).copy.rows
    count, line = sql.one(db, f"SELECT (count(*), min(_line)) FROM {rows}")
    if count >= _SMALL_COPY_ROWS:
        last_first = f"SELECT _line FROM {rows} ORDER BY _line DESC"
        line = sql.one(db, f"{last_first} LIMIT 1 OFFSET {_OVERLAP_ROWS}")
    elif len(copies) == 1 or not count:
        return None
    resume = file.start_of(line, size) if file.digest(size) == digest else None
    return ([copy for copy, _ in copies], resume) if resume else None


def _stamp(archive: Archive, file: LogFile) -> str:
    return f"{file.stamp()} {_encoding(archive, file)}"


def _size(stamp: str) -> int:
    return int(stamp.split()[0])


def _encoding(archive: Archive, file: LogFile) -> str:
    return archive.schema.logs.encoding if format_of(file.path) == "delimited" else "utf-8"
