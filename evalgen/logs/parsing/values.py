"""From a projection's raw columns to typed columns, and the reason why a row is broken if it is."""

from dataclasses import dataclass

from evalgen.logs import sql
from evalgen.logs.parsing.layouts import Projection
from evalgen.logs.parsing.notation import read_notation
from evalgen.logs.parsing.schema import SQL_TYPES, Schema, Target
from evalgen.logs.parsing.table import RawColumn

_NEEDED: dict[Target, tuple[str, ...]] = {
    "logged": ("list_id", "position", "item_id", "click"),
    "clicks": ("list_id", "position", "item_id", "click"),
    "item_facts": ("item_id",),
    "user_facts": ("user_id",),
}


@dataclass(frozen=True)
class _Rule:
    """What a kind of column accepts. `@` stands for the cell as first read."""

    expected: str = ""
    valid: str = "@ IS NOT NULL"
    value: str = "@"

    def of(self, first: str) -> str:
        return f"(CASE WHEN {self.valid} THEN {self.value} END)".replace("@", first)


UNREADABLE = -1
"""Stands for an incoming position that cannot be read."""

_RULES = {
    "position": _Rule("a whole number", "@ = trunc(@) AND @ BETWEEN 0 AND 9e15"),
    "click": _Rule("0/1, true/false, yes/no or a count", "@ >= 0 AND isfinite(@)", "@ > 0"),
    "number": _Rule("a number", value="CASE WHEN isfinite(@) THEN @ END"),
    "timestamp": _Rule(
        "a time in ISO 8601, Unix time or logs.timestamp_format",
        "@ BETWEEN '1970-01-01' AND '2200-01-01'",
    ),
    "tags": _Rule("a list", value="list_filter(@, lambda tag: tag IS NOT NULL)"),
    "vector": _Rule(
        "a list of finite numbers",
        "list_count(@) = len(@) AND isfinite(coalesce(list_sum(@), 0))",
        "CASE WHEN len(@) > 0 THEN @ END",
    ),
}


def typed_rows(db: sql.Database, projection: Projection, schema: Schema) -> str:
    """A query of `_line`, `_fault` and the projected columns in their warehouse types."""
    kinds = schema.tables[projection.target]
    raw = {
        column: RawColumn(f"r{n}", cell.type)
        for n, (column, cell) in enumerate(projection.columns.items())
    }
    cells = ", ".join(f"{projection.columns[column].sql} AS {raw[column].sql}" for column in raw)
    source = f"(SELECT _line, {projection.fault} AS malformed, {cells} FROM {projection.source})"
    read = read_notation(db, f"(FROM {source} WHERE malformed IS NULL)", raw, kinds, schema.logs)
    firsts, values, faults = [], [], ["WHEN malformed IS NOT NULL THEN malformed"]
    unshown = _is_unshown(raw)
    for n, (column, cell) in enumerate(raw.items()):
        kind, needed = kinds[column], column in _NEEDED[projection.target]
        firsts.append(f"{read.get(column) or _read(cell, kind, schema.separator(column))} AS v{n}")
        rule, spared = _RULES.get(kind), unshown if kind in ("position", "click") else "false"
        value = rule.of(f"v{n}") if rule else f"v{n}"
        if needed:
            empty = f"v{n} IS NULL AND {cell.text} IS NULL AND NOT {spared}"
            faults.append(f"WHEN {empty} THEN '{column} is empty'")
        if rule:
            valid = rule.valid.replace("@", f"v{n}")
            present = f"NOT ({spared if needed else 'true'} AND is_missing({cell.text}))"
            cause = sql.text(f"{column} is not {rule.expected}: ")
            faults.append(f"""WHEN CASE WHEN {valid} THEN false ELSE {present} END
                THEN {cause} || to_json(left({cell.text}, 60))""")
        values.append(f"{value}::{SQL_TYPES[kind]} AS {sql.name(column)}")
    return f"""
        SELECT _line, CASE {" ".join(faults)} END AS _fault, {", ".join(values)}
        FROM (SELECT *, {", ".join(firsts)} FROM {source})"""


def _is_unshown(raw: dict[str, RawColumn]) -> str:
    """Whether a row is a candidate that was not shown, which needs no position and no click."""
    if "_incoming" not in raw:
        return "false"
    first = {column: f"v{n}" for n, column in enumerate(raw)}
    clicked = _RULES["click"].of(first.get("click", "0"))
    return f"""(coalesce({first["_incoming"]} >= 0, false)
        AND is_missing({raw["position"].text}) AND {clicked} IS NOT TRUE)"""


def _read(cell: RawColumn, kind: str, separator: str) -> str:
    if kind == "place":
        number = f"{cell.sql}::DOUBLE" if cell.is_number else f"try_cast({cell.text} AS DOUBLE)"
        unreadable = f"if(is_missing({cell.text}), NULL, {UNREADABLE})"
        return f"coalesce({_RULES['position'].of(number)}, {unreadable})"
    if kind == "tags":
        return cell.texts(separator)
    if kind == "vector":
        return f"try_cast({cell.sql} AS DOUBLE[])" if cell.is_list else f"read_vector({cell.text})"
    return cell.text
