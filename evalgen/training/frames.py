"""Training from a data frame, for a notebook. No project is needed, and no gate is passed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import polars as pl

from evalgen.datasets.splits import train_and_tune
from evalgen.logs.files import read_rows
from evalgen.models.evaluator import Evaluator
from evalgen.settings import Settings
from evalgen.training.evaluator import train_evaluator


def rows_of(frame: pl.DataFrame | pd.DataFrame, settings: Settings) -> pl.DataFrame:
    """A log's sound lists, read by the same rules as a file. This is what `predict` takes."""
    with TemporaryDirectory() as folder:
        file = Path(folder, "frame.parquet")
        pl.DataFrame(_unmixed(frame)).write_parquet(file)
        return read_rows(file, settings)


def _unmixed(frame: pl.DataFrame | pd.DataFrame) -> pl.DataFrame | pd.DataFrame:
    """A pandas column may hold both `7` and `"7"`. Parquet cannot, so it gets them as text."""
    if isinstance(frame, pl.DataFrame):
        return frame
    mixed = {
        str(name): values.map(str, na_action="ignore")
        for name, values in frame.items()
        if values.dtype == object and not values.map(pd.api.types.is_list_like).any()
    }
    return frame.assign(**mixed)


def train_on_frame(frame: pl.DataFrame | pd.DataFrame, settings: Settings) -> Evaluator:
    """An evaluator trained on a log with one row per shown item."""
    with as_shards(rows_of(frame, settings)) as (train, tune):
        return train_evaluator(
            train,
            tune,
            settings.features,
            settings.training,
            settings.gate.control,
            settings.outcomes,
        )


@contextmanager
def as_shards(rows: pl.DataFrame) -> Iterator[tuple[list[Path], list[Path]]]:
    """The lists as a train and a tune shard in a temporary folder."""
    with TemporaryDirectory() as folder:
        files = Path(folder, "train.parquet"), Path(folder, "tune.parquet")
        for part, file in zip(train_and_tune(rows), files, strict=True):
            part.write_parquet(file)
        yield [files[0]], [files[1]]
