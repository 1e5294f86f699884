"""Night after night on the ranker's own logs, while new items arrive, with simulated users.

    python -m benchmarks.nights [--nights 20] [--lists 2000] [--window 5] [--members 1]

Traffic gets the service's default holdout and exploration. The logs from before the first release
leave the window early on, and every night's model goes live: no gate stops a bad one.
"""

import shutil
import tempfile
from collections import deque
from pathlib import Path

import numpy as np
import polars as pl
import typer

from evalgen.features.arrays import Array
from evalgen.ranking.deployment import Deployment
from evalgen.ranking.request import Fields
from evalgen.ranking.spec import DeploymentSpec
from evalgen.ranking.traffic import assign
from evalgen.settings.training import TrainingSettings
from evalgen.simulation import POPULATIONS, World
from evalgen.simulation.policies import logging_policy
from evalgen.simulation.world import Requests
from harness.releasing import release
from harness.served import logged

TURNOVER = 25
"""Items that arrive each day, while as many of the oldest leave."""


class Market:
    """Items come on sale in the order of their numbers."""

    def __init__(self, world: World, nights: int) -> None:
        self.world, self.supply = world, world.supply
        self.first_new = world.items - TURNOVER * nights
        new = np.arange(world.items) >= self.first_new
        poor, good = np.quantile(world.quality, [0.25, 0.75])
        self.good, self.poor = new & (world.quality > good), new & (world.quality < poor)

    def open(self, day: int) -> None:
        age = np.arange(self.world.items) - TURNOVER * day
        self.world.supply = self.supply * ((age >= 0) & (age < self.first_new))


def serve(deployment: Deployment, world: World, requests: Requests, day: int) -> Array:
    """As `Deployment.serve` does, but with list ids that make the run repeatable."""
    orders = []
    for number, body in enumerate(world.bodies(requests)):
        list_id = f"{day}-{number}"
        treatment = assign(deployment.settings, body["user_id"], list_id, live=True)
        orders.append(deployment.answer(body, treatment, list_id).ranking.order)
    return np.array(orders)


def shown_share(wanted: Array, requests: Requests, order: Array) -> float:
    """How often such an item is shown, when it is a candidate."""
    offered = wanted[requests.items]
    return np.take_along_axis(offered, order, axis=1).sum() / offered.sum()


def main(
    nights: int = 20,
    lists: int = 2000,
    window: int = 5,
    members: int = 1,
    steps: int = 100,
    population: str = "feed",
) -> None:
    world, rng = World(POPULATIONS[population]), np.random.default_rng(0)
    settings = TrainingSettings(evaluator={"members": members}, generator={"steps": steps})
    market, days = Market(world, nights), deque(maxlen=window)
    market.open(0)
    for day in range(-window, 0):
        requests = world.requests(lists, rng)
        days.append(logged(world, requests, logging_policy(world, requests), day, rng))
    spec = DeploymentSpec(fields=Fields.of(world.features), live="live")
    print("| Night | True clicks | Gain | Good new items shown | Poor ones | Good, if incoming |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for day in range(1, nights + 1):
            release(pl.concat(days), world.features, settings, Path(folder, "live"))
            deployment = Deployment(spec, Path(folder))
            shutil.rmtree(Path(folder, "live"))
            market.open(day)
            requests = world.requests(lists, rng)
            order, incoming = (
                serve(deployment, world, requests, day),
                logging_policy(world, requests),
            )
            days.append(logged(world, requests, order, day, rng))
            ours, theirs = (world.expected_clicks(requests, o).mean() for o in (order, incoming))
            cases = ((market.good, order), (market.poor, order), (market.good, incoming))
            shares = " | ".join(f"{shown_share(items, requests, o):.0%}" for items, o in cases)
            print(f"| {day} | {ours:.3f} | {ours / theirs - 1:+.1%} | {shares} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
