"""True clicks under pins, caps and gaps: the default ranker beside LightGBM, on simulated users.

    python -m benchmarks.rules [--lists 30000] [--population feed --population shelf]

Both learn from the same logs. LightGBM's order goes through the same rules as ours does.
"""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from benchmarks.peers import Trees
from benchmarks.quality import CLICKING
from evalgen.datasets.splits import train_and_tune
from evalgen.features.arrays import Array
from evalgen.ranking.deployment import Deployment
from evalgen.ranking.ranker import Ranker
from evalgen.ranking.task import task_to_rank
from evalgen.settings.training import TrainingSettings
from evalgen.simulation import POPULATIONS, World, simulate_logs
from evalgen.simulation.truth import fresh_requests
from evalgen.simulation.world import Requests
from harness.releasing import release

CAP = {"max_per": {"category": 2}}
RULES: dict[str, Callable[[str], dict[str, Any]]] = {
    "none": lambda last: {},
    "pin": lambda last: {"pin": {last: 2}},
    "cap": lambda last: CAP,
    "pin, cap, gap": lambda last: CAP | {"pin": {last: 2}, "min_gap": {"layout": 1}},
}
"""Each is made from the id of the request's last candidate, which stands for a sponsored item."""


def true_clicks(world: World, requests: Requests, orders: Sequence[Sequence[int]]) -> Array:
    """One list at a time, since rules leave them of unequal lengths."""
    singles = (requests.only([row]) for row in range(len(orders)))
    pairs = zip(singles, orders, strict=True)
    return np.concatenate([world.expected_clicks(one, np.array([order])) for one, order in pairs])


def compare(name: str, lists: int) -> None:
    world = World(POPULATIONS[name])
    rows, requests = simulate_logs(world, lists, tested_share=0.3), fresh_requests(world)
    scores = Trees(*train_and_tune(rows), world.features).scores(world, requests)
    with tempfile.TemporaryDirectory() as folder:
        release(rows, world.features, TrainingSettings(), Path(folder))
        deployment = Deployment.of(Ranker.load(folder))
    for label, rules in RULES.items():
        bodies = [
            b | {"rules": rules(b["candidates"][-1]["item_id"])} for b in world.bodies(requests)
        ]
        tasks = [
            task_to_rank(body, deployment.catalogue, deployment.usual_length) for body in bodies
        ]
        sorted_by_trees = [task.arranged(row) for task, row in zip(tasks, scores, strict=True)]
        theirs = true_clicks(world, requests, sorted_by_trees)
        ours = true_clicks(world, requests, [deployment.ranking(body).order for body in bodies])
        gains = (ours - theirs) / theirs.mean()
        gain = f"{gains.mean():+.1%} ± {1.96 * gains.std() / len(gains) ** 0.5:.1%}"
        print(
            f"| {name} | {label} | {theirs.mean():.3f} | {ours.mean():.3f} | {gain} |", flush=True
        )


def main(
    lists: int = 30_000,
    population: Annotated[list[str] | None, typer.Option(help="Default: all.")] = None,
) -> None:
    print("| Population | Rules | LightGBM | Default | Gain |\n|---|---|---|---|---|")
    for name in population or CLICKING:
        compare(name, lists)


if __name__ == "__main__":
    typer.run(main)
