"""Where the tally lies, and its lock, which is not the night's."""

import shutil
from pathlib import Path

from filelock import FileLock

from evalgen.project import Project


def tally_folder(project: Project) -> Path:
    return project.state / "watch" / "tally"


def tally_lock(project: Project) -> FileLock:
    project.state.mkdir(exist_ok=True)
    return FileLock(project.state / "watch.lock")


def discard_tally(project: Project) -> None:
    if tally_folder(project).exists():
        shutil.rmtree(tally_folder(project))
