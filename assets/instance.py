"""The project's Dagster instance, and the few calls on it that Dagster does not mark as public."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import dagster as dg
from filelock import FileLock

from evalgen.errors import EvalgenError, cause_of
from evalgen.project import Project
from evalgen.releases.databases import (
    is_corrupt_database,
    is_lost_database,
    replace_database,
    set_database_aside,
)
from evalgen.store import code_version, write_atomically

# A limit would count killed runs as running for a while; the project's lock keeps runs apart.
SETTINGS = """\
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
INTERRUPTIONS = ("DagsterExecutionInterruptedError", "KeyboardInterrupt")
DATABASES = ("history/runs.db", "history/runs/index.db", "schedules/schedules.db")
CHECKED_RUNS = 20
"""Each run has a database of its own. Those of older runs are read only for their own page."""


@contextmanager
def home(project: Project) -> Iterator[Path]:
    """Dagster's storage, with what was missing or damaged made anew.

    Dagster puts the path into URLs unquoted, so it gets a link if `%` or `?` would lead it astray.
    """
    folder = project.state / "dagster"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        _mend(folder)
    if {"%", "?"}.isdisjoint(str(folder)):
        yield folder
        return
    with TemporaryDirectory() as scratch:
        (link := Path(scratch, folder.name)).symlink_to(folder.absolute())
        yield link


@contextmanager
def opened(project: Project) -> Iterator[dg.DagsterInstance]:
    with home(project) as folder:
        try:
            instance = dg.DagsterInstance.local_temp(str(folder), UNCAPTURED)
        except Exception as error:  # each kind of storage has errors of its own
            raise EvalgenError(
                f"Dagster's storage could not be opened: {cause_of(error)}. Check the "
                f"free disk space, {project.state / 'dagster' / 'dagster.yaml'} and the database "
                "that it names. If you delete that file, a new one is written."
            ) from error
        with instance:
            yield instance


def tag_run(instance: dg.DagsterInstance, run_id: str, outcome: str) -> None:
    instance.add_run_tags(run_id, {"outcome": outcome})


def fail_run(instance: dg.DagsterInstance, run_id: str, reason: str) -> None:
    """Dagster's own monitoring cannot tell that a local run's process is gone."""
    if (run := instance.get_run_by_id(run_id)) and not run.is_finished:
        instance.report_run_failed(run, reason)


def version_tags(version: str, inputs: dict[str, str]) -> dict[str, str]:
    """For a materialisation outside a run, so that Dagster can tell whether it is stale."""
    made_from = {f"dagster/input_data_version/{asset}": each for asset, each in inputs.items()}
    return {"dagster/data_version": version, "dagster/code_version": code_version()} | made_from


def was_interrupted(instance: dg.DagsterInstance, run_id: str) -> bool:
    kinds = {dg.DagsterEventType.STEP_FAILURE}
    failures = (entry.get_dagster_event() for entry in instance.all_logs(run_id, kinds))
    errors = (failure.step_failure_data.error for failure in failures)
    return any(error and error.cls_name in INTERRUPTIONS for error in errors)


def _mend(folder: Path) -> None:
    settings = folder / "dagster.yaml"
    if not (settings.exists() and settings.stat().st_size):
        write_atomically(settings, SETTINGS)
    if lost := [name for name in DATABASES if is_lost_database(folder / name)]:
        with TemporaryDirectory() as scratch:  # A half-made database cannot be opened again.
            _create(Path(scratch))
            for name in lost:
                replace_database(folder / name, Path(scratch, name))
    runs = sorted(folder.glob("history/runs/*-*.db"), key=lambda file: file.stat().st_mtime)
    for file in filter(is_corrupt_database, runs[-CHECKED_RUNS:]):
        set_database_aside(file)


def _create(folder: Path) -> None:
    (folder / "dagster.yaml").write_text(SETTINGS, encoding="utf-8")
    with dg.DagsterInstance.local_temp(str(folder)) as instance:
        instance.get_run_records()  # Each makes its tables when asked.
        instance.get_asset_keys()
        instance.all_instigator_state()
