"""Telling Dagster what happened outside its runs, so that it says what `status` says."""

from datetime import UTC, datetime, timedelta

import dagster as dg

from assets.instance import fail_run, opened, version_tags
from assets.releases import live_figures
from evalgen.errors import EvalgenError
from evalgen.progress import say
from evalgen.project import SETTINGS_FILE, Project
from evalgen.releases.record import Failure, Record, now
from evalgen.releases.runs import KILLED, markers, note_failure
from evalgen.releases.tracking import track
from evalgen.settings import Settings

LIVE, BENTO = dg.AssetKey("live_release"), dg.AssetKey("bento")
LONGEST_START = timedelta(minutes=5)


def mirror_everywhere(project: Project) -> None:
    """In Dagster and MLflow, after a command has changed the record. Neither can undo that."""
    try:
        if (project.state / "dagster").exists():
            with opened(project) as instance:
                fail_killed_runs(project, instance)
                show_live_release(project, instance)
    except Exception as error:  # each kind of storage has errors of its own
        say(f"Warning: Dagster was not updated; `evalgen ui` will try again. {error}")
    track(project)


def fail_killed_runs(project: Project, instance: dg.DagsterInstance) -> None:
    for marker in (marker for marker in markers(project) if not marker.alive):
        fail_run(instance, marker.run_id, KILLED)
        if marker.failure:
            note_failure(project, marker.failure)
        marker.file.unlink(missing_ok=True)
    long_ago = datetime.now(UTC) - LONGEST_START  # These had no time to leave a marker.
    unstarted = dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTING], updated_before=long_ago)
    for stuck in instance.get_run_records(unstarted):
        fail_run(instance, stuck.dagster_run.run_id, KILLED)


def note_failed_night(project: Project, instance: dg.DagsterInstance, job: str) -> None:
    """The job's last run may have failed before any step, as when the settings do not load."""
    record = Record.read(project)
    known = [record.failure and record.failure.time, record.last_run and record.last_run.finished]
    for last in instance.get_run_records(dg.RunsFilter(job_name=job), limit=1):
        run, created = last.dagster_run, last.create_timestamp.replace(tzinfo=None)
        is_new = all(time < created for time in known if isinstance(time, datetime))
        if run.status == dg.DagsterRunStatus.FAILURE and not run.asset_selection and is_new:
            note_failure(project, Failure(time=now(), reason=_cause(project, run.run_id)))


def _cause(project: Project, run_id: str) -> str:
    try:
        Settings.read(project.root / SETTINGS_FILE)
    except EvalgenError as error:
        return str(error)
    return f"See run {run_id[:8]} in Dagster."


def show_live_release(project: Project, instance: dg.DagsterInstance) -> None:
    """Materialise `live_release` without a run, if the record says something else."""
    record, shown = Record.read(project), _figures(instance, LIVE)
    figures = live_figures(record)
    if not (shown or record.releases or record.paused) or figures.items() <= shown.items():
        return
    reason = "Releases are paused since a rollback." if record.paused else "Releases are allowed."
    tags = version_tags(figures["id"], {"bento": figures["bento"] or "none"})
    instance.report_runless_asset_event(
        dg.AssetMaterialization(LIVE, reason, figures | {"reason": reason}, tags=tags)
    )
    packed = _figures(instance, BENTO).get("release")
    if any(release.rolled_back for release in record.releases if release.name == packed):
        note = {"rolled_back": packed, "live_bento": figures["bento"]}
        instance.report_runless_asset_event(dg.AssetObservation(BENTO, metadata=note))


def _figures(instance: dg.DagsterInstance, asset: dg.AssetKey) -> dict[str, object]:
    event = instance.get_latest_materialization_event(asset)
    metadata = event.asset_materialization.metadata if event and event.asset_materialization else {}
    return {name: value.value for name, value in metadata.items()}
