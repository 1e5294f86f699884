"""Wide & Deep on UCI Adult (Becker and Kohavi), beside torch-rechub's.

    python -m benchmarks.adult FOLDER

FOLDER holds `adult.data.gz` and `adult.test.gz`. Each person is a list of one item. Times are
processor seconds on one thread until the test AUC first reaches a level, without the testing.
Each is the best of three turns. Ours include reading and encoding. torch-rechub's do not, and
are the best of four settings.
"""

import io
import time
from collections.abc import Iterable, Iterator
from contextlib import redirect_stderr
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import polars as pl
import torch
import typer
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import OrdinalEncoder, StandardScaler
from torch_rechub.basic.features import DenseFeature, SparseFeature
from torch_rechub.models.ranking import WideDeep
from torch_rechub.trainers import CTRTrainer
from torch_rechub.utils.data import DataGenerator

from evalgen.models.layers import EMBEDDING_DIM
from evalgen.schema.columns import Features
from evalgen.settings.training import EvaluatorSettings, TrainingSettings
from evalgen.training.evaluator import train_evaluator

COLUMNS = [
    "age", "workclass", "fnlwgt", "education", "education_years", "marital_status", "occupation",
    "relationship", "race", "sex", "capital_gain", "capital_loss", "hours", "country", "income",
]  # fmt: skip
NUMBERS = ["age", "education_years", "capital_gain", "capital_loss", "hours"]
CATEGORIES = [name for name in COLUMNS if name not in [*NUMBERS, "fnlwgt", "income"]]
FEATURES = Features(item=dict.fromkeys(CATEGORIES, "category") | dict.fromkeys(NUMBERS, "number"))
CROSSES = [("education", "occupation"), ("country", "occupation")]
LEVELS = (0.90, 0.905, 0.91)
EPOCHS, TURNS = 6, 3
PEER_NUMBERS = [*NUMBERS, *(f"log_{name}" for name in NUMBERS)]
PEER_RATES, PEER_BATCHES = (1e-3, 1e-2), (256, 1024)

Curve = list[tuple[float, float]]
"""Seconds and AUC after each epoch."""


def read(file: Path) -> pl.DataFrame:
    people = pd.read_csv(file, names=COLUMNS, skipinitialspace=True, comment="|")
    return pl.from_pandas(people).select(
        *CATEGORIES,
        pl.col(NUMBERS).cast(pl.Float64),
        list_id=pl.row_index().cast(pl.String),
        position=1,
        item_id=pl.lit("person"),
        click=pl.col("income").str.starts_with(">"),
    )


def ours(
    name: str, epochs: int, train: Path, tune: list[Path], test: pl.DataFrame
) -> tuple[float, float]:
    settings = EvaluatorSettings(name=name, members=1, epochs=epochs, crosses=CROSSES)
    start = time.process_time()
    model = train_evaluator([train], tune, FEATURES, TrainingSettings(evaluator=settings))
    return time.process_time() - start, roc_auc_score(test["click"], model.predict(test))


def peer_inputs(rows: pl.DataFrame, train: pl.DataFrame) -> dict[str, np.ndarray]:
    """Codes from 1, with 0 for unseen values, and numbers both plain and as logarithms."""
    coder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, dtype=np.int64)
    codes = coder.fit(train[CATEGORIES].to_numpy()).transform(rows[CATEGORIES].to_numpy()) + 1
    known, given = (
        np.hstack([r[NUMBERS].to_numpy(), np.log1p(r[NUMBERS].to_numpy())]) for r in (train, rows)
    )
    numbers = StandardScaler().fit(known).transform(given).astype(np.float32)
    return dict(zip(CATEGORIES + PEER_NUMBERS, [*codes.T, *numbers.T], strict=True))


def peer(train: pl.DataFrame, test: pl.DataFrame, rate: float, batch: int, loader: bool) -> Curve:
    """With its own data loader, or with batches cut from tensors that are already in memory."""
    torch.manual_seed(0)
    inputs, labels = peer_inputs(train, train), train["click"].to_numpy().astype(np.float32)
    features = [DenseFeature(name) for name in PEER_NUMBERS] + [
        SparseFeature(name, int(inputs[name].max()) + 1, EMBEDDING_DIM) for name in CATEGORIES
    ]
    model = WideDeep(features, features, {"dims": [64, 32, 16]})
    trainer = CTRTrainer(model, optimizer_params={"lr": rate, "weight_decay": 1e-5})
    tested = {name: torch.tensor(values) for name, values in peer_inputs(test, train).items()}
    batches, _, _ = DataGenerator(inputs, labels).generate_dataloader(
        inputs, labels, inputs, labels, batch_size=batch
    )
    curve, seconds = [], 0.0
    for _ in range(EPOCHS):
        start = time.process_time()
        with redirect_stderr(io.StringIO()):  # its progress bar
            trainer.train_one_epoch(batches if loader else _cut(inputs, labels, batch))
        seconds += time.process_time() - start
        curve.append((seconds, roc_auc_score(test["click"], model.eval()(tested).detach())))
    return curve


def _cut(
    inputs: dict[str, np.ndarray], labels: np.ndarray, batch: int
) -> Iterator[tuple[dict[str, torch.Tensor], torch.Tensor]]:
    for rows in torch.randperm(len(labels)).split(batch):
        yield (
            {n: torch.from_numpy(v)[rows] for n, v in inputs.items()},
            torch.from_numpy(labels)[rows],
        )


def print_race(name: str, curves: Iterable[Curve]) -> None:
    points = [point for curve in curves for point in curve]
    firsts = [min((s for s, auc in points if auc >= level), default=None) for level in LEVELS]
    cells = [f"{seconds:.2f} s" if seconds else "not reached" for seconds in firsts]
    print(f"| {name} | {' | '.join(cells)} | {max(auc for _, auc in points):.4f} |")


def main(folder: Path) -> None:
    torch.set_num_threads(1)
    people, test = read(folder / "adult.data.gz"), read(folder / "adult.test.gz")
    tune, train = people.head(len(people) // 10), people.slice(len(people) // 10)
    with TemporaryDirectory() as scratch:
        train.write_parquet(trained := Path(scratch) / "train.parquet")
        tune.write_parquet(tuned := Path(scratch) / "tune.parquet")
        print("| Evaluator | Test AUC |\n|---|---|")
        for name in ("wide", "deep", "wide_deep", "default"):
            _, auc = ours(name, EvaluatorSettings().epochs, trained, [tuned], test)
            print(f"| `{name}` | {auc:.4f} |")
        curve = [
            ours("wide_deep", epochs + 1, trained, [], test) for epochs in [*range(EPOCHS)] * TURNS
        ]
    print(f"\n| Wide & Deep | {' | '.join(f'To AUC {level}' for level in LEVELS)} | Best AUC |")
    print("|---" * (len(LEVELS) + 2) + "|")
    print_race("evalgen", [curve])
    for name, loader in {"torch-rechub": True, "torch-rechub, without its loader": False}.items():
        tried = [*product(PEER_RATES, PEER_BATCHES)] * TURNS
        print_race(name, (peer(train, test, rate, batch, loader) for rate, batch in tried))


if __name__ == "__main__":
    typer.run(main)
