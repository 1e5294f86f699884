"""MLflow: a run for each night, and aliases for the champion and for what is live.

It mirrors the record. Nothing is read back from it to decide anything.
"""

import os
from pathlib import Path

from filelock import FileLock

from evalgen.errors import EvalgenError
from evalgen.progress import say
from evalgen.project import Project
from evalgen.releases.record import Record
from evalgen.releases.tracking.connection import DATABASE, Tracker
from evalgen.releases.tracking.nights import log_night, queued_nights
from evalgen.releases.tracking.registry import copies, default_rules, erasures, mirror
from evalgen.store import checksums, code_version, fingerprint, write_atomically


def track(project: Project) -> bool:
    """Log the nights that wait, and set the aliases. MLflow's trouble never undoes a release."""
    stamp = project.state / "mlflow" / "mirrored"
    try:
        stamp.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(stamp.with_suffix(".lock")):
            nights, wanted = queued_nights(project), _to_mirror(project)
            mirrored = stamp.read_bytes() if stamp.exists() else None
            if nights or mirrored != f"{wanted} {_held(stamp.parent)}".encode():
                stamp.unlink(missing_ok=True)
                tracker = Tracker(project)  # Importing MLflow takes seconds.
                for night in nights:
                    log_night(tracker, night)
                mirror(tracker)
                write_atomically(stamp, f"{wanted} {_held(stamp.parent)}")
    except Exception as error:  # each of MLflow's stores has errors of its own
        say(f"Warning: MLflow was not updated; the next run will try again. {error}")
        if not (os.environ.get("MLFLOW_TRACKING_URI") or isinstance(error, EvalgenError)):
            say(f"If this goes on, move {stamp.with_name(DATABASE)} away: a new one is made.")
        return False
    return True


def _held(folder: Path) -> str:
    """A hash of the project's own store, so that what is deleted or damaged there is put back."""
    database = (folder / DATABASE).stat() if (folder / DATABASE).exists() else None
    models = [checksums(copy) for copy in copies(folder / "artifacts")]
    return fingerprint(database and (database.st_size, database.st_ctime_ns), models)


def _to_mirror(project: Project) -> str:
    """A hash of what the registry should hold, and where."""
    record, place = Record.read(project), os.environ.get("MLFLOW_TRACKING_URI") or project.root
    kept = (record.champion, record.live, record.releases)
    return fingerprint(place, kept, default_rules(project), erasures(project), code_version())
