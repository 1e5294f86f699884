"""What each asset of the nightly graph hands to the next."""

from datetime import datetime

from evalgen.datasets.health import judged_by
from evalgen.datasets.shards import Dataset
from evalgen.evaluation.history import History
from evalgen.logs.storage.index import Index
from evalgen.logs.warehouse import Totals
from evalgen.project import Project
from evalgen.releases.evaluators import StoredEvaluator
from evalgen.releases.lineage import WAREHOUSE, Artifact, Folder
from evalgen.releases.record import Champion, Record, Release
from evalgen.schema.evidence import Assessment, Check, Health, LiveGain, ReleaseCheck
from evalgen.schema.outcomes import TradeOff


class IngestedLogs(Artifact):
    asset = WAREHOUSE
    read_at: datetime
    sources: tuple[str, str]
    """What `sources_of` gave then."""
    totals: Totals
    refused: dict[str, str]
    """The reason, by file."""
    uses_feedback: bool

    @property
    def files_read(self) -> Check:
        refusals = " ".join(f"Refused {file}: {why}" for file, why in self.refused.items())
        return Check(
            name="files_read", passed=not refusals, detail=refusals or "No file is refused."
        )


class DataHealth(Artifact):
    asset = "data_health"
    health: Health

    @classmethod
    def conditions(cls, project: Project) -> object:
        index = Index.read(project.state / "warehouse") or Index()
        taken_out = [index.tables.get(name) for name in ("withdrawn", "erased_users")]
        return taken_out, project.settings.logs.model_dump(exclude={"paths"}), judged_by(project)


class ABHistory(Artifact):
    asset = "ab_results"
    folder: Folder
    live_gain: LiveGain | None

    @classmethod
    def conditions(cls, project: Project) -> object:
        settings = project.settings
        gate = settings.gate.model_dump(exclude={"allow_unvalidated"})
        return gate, settings.goal, settings.serving.planned_splits, Record.read(project).resumed

    @property
    def history(self) -> History:
        return History(self.folder)


class ListDatasets(Artifact):
    asset = "list_datasets"
    folder: Folder

    @classmethod
    def conditions(cls, project: Project) -> object:
        return project.settings.features, project.settings.training.evaluator.members

    @property
    def dataset(self) -> Dataset:
        return Dataset(self.folder)


class Challenger(Artifact):
    asset = "evaluator"
    folder: Folder

    @classmethod
    def conditions(cls, project: Project) -> object:
        return project.settings.training.evaluator, project.settings.training.seed

    @property
    def stored(self) -> StoredEvaluator:
        return StoredEvaluator(self.folder)


class GateResult(Artifact):
    asset = "ab_gate"
    assessment: Assessment
    champion_check: Check | None
    """None when there is no champion other than the challenger itself."""

    @classmethod
    def conditions(cls, project: Project) -> object:
        return Record.read(project).resumed  # It follows every rollback to another champion.


class PromotedEvaluator(Artifact):
    """Only `promotion.promote` makes one, and no generator is trained without one."""

    asset = "promoted_evaluator"
    folder: Folder
    champion: Champion

    @classmethod
    def conditions(cls, project: Project) -> object:
        return project.settings.gate.allow_unvalidated

    @property
    def stored(self) -> StoredEvaluator:
        return StoredEvaluator(self.folder)


class TrainedGenerator(Artifact):
    asset = "generator"
    folder: Folder

    @classmethod
    def conditions(cls, project: Project) -> object:
        return project.settings.training.generator, project.settings.goal


class CheckedRanker(Artifact):
    asset = "release_check"
    folder: Folder
    checksum: str
    """The same for the same networks, whatever settings or version of evalgen made them."""
    check: ReleaseCheck
    trade_off: TradeOff | None

    @classmethod
    def conditions(cls, project: Project) -> object:
        return Record.read(project).resumed  # It follows every rollback to another rival.


class PackedRelease(Artifact):
    asset = "bento"
    folder: Folder
    release: Release

    @classmethod
    def conditions(cls, project: Project) -> object:
        return project.settings.serving


class LiveRelease(Artifact):
    asset = "live_release"
