"""The assets with their resources, and the jobs that a person, a schedule or a sensor starts."""

import dagster as dg
from pydantic import Field

import assets
from evalgen.project import Project
from evalgen.releases.rollback import resume, roll_back
from evalgen.releases.tracking import track
from orchestration.mirror import show_live_release
from orchestration.resources import PROJECT, NightResource, StudyResource, store_of

NIGHT = dg.AssetSelection.groups("nightly")

nightly = dg.define_asset_job(
    "nightly",
    NIGHT,
    description="From logs to a live release. A night that is held succeeds too, with the tag "
    "`outcome: held`. The check `not_held` of `live_release` then gives the reason and the way on.",
)
release_unvalidated = dg.define_asset_job(
    "release_unvalidated",
    NIGHT,
    config={"resources": {"night": {"config": {"allow_unvalidated": True}}}},
    description="A night that may release on offline checks alone, if there is too little A/B "
    "history to tell. It reuses what a held night trained.",
)
ingest = dg.define_asset_job("ingest", ["warehouse"], description="Read the new log files.")
study = dg.define_asset_job(
    "study", dg.AssetSelection.groups("study"), description="Train and compare every model."
)


class ProjectConfig(dg.Config):
    project: str | None = Field(default=None, description=PROJECT)


class RollbackConfig(ProjectConfig):
    release: str | None = Field(
        default=None, description="A release, or `incoming`. Default: the previous release."
    )


@dg.op
def go_back(context: dg.OpExecutionContext, config: RollbackConfig) -> None:
    roll_back(project := Project.find(config.project), config.release)
    show_live_release(project, context.instance)
    track(project)


@dg.op
def end_pause(context: dg.OpExecutionContext, config: ProjectConfig) -> None:
    resume(project := Project.find(config.project))
    show_live_release(project, context.instance)


@dg.job(name="rollback")
def rollback_job() -> None:
    """Return to an earlier release at once. Nothing new is released until `resume` is run."""
    go_back()


@dg.job(name="resume")
def resume_job() -> None:
    """Allow releases again, from the next night on, and count the live gain afresh."""
    end_pause()


definitions = dg.Definitions(
    assets=dg.load_assets_from_package_module(assets),
    asset_checks=dg.load_asset_checks_from_package_module(assets),
    jobs=[nightly, release_unvalidated, ingest, study, rollback_job, resume_job],
    resources={
        "night": NightResource(),
        "night_store": store_of("night"),
        "study": StudyResource(),
        "study_store": store_of("study"),
    },
    executor=dg.in_process_executor,
)
