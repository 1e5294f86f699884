"""Going back to an earlier release, and letting releases go out again."""

from evalgen.errors import EvalgenError
from evalgen.project import Project
from evalgen.releases.record import Record, Release, now
from evalgen.releases.recovery import recovered_record, require_as_released
from evalgen.releases.trials import step_back
from evalgen.schema.live import INCOMING


def roll_back(project: Project, to: str | None = None) -> Release | None:
    """Make the previous or the named release live, or the caller's order, and pause releases."""
    with Record.editing(project, if_lost=recovered_record) as record:
        target = None if to == INCOMING else _find(record, to)
        if target:
            require_as_released(project, target)
        if to is None:  # The previous release may be no better proven than the one that is left.
            left = [record.live_release.name] if record.live_release else []
            step_back(project, record, left, target)
        else:
            record.trial = None
        record.go_back(target)
        record.paused, record.chosen = True, now()
    return target


def resume(project: Project) -> None:
    """End a pause, and count the live gain afresh."""
    with Record.editing(project) as record:
        record.paused = False
        record.resumed = now()


def _find(record: Record, name: str | None) -> Release:
    for release in record.releases:
        is_previous = release.folder == record.previous and not release.rolled_back
        if release.name == name or (name is None and is_previous):
            return release
    missing = "There is no previous release" if name is None else f"There is no release {name!r}"
    choices = ", ".join([*(release.name for release in reversed(record.releases)), INCOMING])
    raise EvalgenError(f"{missing}. Name one of: {choices}.")
