"""True clicks behind upstream rankers as they really are, on simulated users.

    python -m benchmarks.upstreams --lists 20000 --seeds 0 1 2 --nights 5 --keep DIR

The first release learns from 28 days of logs that do not say where items came in. Each night
after it, a further day is served with the default holdout and exploration, and joins the logs.
"""

import argparse
import json
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.nights import serve
from benchmarks.peers import best_blend
from benchmarks.quality import REQUESTS, TESTED_SHARE, print_tables, write_shards
from evalgen.models.export import export_release
from evalgen.ranking.deployment import Deployment
from evalgen.ranking.ranker import Ranker
from evalgen.ranking.request import Fields
from evalgen.ranking.spec import DeploymentSpec
from evalgen.settings.training import TrainingSettings
from evalgen.simulation import POPULATIONS, UPSTREAMS, World, simulate_logs
from evalgen.simulation.policies import logging_policy
from evalgen.simulation.truth import fresh_requests
from evalgen.training.evaluator import train_evaluator
from evalgen.training.generator import train_generator
from harness.served import logged, with_unshown

DAYS = 28
Figures = dict[str, float]


def release(world: World, rows: pl.DataFrame, whole: pl.DataFrame | None, folder: Path) -> Path:
    """`whole` holds some lists with all their candidates."""
    folder.mkdir()
    (train, tune), settings = write_shards(rows, folder), TrainingSettings()
    candidates = [] if whole is None else [folder / "candidates.parquet"]
    for shard in candidates:
        whole.write_parquet(shard)
    evaluator = train_evaluator(train, tune, world.features, settings)
    generator = train_generator(evaluator, train, tune, settings, candidates)
    export_release(folder / "live", evaluator, generator, train)
    return folder


def measure(population: str, upstream: str, lists: int, seed: int, nights: int) -> Figures:
    world = World(POPULATIONS[population], seed, upstream=UPSTREAMS[upstream])
    rows, rng = simulate_logs(world, lists, tested_share=TESTED_SHARE), np.random.default_rng(seed)
    requests = fresh_requests(world, REQUESTS)
    incoming = world.expected_clicks(requests, logging_policy(world, requests)).mean()

    def judged(folder: Path, name: str) -> Figures:
        deployment = Deployment.of(Ranker.load(folder / "live"))
        rankings = list(map(deployment.ranking, world.bodies(requests)))
        true = world.expected_clicks(requests, np.array([r.order for r in rankings])).mean()
        predicted = np.mean([ranking.expected_clicks for ranking in rankings])
        return {name: true / incoming - 1, f"{name}_predicted": predicted / true - 1}

    figures = {"blend": best_blend(world, requests, rows) / incoming - 1}
    spec = DeploymentSpec(fields=Fields.of(world.features), live="live")
    with tempfile.TemporaryDirectory() as scratch:
        folder = release(world, rows, None, Path(scratch, "first"))
        figures |= judged(folder, "first")
        for day in range(DAYS, DAYS + nights):
            visits = world.requests(lists // DAYS, rng)
            order = serve(Deployment(spec, folder), world, visits, day)
            rows = pl.concat([rows, logged(world, visits, order, day, rng)], how="diagonal")
            whole = with_unshown(world, visits, order)
            folder = release(world, rows, whole, Path(scratch, str(day)))
        return figures | (judged(folder, "last") if nights else {})


def summarise(runs: pl.DataFrame) -> pl.DataFrame:
    """In percent. Gains are means over the seeds; `worst` is the worst seed."""
    columns = [pl.mean("blend")]
    for name in filter(runs.columns.__contains__, ("first", "last")):
        against_blend = (1 + pl.col(name)) / (1 + pl.col("blend")) - 1
        columns += [
            pl.mean(name),
            pl.min(name).alias(f"{name}_worst"),
            against_blend.min().alias(f"{name}_worst_against_blend"),
            pl.mean(f"{name}_predicted"),
        ]
    by_case = runs.group_by("population", "upstream", "lists", maintain_order=True)
    return by_case.agg(column * 100 for column in columns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    unkind = [name for name in UPSTREAMS if name != "noisy"]
    parser.add_argument("--populations", nargs="+", choices=POPULATIONS, default=["position_only"])
    parser.add_argument("--upstreams", nargs="+", choices=UPSTREAMS, default=unkind)
    parser.add_argument("--lists", nargs="+", type=int, default=[20_000])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--nights", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="keep each result here, and reuse those it holds")
    options, runs = parser.parse_args(), []
    cases = product(options.populations, options.upstreams, options.lists, options.seeds)
    with tempfile.TemporaryDirectory() as scratch:
        (keep := options.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for case in cases:
            file = keep / f"{'-'.join(map(str, case))}-{options.nights}.json"
            if not file.exists():
                file.write_text(json.dumps(measure(*case, options.nights)))
            names = dict(zip(("population", "upstream", "lists"), case, strict=False))
            runs.append(names | json.loads(file.read_text()))
    print_tables(summarise(pl.DataFrame(runs)))


if __name__ == "__main__":
    main()
