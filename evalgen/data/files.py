"""Reads one log file by the warehouse's rules, without storing it."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from evalgen.data import sql
from evalgen.data.formats.copies import make_copy
from evalgen.data.parsing.layouts import Part
from evalgen.data.parsing.schema import Schema
from evalgen.data.parsing.table import Table
from evalgen.data.storage import ledger, loading
from evalgen.data.storage.database import create_tables, define_impressions
from evalgen.data.warehouse import Warehouse
from evalgen.errors import EvalgenError
from evalgen.progress import say
from evalgen.project import Project
from evalgen.settings import Settings

PROBABILITY = "click_probability"


def read_rows(
    path: Path, settings: Settings, *, need_click: bool = True, project: Project | None = None
) -> pl.DataFrame:
    """The file's sound lists: one row per shown item, a list's rows adjacent and in order.

    Features that the file lacks are taken from `project`'s tables of items and users.
    """
    with scratch(settings.training.memory_mb) as (db, folder):
        _load(db, folder, Path(path), Schema.of(settings), project, need_click)
        return _rows(db)


def score_log(
    path: Path, settings: Settings, project: Project, predict: Callable[[pl.DataFrame], ArrayLike]
) -> pl.DataFrame:
    """The log's own rows with `click_probability`, which is null in broken lists.

    A log whose lines are events or whole lists comes back as one row per shown item.
    """
    schema = Schema.of(settings)
    with scratch(settings.training.memory_mb) as (db, folder):
        table, [part, *_] = _load(db, folder, path, schema, project, need_click=False)
        rows = _rows(db)
        rows = rows.with_columns(pl.Series(PROBABILITY, np.asarray(predict(rows))))
        if part.source != table.copy.rows:
            return rows.select(column for column in rows if column.count())
        db.register("scores", rows.select("list_id", "position", PROBABILITY).to_arrow())
        scores = db.sql(f"""
            SELECT scores.{PROBABILITY} FROM logged LEFT JOIN scores USING (list_id, position)
            ORDER BY _line""").pl()
        return _own_rows(table, part, schema).with_columns(scores)


@contextmanager
def scratch(memory_mb: int) -> Iterator[tuple[sql.Database, Path]]:
    """A database and a folder that last as long as the block."""
    with TemporaryDirectory() as folder, sql.connect(memory_mb=memory_mb) as db:
        db.execute(f"SET temp_directory = {sql.text(folder)}")
        yield db, Path(folder)


def _load(
    db: sql.Database,
    folder: Path,
    path: Path,
    schema: Schema,
    project: Project | None,
    need_click: bool,
) -> tuple[Table, list[Part]]:
    if not path.is_file():
        raise EvalgenError(f"{path} is not a file.")
    create_tables(db, schema)
    with loading.blaming(path):
        table = Table(db, make_copy(path, folder, db, schema.logs), schema.logs)
        parts = loading.parts_of(table, "", schema, need_click=need_click)
        loading.insert(db, schema, parts, 1)
        ledger.settle(db, schema, 1)
        loading.refuse_if_broken(db, parts, 1)
    if not sql.one(db, "SELECT count(*) FROM ledger"):
        raise EvalgenError(f"{path} holds no lists.")
    if broken := sql.one(db, "SELECT count(DISTINCT list_id) FROM faults"):
        line, reason = sql.one(db, "SELECT min((_line, reason)) FROM faults")
        say(f"Broken lists in {path}: {broken:,}. The first is on line {line}: {reason}.")
    db.execute("UPDATE ledger SET waiting = false WHERE waiting")
    features = map(sql.name, schema.context | schema.item)
    if project and not all(sql.has_values(db, "logged", feature) for feature in features):
        _borrow_facts(db, schema, project)
    define_impressions(db, schema)
    return table, parts


def _rows(db: sql.Database) -> pl.DataFrame:
    rows: pl.DataFrame = db.sql("FROM impressions ORDER BY list_id, position").pl()
    return rows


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


def _own_rows(table: Table, part: Part, schema: Schema) -> pl.DataFrame:
    """The copy under its own header. Text that was read as numbers becomes numbers again."""
    kinds = {cell.sql: schema.rows[name] for name, cell in part.cells.items()}
    stored = pl.read_parquet(table.copy.file, glob=False).sort("_line")
    columns, uses = [], Counter[str]()
    for n, (name, cell) in enumerate(table.own):
        column = stored[f"c{n}"]
        if column.dtype == pl.String and kinds.get(cell.sql) in ("position", "click", "number"):
            column = _as_numbers(column)
        uses[name] += 1
        columns.append(column.alias(name if uses[name] == 1 else f"{name}_{uses[name]}"))
    return pl.DataFrame(columns)


def _as_numbers(texts: pl.Series) -> pl.Series:
    for number_type in (pl.Int64, pl.Float64):
        numbers = texts.cast(number_type, strict=False)
        if numbers.count() == (texts != "").sum():
            return numbers
    flags = texts.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None)
    return flags if flags.count() == (texts != "").sum() else texts
