"""The resources: a night, which holds the project's lock throughout, and a study's lists."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import dagster as dg
from pydantic import Field

from evalgen.logs.warehouse import Warehouse
from evalgen.project import Project
from evalgen.releases.conclusion import reporting_failure
from evalgen.releases.night import Night
from evalgen.study.lists import StudyLists

PROJECT = "The project folder. Default: EVALGEN_PROJECT, else the current folder."


class NightResource(dg.ConfigurableResource[Night]):
    project: str | None = Field(default=None, description=PROJECT)
    allow_unvalidated: bool = Field(
        default=False, description="Release on offline checks alone if the A/B gate cannot tell."
    )

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Night]:
        project = Project.find(self.project)
        with ExitStack() as stack:
            with reporting_failure(project):
                warehouse = stack.enter_context(Warehouse.open(project))
                night = Night(project, warehouse, self.allow_unvalidated)
            yield night


class StudyResource(dg.ConfigurableResource[StudyLists]):
    project: str | None = Field(default=None, description=PROJECT)

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[StudyLists]:
        with StudyLists.open(Project.find(self.project)) as lists:
            yield lists
