"""The warehouse's own copy of a log file: every column and line, as Parquet.

All else is derived from copies, so new settings can be applied after the files are gone.
"""

import glob
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path, PurePath
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq

from evalgen.errors import EvalgenError
from evalgen.logs import sql
from evalgen.logs.formats.delimited import read_delimited
from evalgen.logs.formats.json_lines import read_json_lines
from evalgen.logs.formats.parquet import read_parquet
from evalgen.logs.formats.source import COMPRESSIONS, ORIGIN
from evalgen.logs.names import plain
from evalgen.settings.logs import LogSettings
from evalgen.store import flush

SELECTED = "\0selected"
"""The name of an empty last column that marks the result of a query."""
FORMATS = {
    ".csv": "delimited", ".tsv": "delimited",
    ".jsonl": "json", ".ndjson": "json", ".json": "json",
    ".parquet": "parquet", ".pq": "parquet",
}  # fmt: skip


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
        # Escaped, or DuckDB would read the folder's name as a pattern.
        return f"read_parquet({sql.text(glob.escape(str(self.file)))}, hive_partitioning = false)"

    def checksum(self) -> str:
        with self.file.open("rb") as file:
            return hashlib.file_digest(file, "sha1").hexdigest()

    def where(self, db: sql.Database, condition: str) -> ArchivedLog:
        """A new copy beside this one, with the rows that meet `condition`."""
        kept = replace(self, file=_new_file(self.file.parent))
        db.execute(f"COPY (FROM {self.rows} WHERE {condition}) TO {sql.text(kept.file)}")
        _make_durable(kept.file)
        return kept


def format_named(path: PurePath) -> str | None:
    uncompressed = path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path
    return FORMATS.get(uncompressed.suffix.lower())


def make_copy(
    paths: Sequence[Path],
    form: str | None,
    partitions: Mapping[str, str],
    folder: Path,
    db: sql.Database,
    settings: LogSettings,
) -> ArchivedLog:
    """Only files of JSON Lines can share a copy. The `partitions` become columns."""

    def tables() -> Iterator[pa.Table]:
        """Faults in reading are the file's. Those in writing the copy are the disk's."""
        try:
            for table in _read(paths, form, db, settings):
                yield _with_partitions(table, partitions)
        except UnicodeError as error:
            raise EvalgenError(
                f"it is not {settings.encoding.upper()} text. Name its encoding, such as cp1252 or "
                "utf-16, in the setting logs.encoding (for `init`, with --encoding)."
            ) from error
        except (OSError, pa.ArrowException) as error:
            raise EvalgenError(
                f"it cannot be read ({error}). If it is still being written, ingest again later."
            ) from error

    return write_copy(tables(), folder)


def write_copy(tables: Iterator[pa.Table], folder: Path) -> ArchivedLog:
    first = next(tables, ORIGIN.empty_table())
    own = list(first.schema)[len(ORIGIN) :]
    copy = ArchivedLog(_new_file(folder), [field.name for field in own])
    schema = pa.schema([*ORIGIN, *((f"c{n}", field.type) for n, field in enumerate(own))])
    writer = pq.ParquetWriter(
        copy.file, schema, compression="lz4", use_dictionary=False, write_statistics=["_fault"]
    )
    with writer, ThreadPoolExecutor(1) as background:  # writes a table while the next is read
        written = background.submit(lambda: None)
        for table in filter(len, chain([first], tables)):
            written.result()
            written = background.submit(writer.write_table, pa.table(table.columns, schema=schema))
        written.result()
    pa.default_memory_pool().release_unused()
    _make_durable(copy.file)
    return copy


def _read(
    paths: Sequence[Path], form: str | None, db: sql.Database, settings: LogSettings
) -> Iterator[pa.Table]:
    match form:
        case "delimited":
            return read_delimited(paths[0], settings)
        case "json":
            return read_json_lines(paths, db)
        case "parquet":
            return read_parquet(paths[0])
    raise EvalgenError(f"its name ends in none of {', '.join(FORMATS)}. Rename or convert it.")


def _with_partitions(table: pa.Table, partitions: Mapping[str, str]) -> pa.Table:
    """They go first, as a ragged row is read from its right. A file's own column wins."""
    for name, value in reversed(dict(partitions).items()):
        if plain(name) not in map(plain, table.column_names[len(ORIGIN) :]):
            table = table.add_column(len(ORIGIN), name, pa.repeat(value, len(table)))
    return table


def _new_file(folder: Path) -> Path:
    return folder / f"{uuid4().hex}.parquet"


def _make_durable(file: Path) -> None:
    flush(file)
    flush(file.parent)
