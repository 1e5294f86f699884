"""Parses one copy into the warehouse's tables, and refuses it if too much of it is broken."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from evalgen.errors import EvalgenError
from evalgen.features.kinds import KINDS
from evalgen.logs import sql
from evalgen.logs.parsing.advice import USE_SELECT
from evalgen.logs.parsing.events import dialect_of, event_projections
from evalgen.logs.parsing.layouts import table_projections
from evalgen.logs.parsing.schema import Schema
from evalgen.logs.parsing.skips import NO_ITEMS, skipped_lines
from evalgen.logs.parsing.table import Projection, RawTable
from evalgen.logs.parsing.values import UNREADABLE, typed_rows
from evalgen.logs.storage.shifts import note_lowest
from evalgen.progress import say

MAX_BROKEN_SHARE = 0.05
_FEW_DISPUTES = 10
"""A file that contradicts other files about more lists than this has itself to blame."""


@contextmanager
def blaming(file: object) -> Iterator[None]:
    try:
        yield
    except EvalgenError as error:
        raise EvalgenError(f"Refused {file}: {error}") from error


def projections_of(
    table: RawTable, path: str, schema: Schema, *, need_click: bool = True
) -> list[Projection]:
    if not table.copy.header or not table.has("_line"):
        return []
    if dialect := dialect_of(table):
        projections = event_projections(table, schema, dialect)
    else:
        projections = table_projections(table, schema, path, need_click=need_click)
    if dialect == "served":  # the service writes nothing but data
        return projections
    return [replace(each, skips=skipped_lines(table, each.target)) for each in projections]


def insert(
    db: sql.Database, schema: Schema, projections: list[Projection], file: int, name: object
) -> None:
    """Add the projected rows, and name the lists that they bear on in the table `touched`."""
    for projection in projections:
        # A row without a list id is quarantined as a list of its own.
        unnamed = f"REPLACE (coalesce(list_id, '?{file}:' || _line) AS list_id)"
        db.execute(f"""
            INSERT INTO {projection.target} BY NAME
            SELECT {file} AS _file, * {unnamed if projection.target == "logged" else ""}
            FROM ({typed_rows(db, projection, schema)})""")
        if projection.skips:
            _skip(db, schema, projection, file)
        _break_odd_lengths(db, schema, projection, file)
        if projection.target in ("item_facts", "user_facts") and len(projections) == 1:
            _break_rival_facts(db, schema, projection, file)
    _empty_unreadable_places(db, file, name)
    note_lowest(db, file)
    db.execute(f"""
        CREATE TEMP TABLE touched AS
        SELECT list_id FROM logged WHERE _file = {file}
        UNION SELECT list_id FROM clicks WHERE _file = {file} AND list_id IS NOT NULL
        UNION SELECT list_id FROM events WHERE _file = {file} AND position NOT NULL
            AND item_id IS NULL AND list_id NOT NULL  -- to see whether they count alike""")


def refuse_if_broken(
    db: sql.Database, projections: list[Projection], file: int, spared_line: int = 0
) -> None:
    """`spared_line` is a last line that may still be being written."""
    for target in (projection.target for projection in projections):
        own = f"_file = {file} AND _line <> {spared_line}"
        if target == "logged":
            unit, key = "lists", "list_id"
            disputes = f"SELECT count(DISTINCT list_id) FROM faults WHERE {own} AND across_files"
            faults = (
                f"FROM faults WHERE {own} AND (NOT across_files OR ({disputes}) > {_FEW_DISPUTES})"
            )
        else:
            unit, key = "rows", "_line"
            faults = (
                f"FROM (SELECT *, _fault AS reason FROM {target}) WHERE {own} AND _fault NOT NULL"
            )
        broken = sql.one(db, f"SELECT count(DISTINCT {key}) {faults}")
        if not broken:
            continue
        # A few events among many clicks must not have the clicks refused.
        tables = {each.target for each in projections} if target == "events" else {target}
        rows = " UNION ALL ".join(f"SELECT {key} FROM {t} WHERE _file = {file}" for t in tables)
        total = sql.one(db, f"SELECT count(DISTINCT {key}) FROM ({rows})")
        if broken > MAX_BROKEN_SHARE * total:
            raise EvalgenError(
                f"{broken:,} of its {total:,} {unit} are broken, over the limit of "
                f"{MAX_BROKEN_SHARE:.0%}. The main cause, first on {main_cause(db, faults)}. "
                + USE_SELECT
            )


def main_cause(db: sql.Database, faults: str) -> str:
    line, reason = sql.one(
        db,
        f"""SELECT min((_line, reason)) AS first {faults}
        GROUP BY split_part(reason, ': ', 1) ORDER BY count(*) DESC, first LIMIT 1""",
    )
    hint = " (within this file or between files; a list_id must name one list shown once)"
    return f"line {line}: {reason}{hint if ' differ in ' in reason else ''}"


def _skip(db: sql.Database, schema: Schema, projection: Projection, file: int) -> None:
    """Take out and count the lines that hold no data, unless they are part of a longer list.

    Only broken lines are looked at, and the last, as the sums of a total may pass for ids.
    """
    target = projection.target
    key, own = next(iter(schema.tables[target])), f"{target} WHERE _file = {file}"
    last = f"_line = (SELECT max(_line) FROM {own})" if target == "logged" else "false"
    suspects = f"""
        SELECT DISTINCT _line, _fault AS fault, {key} IS NULL AS is_keyless
        FROM {own} AND (_fault IS NOT NULL OR {last})"""
    db.register(
        "passed", db.sql(f"WITH suspects AS ({suspects}) {projection.skips}").to_arrow_table()
    )
    if sql.has_values(db, "passed", "_line"):
        rest = f"SELECT {key} FROM {own} AND _line NOT IN (SELECT _line FROM passed)"
        has_items = f"_fault IS DISTINCT FROM '{NO_ITEMS}'"
        in_a_list = f"SELECT _line FROM {own} AND {has_items} AND {key} IN ({rest})"
        skipped = f"(FROM passed WHERE _line NOT IN ({in_a_list}))"
        db.execute(f"""
            INSERT INTO skipped SELECT {file}, reason, count(*) FROM {skipped} GROUP BY reason;
            DELETE FROM {own} AND _line IN (SELECT _line FROM {skipped})""")
    db.unregister("passed")


def _empty_unreadable_places(db: sql.Database, file: int, name: object) -> None:
    """A list is sound without its incoming positions, so a bad one does not cost the list."""
    unreadable = f"WHERE _file = {file} AND _incoming = {UNREADABLE}"
    if line := sql.one(db, f"SELECT min(_line) FROM logged {unreadable}"):
        db.execute(f"UPDATE logged SET _incoming = NULL {unreadable}")
        say(
            f"In {name}, incoming_position counts as empty where it is not one whole number from "
            f"0 or 1 for each item, first on line {line}."
        )


def _break_odd_lengths(db: sql.Database, schema: Schema, projection: Projection, file: int) -> None:
    """A feature of a fixed length, such as a vector, keeps the length that it first had."""
    for feature, kind in (schema.context | schema.item).items():
        if feature not in projection.columns or not KINDS[kind].fixed_length:
            continue
        # The table of events has a `value` of its own.
        tables = [table for table, kinds in schema.tables.items() if kinds.get(feature) == kind]
        if projection.target not in tables:
            continue
        name = sql.name(feature)
        earlier = " UNION ALL ".join(
            f"SELECT len({name}) FROM {table} WHERE _file <> {file} AND {name} IS NOT NULL"
            for table in tables
        )
        usual = f"SELECT mode(len({name})) FROM {projection.target} WHERE _file = {file}"
        if length := sql.one(db, f"{earlier} LIMIT 1") or sql.one(db, usual):
            cause = sql.text(f"{feature} does not have the usual {length} numbers: ")
            db.execute(f"""
                UPDATE {projection.target} SET {name} = NULL, _fault = {cause} || len({name})
                WHERE _file = {file} AND len({name}) <> {length}""")


def _break_rival_facts(db: sql.Database, schema: Schema, projection: Projection, file: int) -> None:
    key, time, *features = map(sql.name, schema.tables[projection.target])
    described = f"hash({', '.join([key, *features])})"
    cause = f"rows with one {key[1:-1]} disagree"
    db.execute(f"""
        UPDATE {projection.target} SET _fault = '{cause}: ' || to_json(left({key}, 60))
        WHERE _file = {file} AND _fault IS NULL AND hash({key}, {time}) IN (
            SELECT hash({key}, {time}) FROM {projection.target}
            WHERE _file = {file} AND _fault IS NULL
            GROUP BY {key}, {time} HAVING min({described}) <> max({described}))""")
