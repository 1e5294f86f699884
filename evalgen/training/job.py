"""What a run tells its workers, by way of a folder that every node can read."""

from pathlib import Path
from typing import Self

from evalgen.models.cards import EvaluatorCard
from evalgen.schema.columns import Strict
from evalgen.settings.distributed import DistributedSettings

JOB, CHECKPOINT, MODEL = "job.json", "checkpoint.safetensors", "model"


class Job(Strict):
    card: EvaluatorCard
    train: list[Path]
    tune: list[Path]
    seed: int
    distributed: DistributedSettings

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / JOB).read_bytes())
