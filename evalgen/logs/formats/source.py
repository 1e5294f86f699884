"""What the reader of a format hands over, and the limits that all of them share."""

import gzip
from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from evalgen.errors import EvalgenError

MAX_COLUMNS = 2000

ORIGIN = pa.schema(
    [("_line", pa.int64()), ("_fault", pa.string()), ("_fields", pa.list_(pa.string()))]
)
"""Where a row stood, why it is malformed if it is, and then the fields that it had."""


@dataclass(frozen=True)
class RawBatches:
    header: list[str]
    types: list[pa.DataType]
    batches: Iterator[list[pa.Array]]
    """The `ORIGIN` columns, then the file's own."""


class Resume(NamedTuple):
    """The start of a line in an uncompressed text file. What precedes it is not read."""

    line: int
    byte: int


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def open_bytes(path: Path) -> gzip.GzipFile | BufferedReader:
    return gzip.open(path) if is_gzipped(path) else path.open("rb")


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise EvalgenError(f"it has over {MAX_COLUMNS:,} columns. Export fewer.")
