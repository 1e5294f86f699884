"""The project's experiment, on a server or in its own SQLite store."""

import os
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from filelock import FileLock

from evalgen.progress import say
from evalgen.project import Project
from evalgen.releases.databases import is_lost_database, replace_database
from evalgen.releases.record import Record
from evalgen.releases.tracking.moving import follow_move
from evalgen.store import written_aside

if TYPE_CHECKING:
    from mlflow import MlflowClient

DATABASE = "mlflow.db"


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
            self.client = _connect(server) if server else _own_store(folder / DATABASE)
            self.uri = server or _address(folder / DATABASE)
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


def _connect(uri: str) -> MlflowClient:
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # MLflow reads these when it is imported
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    # A connection that was kept open would go on using a database that has been replaced.
    os.environ.setdefault("MLFLOW_SQLALCHEMYSTORE_POOLCLASS", "NullPool")
    from mlflow import MlflowClient

    return MlflowClient(uri, uri)


def _own_store(file: Path) -> MlflowClient:
    """One of an older MLflow is migrated, and one that cannot be used gives way to a new one."""
    if is_lost_database(file):
        _renew(file)
    try:
        return _connect(_address(file))
    except Exception as error:
        if "out-of-date database schema" not in str(error):
            raise
    try:
        _migrate(file)
    except subprocess.CalledProcessError:
        _renew(file)
    return _connect(_address(file))


def _renew(file: Path) -> None:
    """It is made aside, because a half-made one cannot be opened again."""
    with TemporaryDirectory() as scratch:
        made = Path(scratch) / file.name
        with chdir(scratch):  # where MLflow puts its default experiment
            _connect(_address(made)).search_registered_models()
        replace_database(file, made)


def _migrate(file: Path) -> None:
    say(f"Migrating {file} to this version of MLflow.")
    with written_aside(file) as aside:
        shutil.copy(file, aside)
        upgrade = [sys.executable, "-P", "-m", "mlflow", "db", "upgrade", _address(aside)]
        subprocess.run(upgrade, check=True, capture_output=True)


def _address(file: Path) -> str:
    """SQLAlchemy quotes it, as `%` and `?` in a folder's name would lead somewhere else."""
    from sqlalchemy import URL

    return str(URL.create("sqlite", database=str(file)))
