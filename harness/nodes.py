"""Training on one worker and on two nodes on loopback, from the same uneven shards."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import psutil
from sklearn.metrics import log_loss, roc_auc_score

from evalgen.models.evaluator import Evaluator
from evalgen.schema.columns import Features
from evalgen.settings.distributed import DistributedSettings
from evalgen.settings.training import TrainingSettings
from evalgen.training.distributed import train_on_workers
from evalgen.training.evaluator import train_evaluator
from evalgen.training.job import CHECKPOINT

TWO_NODES = DistributedSettings(workers=1, other_nodes=[["env"]], timeout_minutes=2)
PERCENTS = (60, 13, 2, 5, 20)
"""Three training shards, one for tuning, and the lists that measure quality."""


class Comparison:
    def __init__(
        self, folder: Path, rows: pl.DataFrame, features: Features, settings: TrainingSettings
    ) -> None:
        percent, ends = pl.col("list_id").hash() % 100, pl.Series(PERCENTS).cum_sum()
        shards = [folder / f"{end}.parquet" for end in ends]
        for shard, size, end in zip(shards, PERCENTS, ends, strict=True):
            rows.filter(percent >= end - size, percent < end).write_parquet(shard)
        self.arguments = (shards[:3], shards[3:4], features, settings)
        self.held_out, self.checkpoints = pl.read_parquet(shards[4]), folder / "checkpoints"

    def alone(self) -> Evaluator:
        return train_evaluator(*self.arguments)

    def on_two_nodes(self) -> Evaluator:
        return train_on_workers(*self.arguments, TWO_NODES, self.checkpoints)

    def disturbed(self, disturb: Callable[[list[psutil.Process]], object]) -> Evaluator:
        """On two nodes, whose processes go to `disturb` once there is a checkpoint."""
        with ThreadPoolExecutor(1) as pool:
            training = pool.submit(self.on_two_nodes)
            while not training.done() and not any(self.checkpoints.glob(f"*/{CHECKPOINT}")):
                time.sleep(0.02)
            if not training.done():
                disturb(psutil.Process().children(recursive=True))
            return training.result()

    def quality(self, evaluator: Evaluator) -> tuple[float, float]:
        """Log loss and AUC."""
        clicks, predicted = self.held_out["click"], evaluator.predict(self.held_out)
        return log_loss(clicks, predicted), roc_auc_score(clicks, predicted)


def kill_second_worker(processes: list[psutil.Process]) -> None:
    [worker] = [process for process in processes if process.environ().get("RANK") == "1"]
    worker.kill()
