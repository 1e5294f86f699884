"""True clicks of the default ranker beside its rivals, on simulated populations.

python -m benchmarks.quality --lists 20000 200000 --seeds 0 1 2 --keep DIR
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from datetime import timedelta
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.peers import RULES, Trees, capped
from evalgen.features.arrays import Array
from evalgen.models.export import export_release
from evalgen.ranking.deployment import Deployment
from evalgen.ranking.ranker import Ranker
from evalgen.settings.training import EvaluatorSettings, GeneratorSettings, TrainingSettings
from evalgen.simulation import POPULATIONS, World, simulate_logs
from evalgen.simulation.logs import START
from evalgen.simulation.policies import logging_policy
from evalgen.simulation.truth import climb_on_truth, fresh_requests
from evalgen.simulation.world import Funnel
from evalgen.training.evaluator import train_evaluator
from evalgen.training.generator import train_generator

REQUESTS = 1000
TESTED_SHARE = 0.3
"""So 85% of the logged lists are the top of the upstream order and nothing else."""
CLICKING = [name for name, users in POPULATIONS.items() if not isinstance(users, Funnel)]
PAPER = TrainingSettings(
    evaluator=EvaluatorSettings(name="bigrnn", members=1),
    generator=GeneratorSettings(name="grnn_sl", search="sampling", lists=20),
)
Figures = dict[str, float]


class Case(NamedTuple):
    world: World
    train: list[Path]
    tune: list[Path]
    later: pl.DataFrame
    folder: Path

    def accuracy(self, predicted: Array) -> Figures:
        clicks = self.later["click"].to_numpy()
        return {"auc": roc_auc_score(clicks, predicted), "log_loss": log_loss(clicks, predicted)}


def write_shards(rows: pl.DataFrame, folder: Path) -> tuple[list[Path], list[Path]]:
    """Train and tune shards in a nightly run's proportions: 5% tune, and 5% are held back."""
    draw = pl.col("list_id").hash()
    rows = rows.sort(draw, "position")
    rows.filter(draw % 20 == 0).write_parquet(folder / "tune.parquet")
    train = rows.filter(draw % 20 > 1)
    for (shard,), part in train.group_by(draw // 20 % (1 + train.height // 250_000)):
        part.write_parquet(folder / f"train-{shard}.parquet")
    return sorted(folder.glob("train-*.parquet")), [folder / "tune.parquet"]


def simulate_case(population: str, lists: int, seed: int, folder: Path) -> Case:
    world = World(POPULATIONS[population], seed)
    rows = simulate_logs(world, lists, tested_share=TESTED_SHARE)
    fold = (pl.col("experiment").rank("dense") % 3).fill_null(-1).cast(pl.Int8)
    later = simulate_logs(world, 20_000, tested_share=TESTED_SHARE, start=START + timedelta(28))
    return Case(world, *write_shards(rows.with_columns(_fold=fold), folder), later, folder)


def peers(case: Case) -> Figures:
    """Each rule's setting is tuned on the truth of the very requests that it is scored on."""
    world, requests = case.world, fresh_requests(case.world, REQUESTS)
    trees = Trees(pl.read_parquet(case.train), pl.read_parquet(case.tune), world.features)
    scores = trees.scores(world, requests)
    figures = {
        name: max(world.expected_clicks(requests, r(world, requests, scores)).mean() for r in rules)
        for name, rules in RULES.items()
    }
    starts = [logging_policy(world, requests), capped(world, requests, scores, most=3, gap=1)]
    climbs = [world.expected_clicks(requests, climb_on_truth(world, requests, s)) for s in starts]
    return case.accuracy(trees.predict(case.later)) | {
        **figures,
        "clicks": max(figures.values()),
        "logging": world.expected_clicks(requests, starts[0]).mean(),
        "ceiling": np.maximum(*climbs).mean(),
    }


def ranker(case: Case, settings: TrainingSettings) -> Figures:
    """Train, export and rank through the release, as a served request would be."""
    world, requests = case.world, fresh_requests(case.world, REQUESTS)
    evaluator = train_evaluator(case.train, case.tune, world.features, settings)
    generator = train_generator(evaluator, case.train, case.tune, settings)
    if settings is PAPER:  # As published, and so without the incoming order to fall back on.
        alone = generator.search.model_copy(update={"incoming_margin": None})
        generator.card = generator.card.model_copy(update={"search": alone})
    export_release(case.folder / "release", evaluator, generator, case.train)
    deployment = Deployment.of(Ranker.load(case.folder / "release"))
    rankings = list(map(deployment.ranking, world.bodies(requests)))
    orders = np.array([ranking.order for ranking in rankings])
    return case.accuracy(evaluator.predict(case.later)) | {
        "clicks": world.expected_clicks(requests, orders).mean(),
        "predicted": float(np.mean([ranking.expected_clicks for ranking in rankings])),
    }


CONTENDERS: dict[str, Callable[[Case], Figures]] = {
    "peer": peers,
    "paper": lambda case: ranker(case, PAPER),
    "default": lambda case: ranker(case, TrainingSettings()),
}


def measure(population: str, lists: int, seed: int, contender: str, keep: Path) -> Figures:
    file = keep / f"{population}-{lists}-{seed}-{contender}.json"
    if not file.exists():
        with tempfile.TemporaryDirectory() as folder:
            figures = CONTENDERS[contender](simulate_case(population, lists, seed, Path(folder)))
        file.write_text(json.dumps(figures))
    return json.loads(file.read_text())


def summarise(runs: pl.DataFrame) -> list[pl.DataFrame]:
    c, by_case = pl.col, runs.group_by("population", "lists", maintain_order=True)
    gain, rival = c("default") - c("peer_logging"), pl.max_horizontal(pl.sum("peer", "paper"))
    rules = [c(f"peer_{name}").alias(name) for name in ["logging", *RULES]]
    clicks = [*rules, c("paper"), c("default"), c("peer_ceiling").alias("ceiling")]
    accuracy = [c(f"{name}_{m}").mean() for m, name in product(("auc", "log_loss"), CONTENDERS)]
    return [
        by_case.agg(column.mean() for column in clicks),
        by_case.agg(
            gain_over_peers=gain.sum() / (c("peer") - c("peer_logging")).sum(),
            way_to_ceiling=gain.sum() / (c("peer_ceiling") - c("peer_logging")).sum(),
            against_best_rival=c("default").sum() / rival - 1,
            predicted_against_true=c("default_predicted").sum() / c("default").sum() - 1,
        ),
        by_case.agg(accuracy),
    ]


def print_tables(*tables: pl.DataFrame) -> None:
    with pl.Config(tbl_formatting="MARKDOWN", tbl_rows=-1, tbl_cols=-1, tbl_width_chars=300):
        pl.Config.set_float_precision(4).set_tbl_hide_column_data_types()
        print(*tables, sep="\n\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--populations", nargs="+", choices=POPULATIONS, default=CLICKING)
    parser.add_argument("--lists", nargs="+", type=int, default=[20_000])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--keep", type=Path, help="keep each result here, and reuse those it holds")
    options = parser.parse_args()
    runs = []
    with tempfile.TemporaryDirectory() as scratch:
        (keep := options.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for lists, population, seed in product(options.lists, options.populations, options.seeds):
            runs.append(run := {"population": population, "lists": lists})
            for contender in CONTENDERS:
                figures = measure(population, lists, seed, contender, keep)
                run |= {f"{contender}_{name}": value for name, value in figures.items()}
                run[contender] = figures["clicks"]
    print_tables(*summarise(pl.DataFrame(runs)))


if __name__ == "__main__":
    main()
