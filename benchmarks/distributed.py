"""One worker beside two, which run as two nodes on loopback, on uneven shards of simulated logs.

    python -m benchmarks.distributed [--lists 6000]

The two workers train twice: undisturbed, and with one killed after the first checkpoint.
"""

import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import typer

from evalgen.errors import EvalgenError
from evalgen.models.evaluator import Evaluator
from evalgen.settings.training import TrainingSettings
from evalgen.simulation import POPULATIONS, World, simulate_logs
from harness.nodes import Comparison, kill_second_worker


def main(lists: int = 6000) -> None:
    rows = simulate_logs(World(POPULATIONS["feed"], seed=0), lists, tests=0)
    with TemporaryDirectory() as folder:
        trial = Comparison(Path(folder), rows, World.features, TrainingSettings())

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
