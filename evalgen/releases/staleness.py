"""Whether the release is damaged, or it, the logs or the feedback are stale. Opens no database."""

import re
from datetime import UTC, datetime, time, timedelta
from pathlib import Path

from evalgen.errors import EvalgenError
from evalgen.project import Project
from evalgen.releases.record import Record, Release, now, read_evidence

FEEDBACK = re.compile(rb'"event": ?"feedback"')


def stale(project: Project, record: Record) -> list[str]:
    """A sentence for each thing that has."""
    limits, release = project.settings.nightly, record.live_release
    last = record.last_run
    # Local times that are logged as UTC may lie ahead of the run that saw them.
    latest_log = min(last.latest_log, last.finished) if last and last.latest_log else None
    found = []
    if release is None:
        found.append("No release is live.")
    elif (age := _days_since(release.created)) > limits.stale_release_days:
        found.append(f"The live release is {age:.1f} days old.")
    serving = filter(None, [release, record.named(record.trial.against) if record.trial else None])
    found += filter(None, (_damage(project, each) for each in serving))
    if latest_log is None:
        found.append("No run has seen any logs.")
    elif (age := _days_since(latest_log)) > limits.stale_logs_days:
        found.append(f"The latest logs that a run has seen are {age:.1f} days old.")
    else:
        found += _unsound_logs(project, limits.stale_logs_days)
        if last and not last.uses_feedback:
            return found  # clicks are arriving in the user's own logs
    if _feedback_stopped(project.logs / "served", limits.stale_feedback_days):
        found.append(
            f"The service has had no feedback for over {limits.stale_feedback_days:g} days."
        )
    return found


def _unsound_logs(project: Project, days: float) -> list[str]:
    """Whether logs are arriving but cannot be trained on, or have only just come back."""
    try:
        night = read_evidence(project)
    except EvalgenError, ValueError:
        return ["What the last run found is missing or damaged. The next run writes it again."]
    if night.health.unfit:
        return [night.health.unfit]
    ends = [part.last for part in (night.split.train, night.split.gate) if part.last]
    if ends and (age := _days_since(max(ends))) > days:
        return [f"The latest logs that are fit to train on are {age:.1f} days old."]
    return [
        f"There are no {'clicks' if day.lists else 'logs'} for {day.day}."
        for day in night.health.days
        if day.faults and not day.clicks_per_list
        if _days_since(datetime.combine(day.day + timedelta(1), time())) <= days
    ]


def _damage(project: Project, release: Release) -> str | None:
    from evalgen.releases.recovery import require_as_released  # Plain `status` need not import it.

    try:
        require_as_released(project, release)
    except EvalgenError as error:
        return str(error)
    return None


def _feedback_stopped(served: Path, days: float) -> bool:
    """Whether the service has been logging for longer than `days`, without a click in them."""
    written = {
        file: datetime.fromtimestamp(file.stat().st_mtime, UTC) for file in served.glob("*.jsonl")
    }
    recent = [file for file, then in written.items() if _days_since(then) <= days]
    return len(recent) < len(written) and not any(map(_has_feedback, recent))


def _has_feedback(file: Path) -> bool:
    with file.open("rb") as lines:
        return any(FEEDBACK.match(line, 1) for line in lines)


def _days_since(then: datetime) -> float:
    return (now() - then.replace(tzinfo=None)).total_seconds() / 86_400
