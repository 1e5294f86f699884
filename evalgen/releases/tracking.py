"""MLflow as a mirror: a run for each evaluator, and aliases for the champion and what is live.

Nothing is read back from MLflow to decide anything.
"""

import os
import shutil
import sqlite3
from collections.abc import Iterable
from contextlib import chdir, closing
from datetime import UTC
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Literal

from filelock import FileLock

from evalgen.progress import say
from evalgen.project import Project
from evalgen.releases.record import Record
from evalgen.schema.evidence import Evidence
from evalgen.store import fingerprint, write_atomically

if TYPE_CHECKING:
    from mlflow import MlflowClient

Kind = Literal["evaluator", "release"]


def track(project: Project, evidence: Evidence | None = None, files: Iterable[Path] = ()) -> bool:
    """Log a night, if given, and set the aliases. MLflow's trouble never undoes a release."""
    stamp, wanted = project.state / "mlflow" / "mirrored", _to_mirror(project, evidence)
    if stamp.exists() and stamp.read_text(encoding="utf-8") == wanted:
        return True  # importing MLflow takes seconds
    try:
        stamp.unlink(missing_ok=True)
        tracker = Tracker(project)
        if evidence and evidence.evaluator:
            tracker.log_night(evidence.evaluator, evidence, files)
        tracker.mirror()
        write_atomically(stamp, wanted)
    except Exception as error:  # each of MLflow's stores has errors of its own
        say(f"Warning: MLflow was not updated; the next run will try again. {error}")
        return False
    return True


class Tracker:
    """On the server named by `MLFLOW_TRACKING_URI`, else on the project's own SQLite store."""

    def __init__(self, project: Project) -> None:
        self.project = project
        with Record.editing(project) as self.record:  # a new project's name must last
            name = f"evalgen-{self.record.name}"
        server = os.environ.get("MLFLOW_TRACKING_URI")
        self.artifacts = None if server else project.state / "mlflow" / "artifacts"
        self.uri = server or _own_store(project.state / "mlflow")
        self.client = _connect(self.uri)
        found = self.client.get_experiment_by_name(name)
        location = self.artifacts.as_uri() if self.artifacts else None
        self.experiment: str = (
            found.experiment_id if found else self.client.create_experiment(name, location)
        )

    def log_night(self, evaluator: str, evidence: Evidence, files: Iterable[Path]) -> None:
        """Add the night's figures and `files` to the run of the evaluator that it assessed."""
        from mlflow.entities import Metric, Param, RunTag

        run = self._run_of(evaluator)
        time = int(1000 * evidence.finished.replace(tzinfo=UTC).timestamp())
        training = self.project.settings.training
        params = training.evaluator.model_dump() | {"seed": training.seed}
        tags = {
            "outcome": evidence.outcome,
            "reason": evidence.reason,
            "gate": evidence.gate.verdict,
        }
        self.client.log_batch(
            run,
            [Metric(name, value, time, 0) for name, value in _metrics(evidence).items()],
            [Param(name, str(value)[:500]) for name, value in params.items()],
            [RunTag(name, value[:5000]) for name, value in tags.items()],
        )
        for file in files:
            self.client.log_artifact(run, str(file))
        self._version("evaluator", evaluator, evaluator)

    def mirror(self) -> None:
        """Make the registry say what the record says."""
        champion, live = self.record.champion, self.record.live_release
        promoted = self._version("evaluator", champion.name, champion.name) if champion else None
        self._point("evaluator", "champion", promoted)
        served = self._version("release", live.name, live.champion.name) if live else None
        self._point("release", "live", served)
        if self.artifacts:
            self._prune("evaluator", self.artifacts)
            self._prune("release", self.artifacts)

    def model_name(self, kind: Kind) -> str:
        return f"{self.record.name}-{kind}"

    def _folder(self, kind: Kind, name: str) -> Path:
        folder = self.project.state / f"{kind}s" / name
        return folder / "model" if kind == "evaluator" else folder

    def _run_of(self, evaluator: str) -> str:
        runs = self.client.search_runs([self.experiment], f"tags.evaluator = '{evaluator}'")
        tags = {"evaluator": evaluator}
        run = runs[0] if runs else self.client.create_run(self.experiment, None, tags, evaluator)
        self.client.set_terminated(run.info.run_id)
        return str(run.info.run_id)

    def _version(self, kind: Kind, name: str, evaluator: str) -> str:
        """The registry's version of a folder, uploaded if it is not there yet."""
        model = self.model_name(kind)
        if found := self.client.search_model_versions(f"name = '{model}' AND tags.id = '{name}'"):
            return str(found[0].version)
        if not self.client.search_registered_models(f"name = '{model}'"):
            self.client.create_registered_model(model)
        run = self._run_of(evaluator)
        self.client.log_artifacts(run, str(self._folder(kind, name)), f"{kind}-{name}")
        source = f"{self.client.get_run(run).info.artifact_uri}/{kind}-{name}"
        return str(self.client.create_model_version(model, source, run, {"id": name}).version)

    def _point(self, kind: Kind, alias: str, version: str | None) -> None:
        model = self.model_name(kind)
        if version:
            self.client.set_registered_model_alias(model, alias, version)
        elif self.client.search_registered_models(f"name = '{model}'"):
            self.client.delete_registered_model_alias(model, alias)

    def _prune(self, kind: Kind, artifacts: Path) -> None:
        """Runs and their figures stay for good; the copies of pruned models go."""
        for version in self.client.search_model_versions(f"name = '{self.model_name(kind)}'"):
            if (name := version.tags.get("id")) and not self._folder(kind, name).exists():
                for copy in artifacts.glob(f"*/artifacts/{kind}-{name}"):
                    shutil.rmtree(copy)
                self.client.delete_model_version(version.name, version.version)


def _to_mirror(project: Project, evidence: Evidence | None) -> str:
    """A hash of what MLflow should hold, and where. A night that changes nothing has the same."""
    record, place = Record.read(project), os.environ.get("MLFLOW_TRACKING_URI") or project.root
    held = evidence and evidence.outcome == "held" and evidence.reason
    night = evidence and (evidence.evaluator, _metrics(evidence), held)
    return fingerprint(place, record.champion, record.live, record.releases, night)


def _metrics(evidence: Evidence) -> dict[str, float]:
    gate = evidence.gate.model_dump(include={"correlation", "lower_bound", "experiments"})
    figures = {f"ab_{name}": value for name, value in gate.items()}
    if found := evidence.assessment:
        figures |= found.measures.model_dump()
        figures |= {f"position_only_{name}": value for name, value in found.position_only}
    if evidence.release_check:
        figures["judged_gain"] = evidence.release_check.over_logged.value
    if evidence.live_gain:
        figures["live_gain"] = evidence.live_gain.per_list.value
        figures["live_gain_per_user"] = evidence.live_gain.per_user.value
    return {name: value for name, value in figures.items() if value is not None}


def _connect(uri: str) -> "MlflowClient":
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # MLflow reads these when it is imported
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    from mlflow import MlflowClient

    return MlflowClient(uri, uri)


def _own_store(folder: Path) -> str:
    """The store's address. It is made aside, because a half-made one cannot be opened again."""
    folder.mkdir(exist_ok=True)
    file = folder / "mlflow.db"
    with FileLock(folder / "mlflow.lock"):
        if not file.exists():
            _create_store(file)
        _follow_move(file, (folder / "artifacts").as_uri())
    return _address(file)


def _create_store(file: Path) -> None:
    with TemporaryDirectory() as scratch:
        made = Path(scratch) / file.name
        with chdir(scratch):  # where MLflow puts its default experiment
            _connect(_address(made)).search_registered_models()
        Path(shutil.copy(made, file.with_suffix(".partial"))).replace(file)


def _address(file: Path) -> str:
    return f"sqlite:///{file}"


def _follow_move(file: Path, artifacts: str) -> None:
    """MLflow stores absolute paths, and would go on writing to where the project used to be."""
    columns = [
        ("runs", "artifact_uri"),
        ("model_versions", "source"),
        ("model_versions", "storage_location"),
        ("experiments", "artifact_location"),
    ]
    with closing(sqlite3.connect(file)) as db, db:
        stale = """SELECT artifact_location FROM experiments
            WHERE name LIKE 'evalgen-%' AND artifact_location != ?"""
        for (old,) in db.execute(stale, [artifacts]).fetchall():
            for table, column in columns:
                db.execute(
                    f"UPDATE {table} SET {column} = replace({column}, ?, ?)", [old, artifacts]
                )
