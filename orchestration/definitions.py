"""What Dagster loads: the assets and jobs, and the schedule and sensors that start them."""

from datetime import UTC, datetime, timedelta

import dagster as dg

from evalgen.errors import EvalgenError
from evalgen.project import Project
from evalgen.releases.artifacts import IngestedLogs
from evalgen.releases.data_steps import sources_of
from evalgen.releases.lineage import latest
from evalgen.releases.runs import markers
from evalgen.settings.nightly import NightlySettings
from evalgen.store import fingerprint
from orchestration import jobs
from orchestration.mirror import fail_killed_runs, note_failed_night, show_live_release

LATEST_START = timedelta(minutes=30)
MOST_TRIES = 3
NO_PROJECT = dg.SkipReason("There is no project here. Set EVALGEN_PROJECT.")
ON = dg.DefaultSensorStatus.RUNNING


def nightly_schedule() -> dg.ScheduleDefinition:
    """Settings that cannot be read stop the load, or the night would move to the default hour."""
    project = _project()
    settings = project.settings.nightly if project else NightlySettings()

    def on_time(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if datetime.now(UTC) - context.scheduled_execution_time > LATEST_START:
            return dg.SkipReason("Dagster was not running then. The next night starts at its hour.")
        return dg.RunRequest()

    return dg.ScheduleDefinition(
        job=jobs.nightly,
        cron_schedule=f"0 {settings.hour} * * *",
        execution_timezone=settings.timezone,
        execution_fn=on_time,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )


@dg.sensor(job=jobs.ingest, minimum_interval_seconds=60, default_status=ON)
def new_logs(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
    """Reads new and changed log files into `warehouse`, so that what follows it shows as stale."""
    if not (project := _project()):
        return NO_PROJECT
    if _is_busy(project):
        return dg.SkipReason("A night is under way.")
    logs, sources = latest(project, IngestedLogs.asset), sources_of(project)
    if isinstance(logs, IngestedLogs) and logs.sources == sources:
        return dg.SkipReason("No log file is new.")
    tags = {"sources": fingerprint(sources, logs)}
    tries = [
        each.dagster_run for each in context.instance.get_run_records(dg.RunsFilter(tags=tags))
    ]
    if not all(run.is_finished for run in tries):
        return dg.SkipReason("These files are being read.")
    if len(tries) >= MOST_TRIES:
        return dg.SkipReason(f"Reading these files has failed {len(tries)} times. See those runs.")
    return dg.RunRequest(tags=tags)


@dg.sensor(minimum_interval_seconds=15, default_status=ON)
def project_status(context: dg.SensorEvaluationContext) -> dg.SkipReason:
    """Keeps Dagster and `evalgen status` agreed on what is live, and on which runs have failed."""
    if not (project := _project()):
        return NO_PROJECT
    fail_killed_runs(project, context.instance)
    if not _is_busy(project):  # A night tells both of its own end.
        show_live_release(project, context.instance)
        for job in (jobs.nightly, jobs.release_unvalidated):
            note_failed_night(project, context.instance, job.name)
    return dg.SkipReason("Dagster agrees with `evalgen status`.")


def _project() -> Project | None:
    try:
        return Project.find()
    except EvalgenError:  # The graph can still be browsed.
        return None


def _is_busy(project: Project) -> bool:
    return any(marker.alive and marker.job == "night" for marker in markers(project))


defs = dg.Definitions.merge(
    jobs.definitions,
    dg.Definitions(schedules=[nightly_schedule()], sensors=[new_logs, project_status]),
)
