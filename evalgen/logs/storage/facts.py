"""What the tables of items and users say: as of each list's time, and as of now for serving."""

import math
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from evalgen.errors import EvalgenError
from evalgen.features.facts import ERASED, IS_ERASED, ITEMS, USERS, Row, version_of, write_facts
from evalgen.logs import sql
from evalgen.logs.parsing.schema import Schema
from evalgen.store import code_version, fingerprint, write_atomically, written_aside

_NOW = "now()::TIMESTAMP"


class FactTable(NamedTuple):
    name: str
    key: str
    kinds: dict[str, str]
    """Of the features that it has values for."""
    dated: bool

    def history(self) -> str:
        """SQL for each id's values from each `_since` on. Of equal times, the later file wins."""
        features = [*map(sql.name, self.kinds)]
        latest = ", ".join(f"max_by({name}, (_file, {name})) AS {name}" for name in features)
        stated = f"""(
            SELECT {self.key}, coalesce(timestamp, '-infinity') AS _since, {latest}
            FROM {self.name} WHERE _fault IS NULL GROUP BY 1, 2)"""
        if not self.dated:
            return stated
        carried = ", ".join(f"last_value({n} IGNORE NULLS) OVER w AS {n}" for n in features)
        return f"""(
            SELECT {self.key}, _since, {carried} FROM {stated}
            WINDOW w AS (PARTITION BY {self.key} ORDER BY _since))"""


def fact_tables(db: sql.Database, schema: Schema) -> dict[str, FactTable]:
    """Those that hold any values, by the name of their published file."""
    tables = {}
    for file, table, key, features in (
        (ITEMS, "item_facts", "item_id", schema.item),
        (USERS, "user_facts", "user_id", schema.context),
    ):
        if not sql.has_values(db, table, key):
            continue
        if known := {n: k for n, k in features.items() if sql.has_values(db, table, sql.name(n))}:
            tables[file] = FactTable(table, key, known, sql.has_values(db, table, "timestamp"))
    return tables


def with_facts(db: sql.Database, rows: str, schema: Schema) -> str:
    for table in fact_tables(db, schema).values():
        rows = _joined(rows, table)
    return rows


def publish_facts(db: sql.Database, schema: Schema, folder: Path) -> None:
    """Bring the files that the service reads in line with the warehouse's tables."""
    tables = fact_tables(db, schema)
    for name in (ITEMS, USERS):
        if name in tables:
            _publish(db, tables[name], schema, folder / name)
        else:
            for leftover in folder.glob(f"*{Path(name).stem}.*"):
                leftover.unlink()
    if erased := sql.column(db, "SELECT DISTINCT digest FROM kept.erased_users ORDER BY 1"):
        rows = ((digest, -math.inf, math.inf, 1) for digest in erased)
        _write(folder / ERASED, erased, IS_ERASED, rows)


def _joined(rows: str, table: FactTable) -> str:
    """Each feature as it stood when the list was shown, or stands now if the list has no time.

    A row's own value stands, unless the service filled it in and the table knows the id.
    """
    join = f"LEFT JOIN {table.history()} f ON r.{table.key} = f.{table.key}"
    if table.dated:
        join = f"ASOF {join} AND coalesce(r.timestamp, {_NOW}) >= f._since"
    features = {sql.name(name): sql.text(name) for name in table.kinds}
    filled = ", ".join(
        f"""if(list_contains(r._filled, {text}) AND f.{table.key} IS NOT NULL,
            f.{name}, coalesce(r.{name}, f.{name})) AS {name}"""
        for name, text in features.items()
    )
    return f"(SELECT r.* REPLACE ({filled}) FROM {rows} r {join})"


def _publish(db: sql.Database, table: FactTable, schema: Schema, file: Path) -> None:
    copies = f"""
        SELECT copy, rows FROM kept.files JOIN (
            SELECT _file AS id, count(*) AS rows FROM {table.name} WHERE _fault IS NULL GROUP BY 1)
        USING (id) ORDER BY id"""
    source = db.execute(copies).fetchall(), table, schema.logs, code_version()
    _write(file, source, table.kinds, _from_now_on(db, table))


def _write(file: Path, source: object, kinds: Mapping[str, str], rows: Iterable[Row]) -> None:
    """A stamp beside the file notes what it was made from, and that nothing has touched it."""
    stamp = file.with_suffix(".stamp")
    with suppress(OSError, ValueError):
        if stamp.read_text(encoding="utf-8") == fingerprint(source, version_of(file)):
            return
    try:
        with written_aside(file) as aside:
            write_facts(aside, kinds, rows)
    except sqlite3.OperationalError as error:
        raise EvalgenError(
            f"{file} could not be written, so the service still has the earlier values. If the "
            f"disk is full, free some and run `evalgen ingest`; nothing is lost. ({error})"
        ) from error
    write_atomically(stamp, fingerprint(source, version_of(file)))


def _from_now_on(db: sql.Database, table: FactTable) -> Iterator[Row]:
    """The rows that hold now, and those that are dated ahead."""
    sound = f"FROM {table.name} WHERE _fault IS NULL"
    following = f"lead(_since) OVER (PARTITION BY {table.key} ORDER BY _since)"
    spans = f"SELECT *, {following} AS _until FROM {table.history()}"
    if sql.one(db, f"SELECT count(*) = count(DISTINCT {table.key}) {sound}"):
        # Nothing to combine, which is many times faster with long vectors.
        spans = f"SELECT *, timestamp AS _since, NULL::TIMESTAMP AS _until {sound}"
    rows = db.sql(f"""
        SELECT {table.key}, coalesce(epoch(_since), '-inf'), coalesce(epoch(_until), 'inf'),
            {", ".join(map(sql.name, table.kinds))}
        FROM ({spans}) WHERE coalesce(_until > {_NOW}, true)""")
    for batch in rows.to_arrow_reader(1000):
        yield from zip(*map(_values, batch.columns), strict=True)


def _values(column: pa.Array) -> Iterable[object]:
    """Vectors stay arrays, as a Python float for each of their numbers would be slow."""
    is_vector = column.type == pa.list_(pa.float64())
    values: Iterable[object] = (
        column.to_numpy(zero_copy_only=False) if is_vector else column.to_pylist()
    )
    return values
