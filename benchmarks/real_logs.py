"""The default models beside LightGBM on real logs, from `init` to the held-out lists.

    python -m benchmarks.real_logs DATA

DATA holds `clara2/` (Naver's search pages) and `ranklens/` (Metarank's film lists).
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import log_loss, ndcg_score, roc_auc_score

from benchmarks.peers import Trees
from evalgen.datasets.requests import as_offered, rerank
from evalgen.datasets.rows import list_lengths
from evalgen.features.arrays import Array
from evalgen.logs.init import create_project
from evalgen.logs.warehouse import Warehouse
from evalgen.models.export import export_release
from evalgen.ranking.ranker import Ranker
from evalgen.schema.columns import Features
from evalgen.settings.training import TrainingSettings
from evalgen.training.evaluator import train_evaluator
from evalgen.training.generator import train_generator

HELD_OUT = 0.2
"""More than a nightly run holds out, so that small differences can be told."""


class Logs:
    """The latest lists are held out or, in a log without times, some of the users."""

    def __init__(self, source: Path, folder: Path) -> None:
        project = create_project(folder, [source])
        with Warehouse.open(project) as warehouse:
            warehouse.ingest()
            rows = warehouse.db.sql("FROM impressions ORDER BY md5(list_id), position").pl()
        self.features: Features = project.settings.features
        key = pl.col("timestamp") if rows["timestamp"].count() else pl.col("user_id").hash()
        late, tuning = key.rank() > (1 - HELD_OUT) * pl.len(), pl.col("list_id").hash() % 20 == 0
        self.test, rows = rows.filter(late), rows.filter(~late)
        self.train, self.tune = rows.filter(~tuning), rows.filter(tuning)
        self.shards = [folder / "train.parquet"], [folder / "tune.parquet"]
        self.train.write_parquet(self.shards[0][0])
        self.tune.write_parquet(self.shards[1][0])

    def lightgbm(self, objective: str) -> dict[str, tuple[Trees, pl.DataFrame]]:
        """With and without statistics by user, which mislead where most users are new."""
        variants = {"LightGBM": pl.col("user_id"), "LightGBM without users": pl.lit("")}
        trained = {}
        for name, users in variants.items():
            train, tune, test = (
                rows.with_columns(user_id=users) for rows in (self.train, self.tune, self.test)
            )
            trained[name] = Trees(train, tune, self.features, objective), test
        return trained


def clara2(logs: Logs) -> None:
    evaluator = train_evaluator(*logs.shards, logs.features, TrainingSettings())
    rates = logs.train.group_by("position").agg(rate=pl.col("click").mean())
    predictions = {
        "position only": logs.test.join(rates, "position", "left", maintain_order="left")["rate"],
        **{name: trees.predict(test) for name, (trees, test) in logs.lightgbm("binary").items()},
        "default": evaluator.predict(logs.test),
    }
    for name, predicted in predictions.items():
        auc, loss = (f(logs.test["click"], predicted) for f in (roc_auc_score, log_loss))
        print(f"clara2    {name:24} AUC {auc:.4f}  log loss {loss:.5f}")


def ranklens(logs: Logs, folder: Path) -> None:
    """The logged order was random, so the clicks give a fair NDCG for any other order."""
    evaluator = train_evaluator(*logs.shards, logs.features, TrainingSettings())
    generator = train_generator(evaluator, *logs.shards, TrainingSettings())
    export_release(folder, evaluator, generator, logs.shards[0])
    # Candidates come in a new random order: the logged one would give its position bias away.
    shuffled = logs.test.with_columns(
        incoming_position=pl.col("position").shuffle(0).over("list_id")
    )
    ranked = rerank(as_offered(shuffled, evaluator.encoder), Ranker.load(folder))
    orders = {"logged order": logs.test, "default": ranked}
    for name, (trees, test) in logs.lightgbm("lambdarank").items():
        scores = pl.Series(trees.predict(test.with_columns(position=test["position"].min())))
        orders[name] = test.sort(pl.col("list_id").rle_id(), -scores)
    gains = {name: _ndcg(rows) for name, rows in orders.items()}
    for name, ndcg in gains.items():
        error = (ndcg - gains["default"]).std() / len(ndcg) ** 0.5
        print(f"ranklens  {name:24} NDCG@10 {ndcg.mean():.4f}  error of the gap {error:.4f}")


def _ndcg(rows: pl.DataFrame) -> Array:
    lists = np.split(rows["click"].to_numpy(), list_lengths(rows).cumsum()[:-1])
    return np.array([ndcg_score([clicks], [-np.arange(len(clicks))], k=10) for clicks in lists])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        ranklens(Logs(data / "ranklens/events.jsonl.gz", folder / "ranklens"), folder / "release")
        clara2(Logs(data / "clara2/impressions.csv.gz", folder / "clara2"))


if __name__ == "__main__":
    main()
