"""Parquet, with its own types."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from evalgen.logs.formats.source import ORIGIN, check_width

_BATCH_VALUES = 2_000_000


def read_parquet(path: Path) -> Iterator[pa.Table]:
    file = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
    check_width(len(file.schema_arrow))
    return numbered(batches_of(file))


def batches_of(file: pq.ParquetFile) -> Iterator[pa.RecordBatch]:
    """Batches of a few million values, however wide the file is and however long its arrays.

    None spans two row groups, which Arrow cannot do for a list of dictionary-encoded values.
    """
    for n in range(file.num_row_groups):
        group = file.metadata.row_group(n)
        values = sum(group.column(c).num_values for c in range(group.num_columns))
        size = min(group.num_rows, _BATCH_VALUES * group.num_rows // max(1, values))
        yield from file.iter_batches(1 + size, [n], use_threads=False)


def numbered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Sound rows, which count as lines from 1."""
    first = 1
    for batch in batches:
        sound = [pa.nulls(len(batch), field.type) for field in list(ORIGIN)[1:]]
        # DuckDB would round the widest decimals, which may be ids.
        own = (c.cast(pa.string()) if pa.types.is_decimal256(c.type) else c for c in batch.columns)
        lines = pa.array(np.arange(first, first + len(batch)))
        yield pa.table([lines, *sound, *own], [*ORIGIN.names, *batch.schema.names])
        first += len(batch)
