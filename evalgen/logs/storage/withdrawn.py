"""Keeps a withdrawn file out when its writer goes on adding to it."""

from pathlib import Path

from evalgen.logs import sql
from evalgen.logs.sources import LogFile


def note_withdrawn(db: sql.Database, file: LogFile, content: Path) -> None:
    size = content.stat().st_size
    entry = [file.name, file.digest(content, size), size]
    db.execute("INSERT INTO kept.withdrawn VALUES (?, ?, ?)", entry)


def begins_withdrawn(db: sql.Database, file: LogFile, content: Path) -> bool:
    """Whether the file starts with all that it held when it was withdrawn."""
    held = "SELECT (digest, size) FROM kept.withdrawn WHERE path = ? AND size > 0"
    return any(file.digest(content, size) == was for was, size in sql.column(db, held, file.name))
