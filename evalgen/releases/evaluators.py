"""A trained evaluator on disk, with a note of the lists that it saw."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import polars as pl
from safetensors import SafetensorError

from evalgen.datasets.shards import Dataset
from evalgen.errors import EvalgenError
from evalgen.evaluation import offline
from evalgen.progress import say
from evalgen.project import Project
from evalgen.schema.evidence import Split
from evalgen.store import derive, require_intact

if TYPE_CHECKING:  # torch is slow to import, and an unchanged night needs none of it
    from evalgen.models.evaluator import Evaluator

CURE = "Restore it from a backup, or let `evalgen run` train an evaluator in its place."


@dataclass(frozen=True)
class StoredEvaluator:
    folder: Path

    @classmethod
    def train(cls, project: Project, dataset: Dataset) -> Self:
        settings, checkpoints = project.settings, project.state / "checkpoints"

        def fill(folder: Path) -> None:
            from evalgen.training.distributed import run_training

            say(f"Training the evaluator on {dataset.split.train.lists:,} lists.")
            run_training(dataset.train, dataset.tune, settings, checkpoints).save(folder / "model")
            (folder / "split.json").write_text(dataset.split.model_dump_json(), encoding="utf-8")
            (folder / "seen").mkdir()
            for number, shard in enumerate(dataset.train + dataset.tune):
                lists = pl.read_parquet(shard, columns=["list_id"], glob=False)
                lists.unique(maintain_order=True).write_parquet(folder / f"seen/{number}.parquet")

        training = settings.training
        inputs = (dataset.folder.name, training.evaluator, training.seed, settings.gate.control)
        return cls(derive(project.state / "evaluators", inputs, fill))

    @cached_property
    def model(self) -> Evaluator:
        from evalgen.models.evaluator import Evaluator

        require_intact(self.folder, CURE)
        try:
            return Evaluator.load(self.folder / "model")
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:  # It had no seal.
            raise EvalgenError(f"{self.folder / 'model'} cannot be loaded. {CURE}") from error

    @cached_property
    def folds(self) -> dict[str, int]:
        return Split.model_validate_json((self.folder / "split.json").read_bytes()).folds

    def unseen(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows of lists that it neither trained nor tuned on, looked up a shard at a time."""
        for seen in (self.folder / "seen").iterdir():
            rows = rows.join(offline.read_shard(seen), "list_id", "anti", maintain_order="left")
        return rows
