"""From rows to a release in one call, without the gate, for benchmarks of what comes after it."""

from pathlib import Path

import polars as pl

from evalgen.models.export import export_release
from evalgen.schema.columns import Features
from evalgen.settings.training import TrainingSettings
from evalgen.training.evaluator import train_evaluator
from evalgen.training.frames import as_shards
from evalgen.training.generator import train_generator


def release(rows: pl.DataFrame, features: Features, settings: TrainingSettings, to: Path) -> None:
    with as_shards(rows) as (train, tune):
        evaluator = train_evaluator(train, tune, features, settings)
        generator = train_generator(evaluator, train, tune, settings)
        export_release(to, evaluator, generator, train + tune)
