"""Running a job in this process, on the Dagster instance that `evalgen ui` shows."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dagster as dg
import duckdb
from sqlalchemy.exc import OperationalError

from evalgen.errors import EvalgenError
from evalgen.project import Project
from evalgen.releases.conclusion import reporting_failure
from orchestration.definitions import defs

# A limit would count killed runs as running for ever; the project's lock keeps runs apart.
INSTANCE = """\
telemetry: {enabled: false}
nux: {enabled: false}
concurrency: {runs: {max_concurrent_runs: -1}}
"""
UNCAPTURED = {
    "compute_logs": {
        "module": "dagster._core.storage.noop_compute_log_manager",
        "class": "NoOpComputeLogManager",
    }
}
"""Otherwise Dagster takes the terminal's output through a file, and no progress bar shows."""


def execute(project: Project, job: str, *, allow_unvalidated: bool = False) -> None:
    folder = {"project": str(project.root)}
    night = folder | {"allow_unvalidated": allow_unvalidated}
    config = {
        "resources": {"night": {"config": night}, "lists": {"config": folder}},
        "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
    }
    try:
        with ExitStack() as stack:
            if job == "nightly":  # a study neither delays a night nor counts as a failed one
                stack.enter_context(project.locked())
                stack.enter_context(reporting_failure(project))
            instance = stack.enter_context(_instance(project))
            defs.resolve_job_def(job).execute_in_process(config, instance)
    except Exception as error:
        if not _is_storage_error(error):
            raise
        raise EvalgenError(
            f"The run failed: {str(error).splitlines()[0]}. Check free disk space and memory, "
            "then run again. The live release is unharmed."
        ) from error


def _is_storage_error(error: Exception) -> bool:
    """Polars and safetensors tell of a failed write only in their message."""
    databases = (duckdb.OperationalError, sqlite3.OperationalError, OperationalError)
    return isinstance(error, (OSError, *databases)) or "(os error " in str(error)


@contextmanager
def _instance(project: Project) -> Iterator[dg.DagsterInstance]:
    try:
        with _open(home(project)) as instance:
            yield instance
    except dg.DagsterUserCodeExecutionError as error:
        raise error.user_exception from None


def _open(folder: Path) -> dg.DagsterInstance:
    try:
        return dg.DagsterInstance.local_temp(str(folder), UNCAPTURED)
    except Exception as error:  # each kind of storage has errors of its own
        if _is_storage_error(error):
            raise
        raise EvalgenError(
            f"Dagster's storage could not be opened: {error}. Check {folder / 'dagster.yaml'} "
            "and the database that it names."
        ) from error


def home(project: Project) -> Path:
    """Dagster's storage. It is made aside, because a half-made one cannot be opened again."""
    folder = project.state / "dagster"
    if not folder.exists():
        with project.locked():
            aside = folder.with_suffix(".partial")
            shutil.rmtree(aside, ignore_errors=True)
            aside.mkdir()
            (aside / "dagster.yaml").write_text(INSTANCE, encoding="utf-8")
            with dg.DagsterInstance.from_config(str(aside)) as instance:
                instance.get_runs()
                instance.all_asset_keys()
                instance.all_instigator_state()
            if not folder.exists():
                aside.rename(folder)
    return folder
