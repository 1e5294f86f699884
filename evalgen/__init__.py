"""Whole-list re-ranking: an evaluator of lists, a generator of lists, and a gate between them."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evalgen.ranking.deployment import Deployment


def load(project: Path | str | None = None) -> Deployment:
    """A project's live release and default rules, whose `rank` and `score` answer as HTTP does.

    The project is the folder given, else `EVALGEN_PROJECT`, else the current folder.
    """
    from evalgen.features.facts import FACTS
    from evalgen.project import Project
    from evalgen.ranking.deployment import Deployment
    from evalgen.releases.deploying import spec_of

    found = Project.find(project)
    spec = spec_of(found)
    return Deployment(spec.fixed_at(spec.live), found.releases, facts=found.state / FACTS)
