"""A night as an MLflow run. It waits in a folder until MLflow has it, and is never changed."""

import json
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from evalgen.models.cards import read_card
from evalgen.models.curves import Curves
from evalgen.progress import say
from evalgen.project import Project
from evalgen.releases.tracking.connection import Tracker
from evalgen.releases.tracking.registry import evaluator_version
from evalgen.schema.columns import Strict
from evalgen.schema.evidence import Evidence
from evalgen.schema.measures import WORTH
from evalgen.store import discard, fingerprint, read_checked, write_atomically, write_checked

NIGHT = "night.json"


class QueuedRun(Strict):
    name: str
    started: int
    """In Unix milliseconds, as is `finished`."""
    finished: int
    tags: dict[str, str]
    params: dict[str, str]
    curves: Curves
    """A single figure is a curve of one point."""


def queue_night(project: Project, evidence: Evidence) -> None:
    """Unless it had no model, or only found again what the night before it had found."""
    if evidence.outcome == "unchanged" or not evidence.evaluator:
        return
    night, last = _night_of(project, evidence), _last_file(project)
    findings = fingerprint(night.tags, night.params, night.curves)
    if not last.exists() or findings.encode() not in last.read_bytes():
        write_checked(_folder(project, evidence) / NIGHT, night.model_dump_json())
        write_atomically(last, f"{_folder(project, evidence).name} {findings}")


def queue_report(project: Project, evidence: Evidence, files: Iterable[Path]) -> None:
    """Add the report's files to their night, if that has a run."""
    folder, last = _folder(project, evidence), _last_file(project)
    if last.exists() and folder.name.encode() in last.read_bytes():
        (folder / "report").mkdir(parents=True, exist_ok=True)
        for file in files:
            shutil.copy(file, folder / "report")


def queued_nights(project: Project) -> list[Path]:
    return sorted(
        folder for folder in (project.state / "mlflow" / "queue").glob("*") if not folder.suffix
    )


def log_night(tracker: Tracker, folder: Path) -> None:
    """If it is cut off, the next call completes the same run."""
    client, run = tracker.client, tracker.first_run("night", folder.name)
    if queued := read_checked(folder / NIGHT):
        night = QueuedRun.model_validate_json(queued)
        tags = night.tags | {"night": folder.name}
        run = (
            run
            or client.create_run(tracker.experiment, night.started, tags, night.name).info.run_id
        )
        _log_figures(tracker, run, night)
        evaluator_version(tracker, night.tags["evaluator"])
    elif not run:
        say(f"Warning: {folder / NIGHT} is missing or damaged, so that night has no MLflow run.")
    if run:
        logged = {file.path for file in client.list_artifacts(run)}
        for file in (file for file in folder.glob("report/*") if file.name not in logged):
            client.log_artifact(run, str(file))
    discard(folder)


def _log_figures(tracker: Tracker, run: str, night: QueuedRun) -> None:
    from mlflow.entities import Metric, Param

    metrics = [
        Metric(name, value, night.finished, step)
        for name, points in night.curves.items()
        for step, value in points
    ]
    tracker.client.log_batch(run, metrics, [Param(*each) for each in night.params.items()])
    tracker.client.set_terminated(run, end_time=night.finished)


def _night_of(project: Project, evidence: Evidence) -> QueuedRun:
    training, state = project.settings.training, project.state
    tags = {"outcome": evidence.outcome, "reason": evidence.reason[:5000]}
    tags |= {"gate": evidence.gate.verdict, "evaluator": str(evidence.evaluator)}
    models = {"evaluator": state / "evaluators" / tags["evaluator"] / "model"}
    if evidence.generator:
        tags["generator"], models["generator"] = (
            evidence.generator,
            state / "generators" / evidence.generator,
        )
    if evidence.outcome == "released":
        tags["release"] = str(evidence.release)
    params: dict[str, object] = {"seed": training.seed, "window_days": training.window_days}
    params |= {"objective": evidence.goal.objective, "guardrails": [*evidence.goal.guardrails]}
    curves: Curves = {name: [(0, value)] for name, value in _figures(evidence).items()}
    for kind, folder in models.items():
        card, own = read_card(folder), json.loads((folder / "curves.json").read_bytes())
        params |= {f"{kind}.{name}": value for name, value in card["settings"].items()}
        curves |= {f"{kind}/{name}": points for name, points in own.items()}
    return QueuedRun(
        name=tags.get("release") or f"held {evidence.finished:%Y-%m-%d %H:%M}",
        started=_milliseconds(evidence.started or evidence.finished),
        finished=_milliseconds(evidence.finished),
        tags=tags,
        params={name: str(value)[:500] for name, value in params.items()},
        curves=curves,
    )


def _figures(evidence: Evidence) -> dict[str, float]:
    gate = evidence.gate.model_dump(include={"correlation", "lower_bound", "experiments"})
    figures = {f"ab_{name}": value for name, value in gate.items()}
    if found := evidence.assessment:
        figures |= found.measures.model_dump()
        figures |= {f"position_only_{name}": value for name, value in found.position_only}
    if evidence.release_check:
        figures["judged_gain"] = evidence.release_check.over_logged.value
    if evidence.live_gain:
        figures["live_gain"] = evidence.live_gain.per_list.value
    if evidence.live_gain and evidence.live_gain.per_user:
        figures["live_gain_per_user"] = evidence.live_gain.per_user.value
    figures |= _by_outcome(evidence)
    return {name: value for name, value in figures.items() if value is not None}


def _by_outcome(evidence: Evidence) -> dict[str, float | None]:
    figures: dict[str, dict[str, float | None]] = defaultdict(dict)
    for name, vouched in evidence.gate.outcomes.items():
        figures[name] |= {
            "ab_correlation": vouched.correlation,
            "forecast_error": vouched.forecast_error,
        }
    for name, found in evidence.assessment.outcomes.items() if evidence.assessment else ():
        figures[name] |= {
            "observed_per_list": found.observed,
            "predicted_per_list": found.predicted,
        }
    for name, change in evidence.release_check.outcomes.items() if evidence.release_check else ():
        figures[name] |= {"incoming_per_list": change.before, "judged_per_list": change.after}
        figures[name]["judged_gain"] = change.gain.value if change.gain else None
    return {
        f"outcomes/{_metric_name(name)}/{figure}": value
        for name, own in figures.items()
        for figure, value in own.items()
    }


def _metric_name(measure: str) -> str:
    """MLflow takes few characters. A hash keeps two names apart that differ only in others."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", measure)[:100]
    if measure == WORTH:
        return "all.worth"
    return plain if plain == measure else f"{plain}-{fingerprint(measure)[:6]}"


def _folder(project: Project, evidence: Evidence) -> Path:
    return project.state / "mlflow" / "queue" / f"{evidence.finished:%Y%m%dT%H%M%S%f}"


def _last_file(project: Project) -> Path:
    """It names the night that was queued last, and what that found."""
    return project.state / "mlflow" / "last_night"


def _milliseconds(time: datetime) -> int:
    return int(1000 * time.replace(tzinfo=UTC).timestamp())
