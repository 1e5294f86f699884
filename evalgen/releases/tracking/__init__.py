"""MLflow: a run for each night, and aliases for the champion and for what is live.

It mirrors the record. Nothing is read back from it to decide anything.
"""

import os

from filelock import FileLock

from evalgen.progress import say
from evalgen.project import Project
from evalgen.releases.record import Record
from evalgen.releases.tracking.connection import Tracker
from evalgen.releases.tracking.nights import log_night, queued_nights
from evalgen.releases.tracking.registry import default_rules, mirror
from evalgen.store import code_version, fingerprint, write_atomically


def track(project: Project) -> bool:
    """Log the nights that wait, and set the aliases. MLflow's trouble never undoes a release."""
    stamp = project.state / "mlflow" / "mirrored"
    try:
        stamp.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(stamp.with_suffix(".lock")):
            nights, wanted = queued_nights(project), _to_mirror(project)
            if nights or not stamp.exists() or stamp.read_bytes() != wanted.encode():
                stamp.unlink(missing_ok=True)
                tracker = Tracker(project)  # Importing MLflow takes seconds.
                for night in nights:
                    log_night(tracker, night)
                mirror(tracker)
                write_atomically(stamp, wanted)
    except Exception as error:  # each of MLflow's stores has errors of its own
        say(f"Warning: MLflow was not updated; the next run will try again. {error}")
        return False
    return True


def _to_mirror(project: Project) -> str:
    """A hash of what the registry should hold, and where."""
    record, place = Record.read(project), os.environ.get("MLFLOW_TRACKING_URI") or project.root
    kept = (record.champion, record.live, record.releases)
    return fingerprint(place, kept, default_rules(project), code_version())
