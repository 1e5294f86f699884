"""Adds predictions to each row of a log, a piece at a time."""

import os
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
from numpy.typing import ArrayLike, NDArray

from evalgen.logs import sql
from evalgen.logs.files import LoadedLog, load_log
from evalgen.logs.formats.parquet import batches_of
from evalgen.logs.parsing.schema import COLUMN_TYPES
from evalgen.project import Project
from evalgen.settings import Settings

PROBABILITY = "click_probability"
_THREADS = min(os.cpu_count() or 1, 8)

PredictRows = Callable[[pl.DataFrame], ArrayLike]


def score_log(
    path: Path,
    settings: Settings,
    project: Project | None,
    predict: PredictRows,
    outcomes: Sequence[str] = ("click",),
) -> Iterator[pl.DataFrame]:
    """The log's own rows with each outcome's prediction: null in broken lists and unshown rows.

    `predict` gives [rows, outcomes].
    A log whose lines are events or whole lists comes back as one row per shown item.
    """
    names = [_column_for(outcome, settings) for outcome in outcomes]
    with load_log(path, settings, project, need_click=False) as log:
        scored = _scored(log.whole_lists("traced"), predict, names)
        if log.projection.source == log.table.copy.rows:
            yield from _own_rows(log, _by_line(log, scored, names), names)
        else:
            counts = log.db.sql("SELECT count(COLUMNS(* EXCLUDE (_place))) FROM impressions").pl()
            filled = [column.name for column in counts if column.item()]
            as_logged = [pl.col("position") - pl.col("_shift")]
            if "incoming_position" in log.schema.optional:
                as_logged.append(pl.col("incoming_position") - pl.col("_incoming_shift"))
            yield from (rows.with_columns(as_logged)[[*filled, *names]] for rows in scored)


def _column_for(outcome: str, settings: Settings) -> str:
    """It replaces a column of that name, as from an earlier scoring, but never a feature."""
    name = f"expected_{outcome}"
    while name in (*settings.features.kinds, *settings.outcomes):
        name += "_2"
    return PROBABILITY if outcome == "click" else name


def _scored(
    pieces: Iterator[pl.DataFrame], predict: PredictRows, names: list[str]
) -> Iterator[pl.DataFrame]:
    """The pieces in order. A few are predicted at once, as the model releases Python's lock."""

    def score(rows: pl.DataFrame) -> pl.DataFrame:
        predicted = np.asarray(predict(rows), np.float32).reshape(len(rows), len(names))
        return rows.with_columns(map(pl.Series, names, predicted.T, strict=True))

    with ThreadPoolExecutor(_THREADS) as pool:
        running: deque[Future[pl.DataFrame]] = deque()
        for rows in pieces:
            running.append(pool.submit(score, rows))
            if len(running) > _THREADS:
                yield running.popleft().result()
        yield from (future.result() for future in running)


def _by_line(
    log: LoadedLog, scored: Iterator[pl.DataFrame], names: list[str]
) -> NDArray[np.float32]:
    """The predictions for each line of the file, or NaN."""
    lines = 1 + sql.one(log.db, "SELECT max(_line) FROM logged")
    found = np.full((lines, len(names)), np.nan, np.float32)
    for rows in scored:
        found[rows["_line"].to_numpy()] = rows[names].to_numpy()
    repeats = "SELECT logged._line, merged._line FROM logged JOIN merged USING (list_id, position)"
    for batch in log.db.sql(repeats).to_arrow_reader():
        found[batch[0].to_numpy()] = found[batch[1].to_numpy()]
    return found


def _own_rows(
    log: LoadedLog, by_line: NDArray[np.float32], names: list[str]
) -> Iterator[pl.DataFrame]:
    """The copy under its own header. Text that was read as numbers becomes numbers again."""
    types = {name: COLUMN_TYPES[kind].parsed for name, kind in log.schema.rows.items()}
    parsed = {raw.sql: types[name] for name, raw in log.projection.columns.items()}
    file, columns, uses = log.table.copy.file, [], Counter[str]()
    for n, (name, raw) in enumerate(log.table.own):
        is_numeric = raw.type == "VARCHAR" and parsed.get(raw.sql) in ("DOUBLE", "BIGINT")
        column = _as_numbers(file, f"c{n}") if is_numeric else pl.col(f"c{n}")
        uses[name] += 1
        columns.append(column.alias(name if uses[name] == 1 else f"{name}_{uses[name]}"))
    for rows in map(pl.DataFrame, batches_of(pq.ParquetFile(file))):
        predicted = zip(names, by_line[rows["_line"].to_numpy()].T, strict=True)
        scores = (pl.Series(name, values, nan_to_null=True) for name, values in predicted)
        yield rows.select(columns).with_columns(scores)


def _as_numbers(file: Path, column: str) -> pl.Expr:
    """The first reading that fits every value of a column of text."""
    texts = pl.col(column)
    flags = texts.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None)
    numbers = (texts.cast(kind, strict=False) for kind in (pl.Int64, pl.Float64))
    for reading in (*numbers, flags):
        pieces = map(pl.DataFrame, pq.ParquetFile(file).iter_batches(columns=[column]))
        if all(rows.select(reading.count() == (texts != "").sum()).item() for rows in pieces):
            return reading
    return texts
