"""The resources: a run of the night or of the study, and the store that assets pass through."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg
from filelock import FileLock, Timeout
from pydantic import Field

from assets.instance import was_interrupted
from evalgen.errors import EvalgenError
from evalgen.project import Project
from evalgen.releases import lineage
from evalgen.releases.record import Failure, now
from evalgen.releases.runs import STOPPED, Run, marked, note_failure
from evalgen.releases.tracking import track
from orchestration.mirror import fail_killed_runs

PROJECT = "The project folder. Default: EVALGEN_PROJECT, else the current folder."


class NightResource(dg.ConfigurableResource[Run]):
    """It holds the project's lock throughout, and brings MLflow up to date at the end."""

    project: str | None = Field(default=None, description=PROJECT)
    allow_unvalidated: bool = Field(
        default=False, description="Release on offline checks alone if the A/B gate cannot tell."
    )

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Run]:
        assert context.instance and context.run
        project, instance, run_id = Project.find(self.project), context.instance, context.run.run_id
        with marked(project, run_id, "night"), project.locked():
            fail_killed_runs(project, instance)
            try:
                yield Run(project, self.allow_unvalidated)
            finally:
                if was_interrupted(instance, run_id):
                    note_failure(project, Failure(time=now(), reason=STOPPED))
                else:
                    track(project)


class StudyResource(dg.ConfigurableResource[Run]):
    project: str | None = Field(default=None, description=PROJECT)

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Run]:
        assert context.run
        project = Project.find(self.project)
        with marked(project, context.run.run_id, "study"):
            try:
                only_study = FileLock(project.state / "study.lock").acquire(blocking=False)
            except Timeout:
                raise EvalgenError("A study of this project is running. Wait for it.") from None
            with only_study:
                yield Run(project)


class ArtifactStore(dg.IOManager):
    """It keeps each asset's latest artifact in the project, where it outlives Dagster's own."""

    def __init__(self, project: Project) -> None:
        self.project = project

    def handle_output(self, context: dg.OutputContext, obj: lineage.Artifact) -> None:
        lineage.save(self.project, obj)

    def load_input(self, context: dg.InputContext) -> lineage.Artifact | lineage.Hold:
        asset = context.asset_key.to_user_string()
        try:
            found = lineage.with_upstream(self.project, [asset])
        except lineage.OutOfDate as error:
            raise dg.Failure(str(error), allow_retries=False) from None
        return found if isinstance(found, lineage.Hold) else found[asset]


def store_of(run: str) -> dg.IOManagerDefinition:
    """For the project of the resource named `run`."""
    return dg.IOManagerDefinition(
        lambda context: ArtifactStore(getattr(context.resources, run).project),
        required_resource_keys={run},
    )
