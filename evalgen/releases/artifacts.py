"""What each asset of the nightly graph hands to the next."""

from datetime import datetime

from evalgen.datasets.shards import Dataset
from evalgen.evaluation.history import History
from evalgen.logs.warehouse import Totals
from evalgen.releases.evaluators import StoredEvaluator
from evalgen.releases.lineage import WAREHOUSE, Artifact, Folder
from evalgen.releases.record import Champion, Release
from evalgen.schema.evidence import Assessment, Check, Health, LiveGain, ReleaseCheck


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


class ABHistory(Artifact):
    asset = "ab_results"
    folder: Folder
    live_gain: LiveGain | None

    @property
    def history(self) -> History:
        return History(self.folder)


class ListDatasets(Artifact):
    asset = "list_datasets"
    folder: Folder
    made_for: str
    """Names the settings that a model must share with its datasets."""

    @property
    def dataset(self) -> Dataset:
        return Dataset(self.folder)


class Challenger(Artifact):
    asset = "evaluator"
    folder: Folder

    @property
    def stored(self) -> StoredEvaluator:
        return StoredEvaluator(self.folder)


class GateResult(Artifact):
    asset = "ab_gate"
    assessment: Assessment
    champion_check: Check | None
    """None when there is no champion other than the challenger itself."""


class PromotedEvaluator(Artifact):
    """Only `promotion.promote` makes one, and no generator is trained without one."""

    asset = "promoted_evaluator"
    folder: Folder
    champion: Champion

    @property
    def stored(self) -> StoredEvaluator:
        return StoredEvaluator(self.folder)


class TrainedGenerator(Artifact):
    asset = "generator"
    folder: Folder


class CheckedRanker(Artifact):
    asset = "release_check"
    folder: Folder
    checksum: str
    """The same for the same networks, whatever settings or version of evalgen made them."""
    check: ReleaseCheck


class PackedRelease(Artifact):
    asset = "bento"
    folder: Folder
    release: Release


class LiveRelease(Artifact):
    asset = "live_release"
