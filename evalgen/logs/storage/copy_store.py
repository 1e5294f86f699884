"""The folder of stored copies, each under the id that `kept.files` gives it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from evalgen.errors import EvalgenError
from evalgen.logs import sql
from evalgen.logs.formats.copies import ArchivedLog
from evalgen.logs.parsing.table import RawTable
from evalgen.logs.select import query_for
from evalgen.logs.storage.database import DATABASE_FILE
from evalgen.logs.storage.erased import selected_without_erased, without_erased, without_traces
from evalgen.logs.storage.index import save_index
from evalgen.settings import Settings


class DamagedCopy(EvalgenError):
    def __init__(self, copy: Path) -> None:
        super().__init__(
            f"the stored copy {copy} is missing or damaged. Put it back from a backup if you can, "
            f"and delete {DATABASE_FILE} either way. The log file is then read again if it is "
            "still there; if not, `evalgen withdraw` it to go on without it."
        )


@dataclass(frozen=True)
class CopyStore:
    db: sql.Database
    folder: Path
    settings: Settings
    _intact: set[str] = field(default_factory=set)

    def entry(self, file: int, value: str) -> Any:
        """A value (SQL) from the copy's row in `kept.files`."""
        return sql.one(self.db, f"SELECT {value} FROM kept.files WHERE id = ? LIMIT 1", file)

    def table_of(self, file: int) -> RawTable:
        """The copy, if it is as it was written. Those of version 0.1.0 have no checksum."""
        name, header, checksum = self.entry(file, "(copy, header, checksum)")
        copy = ArchivedLog(self.folder / name, header)
        if name not in self._intact and not _is_intact(copy, checksum):
            raise DamagedCopy(copy.file)
        self._intact.add(name)
        return RawTable(self.db, copy, self.settings.logs)

    def is_queried(self, file: int) -> bool:
        return query_for(self.table_of(file), self.entry(file, "path")) is not None

    @contextmanager
    def reading(self, file: int) -> Iterator[RawTable]:
        """What is loaded of a copy: itself, or its query's result. Erases from the copy first."""
        path, memory_mb = self.entry(file, "path"), self.settings.training.memory_mb
        table = self.table_of(file)
        if query := query_for(table, path):
            try:
                kept, result = selected_without_erased(table, path, query, memory_mb)
            except EvalgenError:
                self.put(file, without_traces(table, path, query).copy)
                raise
        else:
            kept = result = without_erased(table, path)
        self.put(file, kept.copy)
        try:
            yield result
        except EvalgenError as error:
            if not result.copy.selected:
                raise
            raise EvalgenError(f"{error} That is said of its query's sorted result.") from error
        finally:
            if result is not kept:
                result.copy.file.unlink()

    def put(self, file: int, copy: ArchivedLog) -> None:
        if self.entry(file, "copy") != copy.file.name:
            self._intact.add(copy.file.name)
            self.db.execute(
                "UPDATE kept.files SET copy = ?, header = ?, checksum = ? WHERE id = ?",
                [copy.file.name, copy.header, copy.checksum(), file],
            )

    def keep_only(self, file: int, condition: str) -> None:
        self.put(file, self.table_of(file).copy.where(self.db, condition))

    def holds_all_of(self, file: int, older: int) -> bool:
        """Whether a copy has every sound line of an older one, as when its file has grown."""
        new, old = self.table_of(file).copy, self.table_of(older).copy
        lines = "SELECT hash(*COLUMNS('^c')) FROM {} WHERE _fault IS NULL".format
        lacking = f"FROM ({lines(old.rows)} EXCEPT {lines(new.rows)}) LIMIT 1"
        return new.header == old.header and sql.one(self.db, lacking) is None

    def sweep(self) -> None:
        """Save the index, then delete the copies that were replaced, refused or cut short."""
        kept = save_index(self.db, self.folder.parent).copies
        for file in self.folder.iterdir():
            if file.name not in kept:
                file.unlink()


def _is_intact(copy: ArchivedLog, checksum: str | None) -> bool:
    try:
        return checksum == copy.checksum() if checksum else bool(pq.read_metadata(copy.file))
    except OSError, pa.ArrowException:
        return False
