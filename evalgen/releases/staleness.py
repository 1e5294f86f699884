"""Whether the release is damaged, or it, the logs or the feedback are stale. Opens no database."""

import re
from datetime import UTC, datetime
from pathlib import Path

from evalgen.errors import EvalgenError
from evalgen.project import Project
from evalgen.releases.record import Record, now

FEEDBACK = re.compile(rb'"event": ?"feedback"')


def stale(project: Project, record: Record) -> list[str]:
    """A sentence for each thing that has."""
    limits, release = project.settings.nightly, record.live_release
    last = record.last_run
    latest_log = last.latest_log if last else None
    found = []
    if release is None:
        found.append("No release is live.")
    elif (age := _days_since(release.created)) > limits.stale_release_days:
        found.append(f"The live release is {age:.1f} days old.")
    if release and (damage := _damage(project.root / release.folder)):
        found.append(damage)
    if latest_log is None:
        found.append("No run has seen any logs.")
    elif (age := _days_since(latest_log)) > limits.stale_logs_days:
        found.append(f"The latest logs that a run has seen are {age:.1f} days old.")
    elif last and not last.uses_feedback:
        return found  # clicks are arriving in the user's own logs
    if _feedback_stopped(project.logs / "served", limits.stale_feedback_days):
        found.append(
            f"The service has had no feedback for over {limits.stale_feedback_days:g} days."
        )
    return found


def _damage(release: Path) -> str | None:
    from evalgen.ranking.ranker import Ranker  # slow to import, and plain `status` needs none of it

    try:
        Ranker.load(release)
    except EvalgenError as error:
        return str(error)
    return None


def _feedback_stopped(served: Path, days: float) -> bool:
    """Whether the service has been logging for longer than `days`, without a click in them."""
    written = {
        file: datetime.fromtimestamp(file.stat().st_mtime, UTC) for file in served.glob("*.jsonl")
    }
    recent = [file for file, time in written.items() if _days_since(time) <= days]
    return len(recent) < len(written) and not any(map(_has_feedback, recent))


def _has_feedback(file: Path) -> bool:
    with file.open("rb") as lines:
        return any(FEEDBACK.match(line, 1) for line in lines)


def _days_since(time: datetime) -> float:
    return (now() - time.replace(tzinfo=None)).total_seconds() / 86_400
