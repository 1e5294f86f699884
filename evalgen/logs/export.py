"""Writes a table in the format that a file's name asks for."""

import gzip
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, cast

import polars as pl
import pyarrow.parquet as pq

from evalgen.errors import EvalgenError
from evalgen.store import written_aside

_FORMULA = r"^\s*[-+=@]|^[\t\r]"
_NUMBER = r"^[-+]?[\d.,]+([eE][-+]?\d+)?$"


def _write_delimited(pieces: Iterator[pl.DataFrame], file: IO[bytes], separator: str) -> None:
    for n, piece in enumerate(pieces):
        _for_spreadsheets(piece).write_csv(file, include_header=n == 0, separator=separator)


def _write_json_lines(pieces: Iterator[pl.DataFrame], file: IO[bytes]) -> None:
    for piece in pieces:
        piece.write_ndjson(file)


def _write_parquet(pieces: Iterator[pl.DataFrame], file: IO[bytes]) -> None:
    first = next(pieces).to_arrow()
    with pq.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for piece in pieces:
            writer.write_table(piece.to_arrow())


_WRITERS: dict[str, Callable[[Iterator[pl.DataFrame], IO[bytes]], None]] = {
    ".csv": partial(_write_delimited, separator=","),
    ".tsv": partial(_write_delimited, separator="\t"),
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
    ".parquet": _write_parquet,
}


def check_output(path: Path) -> None:
    """Refuse an output that cannot be written, before the work that fills it."""
    if _suffix(path) not in _WRITERS or path.name.lower().endswith(".parquet.gz"):
        raise EvalgenError(f"{path} must end in one of {', '.join(_WRITERS)}, or text in .gz.")
    if not path.parent.is_dir():
        raise EvalgenError(f"There is no folder {path.parent}. Make it first.")


def write_table(pieces: Iterable[pl.DataFrame], path: Path) -> None:
    """Write one or more frames with the same columns. The file appears whole or not at all."""
    check_output(path)
    zipped = path.suffix.lower() == ".gz"
    with (
        written_aside(path) as aside,
        gzip.open(aside, "wb", 6) if zipped else aside.open("wb") as file,
    ):
        _WRITERS[_suffix(path)](iter(pieces), cast(IO[bytes], file))


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _for_spreadsheets(table: pl.DataFrame) -> pl.DataFrame:
    """Nested values become JSON, and text that would run as a formula gets a leading `'`."""
    names = _defused(pl.Series(table.columns))
    columns = (_as_json(column) if column.dtype.is_nested() else column for column in table)
    return pl.DataFrame(
        (_defused(column) if column.dtype == pl.String else column).alias(name)
        for column, name in zip(columns, names, strict=True)
    )


def _as_json(column: pl.Series) -> pl.Series:
    wrapped = column.alias("v").to_frame().to_struct().struct.json_encode()
    return wrapped.str.slice(len('{"v":')).str.head(-1).replace("null", None)


def _defused(texts: pl.Series) -> pl.Series:
    runs = texts.str.contains(_FORMULA) & ~texts.str.contains(_NUMBER)
    return ("'" + texts).zip_with(runs.fill_null(False), texts) if runs.any() else texts
