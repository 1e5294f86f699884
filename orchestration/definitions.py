"""What Dagster loads: the assets, their jobs and the nightly schedule."""

import dagster as dg

import assets
from evalgen.errors import EvalgenError
from evalgen.project import Project
from evalgen.settings.nightly import NightlySettings
from orchestration.resources import NightResource, StudyResource

nightly = dg.define_asset_job(
    "nightly",
    dg.AssetSelection.groups("nightly"),
    description="From logs to a live release. A night that is held succeeds too: the asset "
    "`live_release` gives the outcome and its reason, and `nightly_report` has the plots.",
)
study = dg.define_asset_job(
    "study", dg.AssetSelection.groups("study"), description="Train and compare every model."
)


def nightly_schedule() -> dg.ScheduleDefinition:
    try:
        settings = Project.find().settings.nightly
    except EvalgenError:  # the graph can still be browsed, and a run says what is wrong
        settings = NightlySettings()
    return dg.ScheduleDefinition(
        job=nightly,
        cron_schedule=f"0 {settings.hour} * * *",
        execution_timezone=settings.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )


defs = dg.Definitions(
    assets=dg.load_assets_from_package_module(assets),
    asset_checks=dg.load_asset_checks_from_package_module(assets),
    jobs=[nightly, study],
    schedules=[nightly_schedule()],
    resources={"night": NightResource(), "lists": StudyResource()},
    executor=dg.in_process_executor,
)
