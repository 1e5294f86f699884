"""One worker beside two, which run as two nodes on loopback, on uneven shards of simulated logs.

    python -m benchmarks.distributed [--lists 6000]

The two workers train twice: undisturbed, and with one killed after the first checkpoint.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import psutil
import torch
import typer
from sklearn.metrics import log_loss, roc_auc_score

from evalgen.errors import EvalgenError
from evalgen.inference.schema import Features
from evalgen.models.evaluator import Evaluator
from evalgen.settings.distributed import DistributedSettings
from evalgen.settings.training import TrainingSettings
from evalgen.simulation import POPULATIONS, World, simulate_logs
from evalgen.training.distributed import train_on_workers
from evalgen.training.evaluator import train_evaluator
from evalgen.training.job import CHECKPOINT

TWO_NODES = DistributedSettings(workers=1, other_nodes=[["env"]], timeout_minutes=2)
PERCENTS = (60, 13, 2, 5, 20)
"""Three training shards, one for tuning, and the lists that measure quality."""


class Trial:
    def __init__(
        self, folder: Path, rows: pl.DataFrame, features: Features, settings: TrainingSettings
    ) -> None:
        percent, ends = pl.col("list_id").hash() % 100, pl.Series(PERCENTS).cum_sum()
        shards = [folder / f"{end}.parquet" for end in ends]
        for shard, size, end in zip(shards, PERCENTS, ends, strict=True):
            rows.filter(percent >= end - size, percent < end).write_parquet(shard)
        self.lesson = (shards[:3], shards[3:4], features, settings)
        self.held_out, self.checkpoints = pl.read_parquet(shards[4]), folder / "checkpoints"

    def alone(self) -> Evaluator:
        return train_evaluator(*self.lesson)

    def on_two_nodes(self) -> Evaluator:
        return train_on_workers(*self.lesson, TWO_NODES, self.checkpoints)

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


def main(lists: int = 6000) -> None:
    rows = simulate_logs(World(POPULATIONS["feed"], seed=0), lists, tests=0)
    with TemporaryDirectory() as folder:
        trial = Trial(Path(folder), rows, World.features, TrainingSettings())

        def report(name: str, train: Callable[[], Evaluator]) -> dict[str, torch.Tensor]:
            start = time.perf_counter()
            evaluator = train()
            seconds, (loss, auc) = time.perf_counter() - start, trial.quality(evaluator)
            print(f"{name:<12} log loss {loss:.5f}  AUC {auc:.4f}  {seconds:.0f} s")
            return evaluator.state_dict()

        report("one worker", trial.alone)
        undisturbed = report("two nodes", trial.on_two_nodes)
        try:
            trial.disturbed(kill_second_worker)
        except EvalgenError as failure:
            print(failure)
        else:
            raise SystemExit("Training ended before a worker could be killed. Use more lists.")
        resumed = report("resumed", trial.on_two_nodes)
        torch.testing.assert_close(resumed, undisturbed, rtol=0, atol=0)
        print("The resumed weights equal the undisturbed ones, bit for bit.")


if __name__ == "__main__":
    typer.run(main)
