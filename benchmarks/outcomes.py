"""True revenue and time spent, by default and as the objective, on simulated users.

python -m benchmarks.outcomes --lists 60000 200000 --seeds 0 1 2 --keep DIR
"""

import argparse
import json
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.peers import RULES, Trees, spread
from benchmarks.quality import CLICKING, Case, print_tables, simulate_case
from evalgen.features.arrays import Array
from evalgen.models.evaluator import Evaluator
from evalgen.models.export import export_release
from evalgen.ranking.deployment import Deployment
from evalgen.ranking.ranker import Ranker
from evalgen.schema.outcomes import Goal
from evalgen.settings.training import TrainingSettings
from evalgen.simulation import POPULATIONS, World
from evalgen.simulation.logs import offered_rows
from evalgen.simulation.policies import logging_policy
from evalgen.simulation.truth import fresh_requests
from evalgen.simulation.world import Requests
from evalgen.training.evaluator import train_evaluator
from evalgen.training.generator import train_generator

REQUESTS = 1500
Figures = dict[str, float]


def gains(world: World, requests: Requests, order: Array) -> Figures:
    """Over the incoming order. The last outcome is the amount: revenue, or seconds."""
    incoming, ranked = (
        [*world.expected_outcomes(requests, each).values()]
        for each in (logging_policy(world, requests), order)
    )
    clicks, *_, amount = np.sum(ranked, axis=1) / np.sum(incoming, axis=1) - 1
    return {"clicks": clicks, "amount": amount}


def rival(case: Case, requests: Requests) -> Figures:
    """LightGBM's click times purchase times price, or click times seconds.

    The truth chooses its rule for diversity, on the very requests that it is scored on.
    """
    world, (train, tune) = case.world, map(pl.read_parquet, (case.train, case.tune))
    is_shop = "purchase" in train.columns
    label = pl.col("purchase") if is_shop else pl.col("dwell") / pl.mean("dwell")
    clicked = (rows.filter("click").with_columns(click=label) for rows in (train, tune))
    value = Trees(*clicked, world.features, "binary" if is_shop else "tweedie")
    scores = Trees(train, tune, world.features).scores(world, requests)
    scores *= value.scores(world, requests)
    if is_shop:
        scores *= offered_rows(world, requests)["price"].to_numpy().reshape(scores.shape)
    scores /= scores.max(axis=1, keepdims=True)
    spreading = (partial(spread, penalty=p) for p in (0.05, 0.1, 0.2, 0.35, 0.6))
    orders = [rule(world, requests, scores) for rules in RULES.values() for rule in rules]
    orders += [rule(world, requests, np.log(scores)) for rule in spreading]
    return max((gains(world, requests, order) for order in orders), key=lambda g: g["amount"])


def ranker(case: Case, requests: Requests, evaluator: Evaluator, goal: Goal) -> Figures:
    """Through an exported release. `off` is how far its responses overstate the amount."""
    world, amount = case.world, evaluator.outcomes[-1]
    generator = train_generator(evaluator, case.train, case.tune, TrainingSettings(), goal=goal)
    export_release(case.folder / "release", evaluator, generator, case.train)
    deployment = Deployment.of(Ranker.load(case.folder / "release"))
    rankings = list(map(deployment.ranking, world.bodies(requests)))
    order = np.array([ranking.order for ranking in rankings])
    predicted = sum(sum(ranking.expected[amount]) for ranking in rankings)
    off = predicted / world.expected_outcomes(requests, order)[amount].sum() - 1
    return gains(world, requests, order) | {"off": off}


def measure(case: Case) -> Figures:
    """As `evalgen init` declares them, every outcome but the objective is a guardrail."""
    world, requests = case.world, fresh_requests(case.world, REQUESTS)
    _, *outcomes = world.expected_outcomes(requests, logging_policy(world, requests))
    evaluator = train_evaluator(
        case.train, case.tune, world.features, TrainingSettings(), outcomes=outcomes
    )
    goals = {
        "unguarded": Goal(),
        "default": Goal(guardrails=dict.fromkeys(outcomes, 1)),
        "objective": Goal(objective={outcomes[-1]: 1}, guardrails=dict.fromkeys(outcomes[:-1], 1)),
    }
    found = {name: ranker(case, requests, evaluator, goal) for name, goal in goals.items()}
    found["rival"] = rival(case, requests)
    return {f"{who}_{what}": value for who in found for what, value in found[who].items()}


def summarise(runs: pl.DataFrame) -> list[pl.DataFrame]:
    """Mean gains in percent, and then the worst seed."""
    c, by_case = pl.col, runs.group_by("population", "lists", maintain_order=True)
    worst = by_case.agg(
        default_amount=100 * pl.min("default_amount"),
        clicks_kept=(c("default_clicks") / c("unguarded_clicks")).min(),
        over_rival=(c("objective_amount") / c("rival_amount")).min(),
        mean_over_rival=pl.sum("objective_amount") / pl.sum("rival_amount"),
        predicted_off=100 * pl.max_horizontal(c("default_off", "objective_off").abs()).max(),
    )
    return [by_case.agg(100 * c("^.*_(clicks|amount)$").mean()), worst]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    funnels = [name for name in POPULATIONS if name not in CLICKING]
    parser.add_argument("--populations", nargs="+", choices=funnels, default=funnels)
    parser.add_argument("--lists", nargs="+", type=int, default=[60_000])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--keep", type=Path, help="keep each result here, and reuse those it holds")
    options, runs = parser.parse_args(), []
    for case in product(options.populations, options.lists, options.seeds):
        with tempfile.TemporaryDirectory() as scratch:
            (keep := options.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
            if not (file := keep / f"{'-'.join(map(str, case))}.json").exists():
                file.write_text(json.dumps(measure(simulate_case(*case, Path(scratch)))))
            runs.append({"population": case[0], "lists": case[1]} | json.loads(file.read_text()))
    print_tables(*summarise(pl.DataFrame(runs)))


if __name__ == "__main__":
    main()
