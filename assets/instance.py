"""The project's Dagster instance, and the few calls on it that Dagster does not mark as public."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg

from evalgen.errors import EvalgenError
from evalgen.project import Project
from evalgen.store import code_version, written_aside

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


def home(project: Project) -> Path:
    """Dagster's storage. It is made aside, because a half-made one cannot be opened again."""
    folder = project.state / "dagster"
    if not folder.exists():
        with project.locked():
            if not folder.exists():
                with written_aside(folder) as aside:
                    _create(aside)
    return folder


@contextmanager
def opened(project: Project) -> Iterator[dg.DagsterInstance]:
    folder = home(project)
    try:
        instance = dg.DagsterInstance.local_temp(str(folder), UNCAPTURED)
    except Exception as error:  # each kind of storage has errors of its own
        raise EvalgenError(
            f"Dagster's storage could not be opened: {' '.join(str(error).split())}. Check the "
            f"free disk space, {folder / 'dagster.yaml'} and the database that it names."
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


def _create(folder: Path) -> None:
    folder.mkdir()
    (folder / "dagster.yaml").write_text(SETTINGS, encoding="utf-8")
    with dg.DagsterInstance.local_temp(
        str(folder)
    ) as instance:  # Each makes its tables when asked.
        instance.get_run_records()
        instance.get_asset_keys()
        instance.all_instigator_state()
