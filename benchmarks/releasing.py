"""From rows to a release in one call, without the gate, for benchmarks of what comes after it."""

import tempfile
from pathlib import Path

import polars as pl

from evalgen.inference.schema import Features
from evalgen.models.export import export_release
from evalgen.settings.training import TrainingSettings
from evalgen.training.evaluator import train_evaluator
from evalgen.training.generator import train_generator


def train_and_tune(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Whole lists in a shuffled order, with one in twenty set aside."""
    shuffled = rows.sort(pl.col("list_id").hash(), "position")
    aside = pl.col("list_id").hash(1) % 20 == 0
    return shuffled.filter(~aside), shuffled.filter(aside)


def release(rows: pl.DataFrame, features: Features, settings: TrainingSettings, to: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        train, tune = [Path(folder, "train.parquet")], [Path(folder, "tune.parquet")]
        for part, [file] in zip(train_and_tune(rows), (train, tune), strict=True):
            part.with_columns(_fold=pl.lit(-1, pl.Int8)).write_parquet(file)
        evaluator = train_evaluator(train, tune, features, settings)
        generator = train_generator(evaluator, train, tune, settings)
        export_release(to, evaluator, generator, train + tune)
