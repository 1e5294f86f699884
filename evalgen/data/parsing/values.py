"""From a part's raw cells to typed columns, and the reason why a row is broken if it is."""

from dataclasses import dataclass

from evalgen.data import sql
from evalgen.data.parsing.layouts import Part
from evalgen.data.parsing.notation import date_formats, decimal_commas
from evalgen.data.parsing.schema import SQL_TYPES, Schema, Target
from evalgen.data.parsing.table import Cell

_NEEDED: dict[Target, tuple[str, ...]] = {
    "logged": ("list_id", "position", "item_id", "click"),
    "clicks": ("list_id", "position", "item_id", "click"),
    "item_facts": ("item_id",),
    "user_facts": ("user_id",),
}
_EXPECTED = {
    "position": "a whole number",
    "click": "0/1, true/false, yes/no or a count",
    "number": "a number",
    "timestamp": "a time in ISO 8601, Unix time or logs.timestamp_format",
    "tags": "a list",
    "vector": "a list of finite numbers",
}


@dataclass(frozen=True)
class _Reading:
    """SQL over `@`: the first reading of the raw cell, which is NULL if it failed."""

    first: str
    valid: str = "@ IS NOT NULL"
    value: str = "@"


def typed_rows(db: sql.Database, part: Part, schema: Schema) -> str:
    """A query of `_line`, `_fault` and the part's columns in their warehouse types."""
    kinds = schema.tables[part.target]
    raw = {column: Cell(f"r{n}", cell.type) for n, (column, cell) in enumerate(part.cells.items())}
    cells = ", ".join(f"{part.cells[column].sql} AS {raw[column].sql}" for column in raw)
    source = f"(SELECT _line, {part.fault} AS malformed, {cells} FROM {part.source})"
    readings = _readings(db, f"(FROM {source} WHERE malformed IS NULL)", raw, kinds, schema)
    firsts, values, faults = [], [], ["WHEN malformed IS NOT NULL THEN malformed"]
    for n, (column, reading) in enumerate(readings.items()):
        kind, found = kinds[column], raw[column].text
        valid, value = (part.replace("@", f"v{n}") for part in (reading.valid, reading.value))
        firsts.append(f"{reading.first} AS v{n}")
        values.append(
            f"(CASE WHEN {valid} THEN {value} END)::{SQL_TYPES[kind]} AS {sql.name(column)}"
        )
        needed = column in _NEEDED[part.target]
        if needed:
            faults.append(f"WHEN v{n} IS NULL AND {found} IS NULL THEN '{column} is empty'")
        if kind in _EXPECTED:
            cause = sql.text(f"{column} is not {_EXPECTED[kind]}: ")
            present = "true" if needed else f"NOT is_missing({found})"
            faults.append(f"""WHEN CASE WHEN {valid} THEN false ELSE {present} END
                THEN {cause} || to_json(left({found}, 60))""")
    return f"""
        SELECT _line, CASE {" ".join(faults)} END AS _fault, {", ".join(values)}
        FROM (SELECT *, {", ".join(firsts)} FROM {source})"""


def _readings(
    db: sql.Database, source: str, raw: dict[str, Cell], kinds: dict[str, str], schema: Schema
) -> dict[str, _Reading]:
    numbers = {
        column: cell.sql
        for column, cell in raw.items()
        if kinds[column] in ("position", "click", "number") and cell.type == "VARCHAR"
    }
    commas = decimal_commas(db, source, numbers, schema.logs)

    def read(column: str, cell: Cell) -> _Reading:
        number = _number(cell, column in commas)
        match kinds[column]:
            case "position":
                return _Reading(number, "@ = trunc(@) AND @ BETWEEN 0 AND 9e15")
            case "click":
                return _Reading(number, "@ >= 0 AND isfinite(@)", "@ > 0")
            case "number":
                return _Reading(number, value="CASE WHEN isfinite(@) THEN @ END")
            case "timestamp":
                return _Reading(
                    _time(db, source, cell, schema), "@ BETWEEN '1970-01-01' AND '2200-01-01'"
                )
            case "tags":
                tags = cell.split(schema.separator(column))
                texts = f"list_transform({tags.sql}, lambda tag: {tags.element('tag').text})"
                return _Reading(texts, value="list_filter(@, lambda tag: tag IS NOT NULL)")
            case "vector":
                first = (
                    f"try_cast({cell.sql} AS DOUBLE[])"
                    if cell.is_list
                    else f"read_vector({cell.text})"
                )
                finite = "list_count(@) = len(@) AND isfinite(coalesce(list_sum(@), 0))"
                return _Reading(first, finite, "CASE WHEN len(@) > 0 THEN @ END")
        return _Reading(cell.text, "true")

    return {column: read(column, cell) for column, cell in raw.items()}


def _number(cell: Cell, decimal_comma: bool) -> str:
    if cell.is_number or cell.type == "BOOLEAN":
        return f"{cell.sql}::DOUBLE"
    value = cell.sql if cell.type == "VARCHAR" else cell.text
    return f"{'comma' if decimal_comma else 'point'}_number({value})"


def _time(db: sql.Database, source: str, cell: Cell, schema: Schema) -> str:
    if cell.type.startswith(("TIMESTAMP", "DATE")) and not cell.is_list:
        return f"in_utc({cell.sql})"
    known = f"read_time({cell.text}, {date_formats(db, source, cell.text, schema.logs)})"
    if pattern := schema.logs.timestamp_format:
        return f"coalesce(in_utc(try_strptime({cell.text}, {sql.text(pattern)})), {known})"
    return known
