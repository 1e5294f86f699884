"""The warehouse's own copy of a log file: every column and line, as Parquet.

All else is derived from copies, so new settings can be applied after the files are gone.
"""

import os
import zlib
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from evalgen.errors import EvalgenError
from evalgen.logs import sql
from evalgen.logs.formats.delimited import read_delimited
from evalgen.logs.formats.json_lines import read_json_lines
from evalgen.logs.formats.source import ORIGIN, RawBatches, Resume, check_width
from evalgen.logs.names import plain
from evalgen.settings.logs import LogSettings
from evalgen.store import flush

FORMATS = {
    ".csv": "delimited", ".tsv": "delimited",
    ".jsonl": "json", ".ndjson": "json", ".json": "json",
    ".parquet": "parquet", ".pq": "parquet",
}  # fmt: skip
SELECTED = "\0selected"
"""The name of an empty column that marks the result of a query. No file has such a name."""
_BATCH_VALUES = 2_000_000
_NO_VALUE = ("__HIVE_DEFAULT_PARTITION__", "NULL")


@dataclass(frozen=True)
class ArchivedLog:
    file: Path
    header: list[str]
    """The names of the columns `c0`, `c1` and so on, which may be empty or repeat."""

    @property
    def selected(self) -> bool:
        """Whether it is what a query of `logs.select` gave."""
        return SELECTED in self.header

    @property
    def rows(self) -> str:
        # The brackets keep DuckDB from reading the folder's name as a pattern.
        literal = "".join(f"[{c}]" if c in "*?[" else c for c in str(self.file))
        return f"read_parquet({sql.text(literal)}, hive_partitioning = false)"

    def where(self, db: sql.Database, condition: str) -> "ArchivedLog":
        """A new copy beside this one, with the rows that meet `condition`."""
        kept = ArchivedLog(_new_file(self.file.parent), self.header)
        db.execute(f"COPY (FROM {self.rows} WHERE {condition}) TO {sql.text(kept.file)}")
        _make_durable(kept.file)
        return kept


def format_of(path: Path) -> str | None:
    return FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def partitions_of(path: Path) -> dict[str, str]:
    """The columns of the `name=value` folders right above a file, as Hive and Spark write them."""
    found: dict[str, str] = {}
    for folder in path.absolute().parents:
        name, equals, value = os.fsencode(folder.name).decode(errors="replace").partition("=")
        if not (name and equals):
            break
        found = {unquote(name): "" if value in _NO_VALUE else unquote(value)} | found
    return found


def make_copy(
    path: Path, folder: Path, db: sql.Database, settings: LogSettings, resume: Resume | None = None
) -> ArchivedLog:
    with _reading(settings):
        source = _with_partitions(_open(path, db, settings, resume), partitions_of(path))
    copy = ArchivedLog(_new_file(folder), source.header)
    schema = pa.schema([*ORIGIN, *((f"c{n}", kind) for n, kind in enumerate(source.types))])
    writer = pq.ParquetWriter(
        copy.file, schema, compression="lz4", use_dictionary=False, write_statistics=["_fault"]
    )
    with writer, ThreadPoolExecutor(1) as background:  # writes a batch while the next is read
        written: Future[None] = background.submit(lambda: None)
        for columns in _blamed(source.batches, settings):
            written.result()
            written = background.submit(writer.write_table, pa.table(columns, schema=schema))
        written.result()
    pa.default_memory_pool().release_unused()
    _make_durable(copy.file)
    return copy


def _open(path: Path, db: sql.Database, settings: LogSettings, resume: Resume | None) -> RawBatches:
    match format_of(path):
        case "delimited":
            return read_delimited(path, settings, resume)
        case "json":
            return read_json_lines(path, db, resume)
        case "parquet":
            return _read_parquet(path)
    raise EvalgenError(f"its name ends in none of {', '.join(FORMATS)}. Rename or convert it.")


def _with_partitions(source: RawBatches, partitions: dict[str, str]) -> RawBatches:
    """They go first, as a ragged row is read from its right. A file's own column wins."""
    own = set(map(plain, source.header))
    added = {name: value for name, value in partitions.items() if plain(name) not in own}
    if not own or not added:
        return source
    first = len(ORIGIN)
    batches = (
        [*batch[:first], *(pa.repeat(v, len(batch[0])) for v in added.values()), *batch[first:]]
        for batch in source.batches
    )
    return RawBatches([*added, *source.header], [pa.string()] * len(added) + source.types, batches)


def batches_of(file: pq.ParquetFile) -> Iterator[pa.RecordBatch]:
    """Batches of a few million values, however wide the file is and however long its arrays."""
    if rows := file.metadata.num_rows:
        group = file.metadata.row_group(0)
        values = sum(group.column(n).num_values for n in range(group.num_columns))
        size = _BATCH_VALUES * max(1, group.num_rows) // max(1, values)
        yield from file.iter_batches(min(rows, 1 + size), use_threads=False)


def _read_parquet(path: Path) -> RawBatches:
    file = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
    check_width(len(file.schema_arrow))

    def batches() -> Iterator[list[pa.Array]]:
        first = 1
        for batch in batches_of(file):
            sound = [pa.nulls(len(batch), field.type) for field in list(ORIGIN)[1:]]
            yield [pa.array(np.arange(first, first + len(batch))), *sound, *batch.columns]
            first += len(batch)

    return RawBatches(file.schema_arrow.names, file.schema_arrow.types, batches())


def _blamed(batches: Iterator[list[pa.Array]], settings: LogSettings) -> Iterator[list[pa.Array]]:
    with _reading(settings):
        yield from (columns for columns in batches if len(columns[0]))


@contextmanager
def _reading(settings: LogSettings) -> Iterator[None]:
    """Blame the file for faults in reading it. Those in writing the copy are the disk's."""
    try:
        yield
    except UnicodeError as error:
        raise EvalgenError(
            f"it is not {settings.encoding.upper()} text. Name its encoding, such as cp1252 or "
            "utf-16, in the setting logs.encoding (for `init`, with --encoding)."
        ) from error
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        raise EvalgenError(
            f"it cannot be read ({error}). If it is still being written, ingest again later."
        ) from error


def _new_file(folder: Path) -> Path:
    return folder / f"{uuid4().hex}.parquet"


def _make_durable(file: Path) -> None:
    flush(file)
    flush(file.parent)
