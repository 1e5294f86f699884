"""The project's experiment, on a server or in its own SQLite store."""

import os
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from filelock import FileLock

from evalgen.project import Project
from evalgen.releases.record import Record
from evalgen.releases.tracking.moving import follow_move
from evalgen.store import written_aside

if TYPE_CHECKING:
    from mlflow import MlflowClient


class Tracker:
    """On the server named by `MLFLOW_TRACKING_URI`, else on the project's own store."""

    def __init__(self, project: Project) -> None:
        self.project, folder = project, project.state / "mlflow"
        with Record.editing(project) as self.record:  # a new project's name must last
            name = f"evalgen-{self.record.name}"
        server = os.environ.get("MLFLOW_TRACKING_URI")
        self.artifacts = None if server else folder / "artifacts"
        folder.mkdir(exist_ok=True)
        with FileLock(folder / "mlflow.lock"):
            self.uri = server or _own_store(folder / "mlflow.db")
            self.client = _connect(self.uri)
            if self.artifacts:
                follow_move(self.client, name, self.artifacts)
            self.experiment = self._experiment(name)

    def first_run(self, tag: str, value: str) -> str | None:
        runs = self.client.search_runs(
            [self.experiment], f"tags.{tag} = '{value}'", order_by=["start_time"]
        )
        return str(runs[0].info.run_id) if runs else None

    def _experiment(self, name: str) -> str:
        found = self.client.get_experiment_by_name(name)
        if found is None:
            location = self.artifacts.as_uri() if self.artifacts else None
            return self.client.create_experiment(name, location)
        if found.lifecycle_stage == "deleted":  # Its name cannot be given to another.
            self.client.restore_experiment(found.experiment_id)
        return str(found.experiment_id)


def _connect(uri: str) -> "MlflowClient":
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # MLflow reads these when it is imported
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    from mlflow import MlflowClient

    return MlflowClient(uri, uri)


def _own_store(file: Path) -> str:
    """The store's address. It is made aside, because a half-made one cannot be opened again."""
    if not file.exists():
        with TemporaryDirectory() as scratch, written_aside(file) as aside:
            made = Path(scratch) / file.name
            with chdir(scratch):  # where MLflow puts its default experiment
                _connect(_address(made)).search_registered_models()
            shutil.copy(made, aside)
    return _address(file)


def _address(file: Path) -> str:
    return f"sqlite:///{file}"
