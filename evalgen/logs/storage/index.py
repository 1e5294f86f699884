"""`index.json`: the tables of the schema `kept`, from which a lost database is rebuilt."""

from pathlib import Path
from typing import Any, Self

import pyarrow as pa
from pydantic import BaseModel, ValidationError

from evalgen.logs import sql
from evalgen.store import write_atomically

INDEX_FILE = "index.json"


class Index(BaseModel):
    saves: int = 0
    """Counts the versions of the file. A database that knows of fewer is an old one."""
    tables: dict[str, list[dict[str, Any]]] = {}

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """None if the file is missing or damaged."""
        try:
            return cls.model_validate_json((folder / INDEX_FILE).read_bytes())
        except FileNotFoundError, ValidationError:
            return None

    @classmethod
    def of(cls, db: sql.Database) -> Self:
        names = sql.column(db, "SELECT table_name FROM duckdb_tables WHERE schema_name = 'kept'")
        tables = {name: _rows(db, f"FROM kept.{name} ORDER BY ALL") for name in names}
        return cls(saves=_rows(db, "FROM meta")[0].get("saves", 0), tables=tables)

    @property
    def copies(self) -> set[str]:
        return {file["copy"] for file in self.tables.get("files", [])}

    def load_into(self, db: sql.Database) -> None:
        db.execute("UPDATE meta SET saves = ?", [self.saves])
        for name in (name for name, rows in self.tables.items() if rows):
            db.register("saved", pa.Table.from_pylist(self.tables[name]))
            db.execute(f"INSERT INTO kept.{name} BY NAME FROM saved")


def save_index(db: sql.Database, folder: Path) -> Index:
    """The database counts the save first, so that a crash never leaves it behind the file."""
    index, saved = Index.of(db), Index.read(folder)
    if saved is None or saved.tables != index.tables:
        index.saves += 1
        db.execute("UPDATE meta SET saves = ?", [index.saves])
        write_atomically(folder / INDEX_FILE, index.model_dump_json())
    return index


def _rows(db: sql.Database, query: str) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = db.sql(query).to_arrow_table().to_pylist()
    return rows
