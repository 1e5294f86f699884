"""What each asset of the study hands to the next."""

from pathlib import Path

from evalgen.datasets.shards import Dataset
from evalgen.evaluation.history import History
from evalgen.project import Project
from evalgen.releases.artifacts import Challenger, ListDatasets
from evalgen.releases.lineage import Artifact, Folder
from evalgen.schema.evidence import Measures
from evalgen.study.results import EvaluatorResult, GeneratorResult, Logged, Patterns, Positions


class StudyLists(Artifact):
    """A study's own copy of the night's lists, so that nights go on while it trains."""

    asset = "study_lists"
    folder: Folder
    patterns: Patterns | None

    @classmethod
    def conditions(cls, project: Project) -> object:
        return ListDatasets.conditions(project), project.settings.study

    @property
    def dataset(self) -> Dataset:
        return Dataset(self.folder / "dataset")

    @property
    def history(self) -> History:
        return History(self.folder / "history")

    @property
    def models(self) -> Path:
        """Where the study keeps its models. They vanish with the lists that they learnt from."""
        return self.folder.parent.with_name("models")


class EvaluatorComparison(Artifact):
    asset = "evaluator_comparison"
    results: dict[str, EvaluatorResult]
    trained: dict[str, Folder]
    position_only: Measures
    positions: Positions

    @classmethod
    def conditions(cls, project: Project) -> object:
        return Challenger.conditions(project)


class GeneratorComparison(Artifact):
    asset = "generator_comparison"
    results: list[GeneratorResult]
    requests: int
    logged: Logged
