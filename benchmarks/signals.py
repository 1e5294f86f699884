"""Later pages, gaps and a rare signal, on simulated users.

python -m benchmarks.signals [--lists 20000] [--seeds 3]
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import typer

from benchmarks.peers import Trees
from benchmarks.quality import TESTED_SHARE
from evalgen.datasets.splits import train_and_tune
from evalgen.features.arrays import Array
from evalgen.ranking.deployment import Deployment
from evalgen.ranking.ranker import Ranker
from evalgen.settings.training import TrainingSettings
from evalgen.simulation import POPULATIONS, World, simulate_logs
from evalgen.simulation.truth import fresh_requests, served_orders
from evalgen.simulation.world import BARGAIN
from harness.releasing import release

PAGES = {
    "first page": range(1, 11),
    "page with gaps": [1, 3, 4, 6, 7, 9, 10, 11, 12, 13],
    "second page": range(14, 24),
}


def ranker_for(world: World, lists: int) -> Ranker:
    rows = simulate_logs(world, lists, tested_share=TESTED_SHARE)
    with tempfile.TemporaryDirectory() as folder:
        release(rows, world.features, TrainingSettings(), Path(folder))
        return Ranker.load(folder)


def pages(lists: int, seed: int) -> dict[str, float]:
    """Predicted against true clicks of the ranker's own lists, in percent."""
    world = World(POPULATIONS["position_only"], seed, pages=list(PAGES.values()))
    deployment, errors = Deployment.of(ranker_for(world, lists)), {}
    for name, positions in PAGES.items():
        only = replace(world, pages=[positions])
        requests = fresh_requests(only)
        rankings = list(map(deployment.ranking, only.bodies(requests)))
        true = only.expected_clicks(requests, np.array([r.order for r in rankings])).sum()
        errors[name] = 100 * (sum(ranking.expected_clicks for ranking in rankings) / true - 1)
    return errors


def rare_signal(lists: int, seed: int) -> dict[str, float]:
    """How many slots a bargain rises. One that is not shown counts as just past the end."""
    world = World(POPULATIONS["position_only"], seed, discounts=True)
    requests, slots = fresh_requests(world, 3000), world.population.slots
    requests = requests.only(np.flatnonzero((requests.discounts > BARGAIN).any(axis=1)))
    rows = simulate_logs(world, lists, tested_share=TESTED_SHARE)
    scores = Trees(*train_and_tune(rows), world.features).scores(world, requests)

    def mean_slot(orders: Array) -> float:
        slot = np.full(requests.items.shape, slots)
        np.put_along_axis(slot, orders[:, :slots], np.arange(slots), axis=1)
        return float(slot[requests.discounts > BARGAIN].mean())

    incoming = mean_slot(np.indices(scores.shape)[1])
    ours = served_orders(world, requests, ranker_for(world, lists))
    return {
        "rise with LightGBM": incoming - mean_slot(np.argsort(-scores, axis=1)),
        "rise with the default": incoming - mean_slot(ours),
    }


def main(lists: int = 20_000, seeds: int = 3) -> None:
    for measure in (rare_signal, pages):
        runs = [measure(lists, seed) for seed in range(seeds)]
        for name in runs[0]:
            print(f"| {name} |", *(f"{run[name]:+.2f} |" for run in runs), flush=True)


if __name__ == "__main__":
    typer.run(main)
