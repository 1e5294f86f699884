"""The SQLite databases of Dagster and MLflow. They mirror the record, so a new one will do."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from evalgen.progress import say
from evalgen.store import written_aside

_SAYS_NOTHING_OF_THE_FILE = ("BUSY", "LOCKED", "IOERR", "FULL", "NOMEM", "CANTOPEN", "READONLY")


def is_corrupt_database(file: Path) -> bool:
    """By SQLite's own check. One that is busy, or on a full disk, is not."""
    try:
        with closing(sqlite3.connect(file)) as db:
            return bool(db.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",))
    except sqlite3.DatabaseError as error:
        name = getattr(error, "sqlite_errorname", "")
        return not any(cause in name for cause in _SAYS_NOTHING_OF_THE_FILE)
    except UnicodeDecodeError:  # SQLite's complaint quoted the damage.
        return True


def is_lost_database(file: Path) -> bool:
    return not (file.exists() and file.stat().st_size) or is_corrupt_database(file)


def set_database_aside(file: Path) -> None:
    """What it holds may be of use to someone, so it is not deleted."""
    if file.exists():
        aside = file.replace(file.with_suffix(".damaged"))
        say(f"Warning: {file} could not be used, so it starts afresh. The old one is {aside.name}.")
    for journal in ("-wal", "-shm", "-journal"):
        file.with_name(file.name + journal).unlink(missing_ok=True)


def replace_database(file: Path, new: Path) -> None:
    with written_aside(file) as aside:
        shutil.copy(new, aside)
        set_database_aside(file)
