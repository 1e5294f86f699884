"""Reads one log file by the warehouse's rules, without storing it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from evalgen.errors import EvalgenError
from evalgen.features.facts import FACTS, ITEMS, USERS
from evalgen.logs import sql
from evalgen.logs.parsing.schema import Schema
from evalgen.logs.parsing.table import Projection, RawTable
from evalgen.logs.select import query_for, selected
from evalgen.logs.sources import LogFile
from evalgen.logs.storage import ledger, loading
from evalgen.logs.storage.database import add_up_outcomes, create_tables
from evalgen.logs.warehouse import Warehouse
from evalgen.progress import say
from evalgen.project import Project
from evalgen.ranking.tables import Tables
from evalgen.settings import Settings

_PIECE_BYTES = 8 << 20


@dataclass(frozen=True)
class LoadedLog:
    """A file in a warehouse of its own."""

    db: sql.Database
    schema: Schema
    table: RawTable
    projection: Projection
    """The file's shown items."""

    def whole_lists(self, view: str) -> Iterator[pl.DataFrame]:
        """The view's rows in order, a few megabytes at a time, with no list cut in two."""
        sample = self.db.sql(f"FROM {view} LIMIT 1000").pl()
        size = 1 + int(_PIECE_BYTES * len(sample) / (1 + sample.estimated_size()))
        unfinished = sample.clear()
        for batch in self.db.sql(f"FROM {view} ORDER BY list_id, position").to_arrow_reader(size):
            rows = pl.concat([unfinished, pl.DataFrame(batch)], rechunk=True)
            cut = rows["list_id"].index_of(rows["list_id"][-1])
            if cut:
                yield rows[:cut]
            unfinished = rows[cut:]
        yield unfinished


def read_rows(
    path: Path, settings: Settings, *, need_click: bool = True, project: Project | None = None
) -> pl.DataFrame:
    """The file's sound lists: one row per shown item, a list's rows adjacent and in order.

    Features that the file lacks are taken from `project`'s tables of items and users.
    """
    pieces = read_batches(path, settings, need_click=need_click, project=project)
    return pl.concat(pieces, rechunk=True)


def read_batches(
    path: Path, settings: Settings, *, need_click: bool = True, project: Project | None = None
) -> Iterator[pl.DataFrame]:
    """The same rows in pieces of whole lists, in order of `list_id`, within the memory budget."""
    with load_log(Path(path), settings, project, need_click=need_click) as log:
        yield from log.whole_lists("impressions")


@contextmanager
def load_log(
    path: Path, settings: Settings, project: Project | None, *, need_click: bool
) -> Iterator[LoadedLog]:
    if not path.is_file():
        raise EvalgenError(f"{path} is not a file.")
    schema = Schema.of(settings)
    with scratch(settings.training.memory_mb) as (db, folder):
        create_tables(db, schema)
        with loading.blaming(path):
            table = read_table(LogFile(path.absolute(), str(path.absolute())), folder, db, settings)
            projections = loading.projections_of(table, "", schema, need_click=need_click)
            loading.insert(db, schema, projections, 1, path)
            ledger.settle(db, schema, 1)
            loading.refuse_if_broken(db, projections, 1)
        _report_on(db, path)
        db.execute("UPDATE ledger SET waiting = false WHERE waiting")
        if project and any((project.state / FACTS / name).exists() for name in (ITEMS, USERS)):
            _borrow_facts(db, schema, project)
        add_up_outcomes(db, schema)
        yield LoadedLog(db, schema, table, projections[0])


def forgetting(rows: pl.DataFrame, project: Project) -> pl.DataFrame:
    """The rows as a model may see them, in which the project's erased users are strangers."""
    aliases = Tables(project.state / FACTS).aliases(rows["user_id"].drop_nulls().unique())
    return rows.with_columns(pl.col("user_id").replace(aliases))


def read_table(file: LogFile, folder: Path, db: sql.Database, settings: Settings) -> RawTable:
    """A copy of the file in `folder`, or of what its query in `logs.select` gives."""
    table = RawTable(db, file.copy(folder, db, settings.logs), settings.logs)
    query = query_for(table, file.name)
    return selected(table, query, settings.training.memory_mb) if query else table


@contextmanager
def scratch(memory_mb: int) -> Iterator[tuple[sql.Database, Path]]:
    """A database and a folder that last as long as the block."""
    with TemporaryDirectory() as folder, sql.connect(memory_mb=memory_mb) as db:
        db.execute(f"SET temp_directory = {sql.text(folder)}")
        with sql.explained(Path(folder).parent, memory_mb):
            yield db, Path(folder)


def _report_on(db: sql.Database, path: Path) -> None:
    if not sql.one(db, "SELECT count(*) FROM ledger WHERE length IS DISTINCT FROM 0"):
        raise EvalgenError(f"{path} holds no lists.")
    if broken := sql.one(db, "SELECT count(DISTINCT list_id) FROM faults"):
        line, reason = sql.one(db, "SELECT min((_line, reason)) FROM faults")
        say(f"Broken lists in {path}: {broken:,}. The first is on line {line}: {reason}.")


def _borrow_facts(db: sql.Database, schema: Schema, project: Project) -> None:
    with Warehouse.open(project) as warehouse:
        for table in ("item_facts", "user_facts"):
            theirs = warehouse.schema.tables[table].items()
            shared = ", ".join(sql.name(name) for name, _ in theirs & schema.tables[table].items())
            # Below the file's own number, in their own order: a later file wins.
            facts = (
                f"SELECT _file - 1000000000 AS _file, {shared} FROM {table} WHERE _fault IS NULL"
            )
            db.register("borrowed", warehouse.db.sql(facts).to_arrow_table())
            db.execute(f"INSERT INTO {table} BY NAME FROM borrowed")
