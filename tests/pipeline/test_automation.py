"""The schedule, the sensors, and runs that end badly."""

import os
import signal
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from assets.instance import opened
from evalgen.errors import EvalgenError
from evalgen.releases.rollback import roll_back
from harness import crashes
from harness.projects import add_day
from orchestration.definitions import new_logs, nightly_schedule, project_status
from orchestration.jobs import definitions
from tests.pipeline.helpers import configure, evalgen, materialise, status


@pytest.fixture
def project(released, monkeypatch):
    monkeypatch.setenv("EVALGEN_PROJECT", str(released.root))
    return released


def tick(sensor, project):
    with opened(project) as instance:
        return sensor.evaluate_tick(dg.build_sensor_context(instance=instance)).run_requests


def last_run(project):
    with opened(project) as instance:
        return instance.get_run_records(limit=1)[0].dagster_run


def test_the_schedule_is_on_at_the_projects_hour_and_a_missed_night_is_not_made_up(project):
    configure(project, nightly={"hour": 5, "timezone": "Asia/Tokyo"})
    schedule = nightly_schedule()
    assert (schedule.cron_schedule, schedule.execution_timezone) == ("0 5 * * *", "Asia/Tokyo")
    assert schedule.default_status == dg.DefaultScheduleStatus.RUNNING
    for late, runs in [(timedelta(minutes=1), 1), (timedelta(hours=9), 0)]:
        context = dg.build_schedule_context(scheduled_execution_time=datetime.now(UTC) - late)
        assert len(schedule.evaluate_tick(context).run_requests) == runs


def test_a_mistyped_setting_stops_the_load(project):
    configure(project, nightly={"hour": 5}, training={"sead": 1})
    with pytest.raises(EvalgenError, match=r"training\.sead"):
        nightly_schedule()


def test_the_sensor_asks_for_an_ingest_when_a_file_is_new_or_a_command_changed_the_warehouse(
    project,
):
    (served := project.logs / "served/now.jsonl").parent.mkdir()
    for change in (served.touch, lambda: add_day(project), lambda: evalgen(project, "erase", "u1")):
        change()
        assert len(tick(new_logs, project)) == 1
        materialise(project, "warehouse")
        assert tick(new_logs, project) == []
    served.write_text("\n")
    assert tick(new_logs, project) == []


def failed_run(project, job, tags=None):
    """One that fails before its first step."""
    config = {"resources": {"night": {"config": {"project": str(project.root / "elsewhere")}}}}
    with opened(project) as instance:
        definitions.resolve_job_def(job).execute_in_process(
            config, instance, raise_on_error=False, tags=tags
        )


def test_an_ingest_that_fails_is_tried_again_but_not_for_ever(project):
    add_day(project)
    for _ in range(3):
        [request] = tick(new_logs, project)
        failed_run(project, "ingest", request.tags)
    assert tick(new_logs, project) == []


def test_a_night_that_fails_before_its_first_step_reaches_status(project):
    configure(project, nightly={"huor": 5})
    failed_run(project, "nightly")
    tick(project_status, project)
    failure = status(project)["failure"]
    tick(project_status, project)
    assert "nightly.huor" in failure["reason"] and status(project)["failure"] == failure


def test_the_sensor_shows_a_change_to_the_record_once(project):
    live = dg.AssetKey("live_release")
    tick(project_status, project)
    roll_back(project, "incoming")
    for _ in range(2):
        tick(project_status, project)
    with opened(project) as instance:
        events = instance.fetch_materializations(live, 9).records
    ids = [event.asset_materialization.metadata["id"].value for event in events]
    assert ids == ["incoming", status(project)["releases"][0]["release"]]


@pytest.mark.parametrize(
    ("stop", "word"),
    [(signal.SIGKILL, "killed"), (signal.SIGTERM, "stopped")],
)
def test_a_run_that_is_cut_off_has_failed_in_status_and_in_dagster(project, webhook, stop, word):
    add_day(configure(project, nightly={"webhook": webhook.address}))
    run = crashes.Command(project, *crashes.RUN)
    assert any("Training the evaluator" in line for line in run.output)
    assert tick(new_logs, project) == tick(project_status, project) == []
    assert (status(project)["failure"], last_run(project).is_finished) == (None, False)
    os.kill(run.process.pid, stop)
    run.wait()
    assert word in status(project)["failure"]["reason"]
    for _ in range(2):
        tick(project_status, project)
    assert last_run(project).is_failure_or_canceled
    assert word in status(project)["failure"]["reason"]
    assert [message["outcome"] for message in webhook.messages] == ["failed"]
