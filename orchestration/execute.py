"""Running a job in this process, on the Dagster instance that `evalgen ui` shows."""

import sqlite3
from contextlib import ExitStack

import dagster as dg
import duckdb
from sqlalchemy.exc import OperationalError

from assets.instance import opened
from evalgen.errors import EvalgenError
from evalgen.project import Project
from evalgen.releases.runs import STOPPED, reporting_failure
from orchestration.jobs import definitions


def execute(project: Project, job: str, *, allow_unvalidated: bool = False) -> None:
    try:
        with ExitStack() as stack:
            if job == "nightly":  # a study neither delays a night nor counts as a failed one
                stack.enter_context(project.locked())
                stack.enter_context(reporting_failure(project))
            _execute(project, job, allow_unvalidated)
    except dg.DagsterExecutionInterruptedError:
        raise EvalgenError(STOPPED) from None
    except Exception as error:
        if not _is_storage_error(error):
            raise
        raise EvalgenError(
            f"The run failed: {str(error).splitlines()[0]}. Check free disk space and memory, "
            "then run again. The live release is unharmed."
        ) from error


def _execute(project: Project, job: str, allow_unvalidated: bool) -> None:
    folder = {"project": str(project.root)}
    night = folder | {"allow_unvalidated": allow_unvalidated}
    config = {
        "resources": {"night": {"config": night}, "study": {"config": folder}},
        "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
    }
    try:
        with opened(project) as instance:
            definitions.resolve_job_def(job).execute_in_process(config, instance)
    except dg.DagsterUserCodeExecutionError as error:
        raise error.user_exception from None
    except dg.Failure as failure:  # Something that a step had read was changed during the run.
        raise EvalgenError(failure.description) from None


def _is_storage_error(error: Exception) -> bool:
    """Polars and safetensors tell of a failed write only in their message."""
    databases = (duckdb.OperationalError, sqlite3.OperationalError, OperationalError)
    return isinstance(error, (OSError, *databases)) or "(os error " in str(error)
