"""From a projection's raw columns to typed columns, and the reason why a row is broken if it is."""

from evalgen.logs import sql
from evalgen.logs.parsing.notation import read_notation
from evalgen.logs.parsing.schema import COLUMN_TYPES, Schema, Target
from evalgen.logs.parsing.table import CLEAN_TEXT, Projection, RawColumn

_NEEDED: dict[Target, tuple[str, ...]] = {
    "logged": ("list_id", "position", "item_id", "click"),
    "clicks": ("list_id", "position", "item_id", "click"),
    "events": (),
    "item_facts": ("item_id",),
    "user_facts": ("user_id",),
}

UNREADABLE = -1
"""Stands for an incoming position that cannot be read."""


def typed_rows(db: sql.Database, projection: Projection, schema: Schema) -> str:
    """A query of `_line`, `_fault` and the projected columns in their warehouse types."""
    kinds = schema.tables[projection.target]
    given = {
        name: RawColumn(raw.text, CLEAN_TEXT) if raw.type == "VARCHAR" else raw
        for name, raw in projection.columns.items()
    }
    columns = {name: RawColumn(f"r{n}", raw.type) for n, (name, raw) in enumerate(given.items())}
    aliases = ", ".join(f"{given[name].sql} AS {raw.sql}" for name, raw in columns.items())
    source = f"(SELECT _line, {projection.fault} AS malformed, {aliases} FROM {projection.source})"
    well_formed = f"(FROM {source} WHERE malformed IS NULL)"
    notation = read_notation(db, well_formed, columns, kinds, schema.logs)
    parsed, values, faults = [], [], ["WHEN malformed IS NOT NULL THEN malformed"]
    excuses = _excuses(projection.target, columns)
    for n, (name, raw) in enumerate(columns.items()):
        kind, needed = kinds[name], name in _NEEDED[projection.target]
        parsed.append(f"{notation.get(name) or _parse(raw, kind, schema.separator(name))} AS v{n}")
        column, spared = COLUMN_TYPES[kind], excuses.get(name, "false")
        if needed:
            empty = f"v{n} IS NULL AND {raw.text} IS NULL AND NOT {spared}"
            faults.append(f"WHEN {empty} THEN '{name} is empty'")
        if column.expected:
            present = f"NOT ({spared if needed else 'true'} AND is_missing({raw.text}))"
            cause = sql.text(f"{name} is not {column.expected}: ")
            faults.append(f"""WHEN CASE WHEN {column.is_valid(f"v{n}")} THEN false
                ELSE {present} END THEN {cause} || to_json(left({raw.text}, 60))""")
        values.append(f"{column.value_of(f'v{n}')}::{column.sql} AS {sql.name(name)}")
    return f"""
        SELECT _line, CASE {" ".join(faults)} END AS _fault, {", ".join(values)}
        FROM (SELECT *, {", ".join(parsed)} FROM {source})"""


def _excuses(target: Target, columns: dict[str, RawColumn]) -> dict[str, str]:
    """By needed column, when a row can do without it.

    A click needs only one of its item and position. An unshown candidate has no position or click.
    """
    if target == "clicks" and {"item_id", "position"} <= columns.keys():
        item, position = columns["item_id"].text, columns["position"].text
        return {"item_id": f"(NOT is_missing({position}))", "position": f"({item} NOT NULL)"}
    if "_incoming" not in columns:
        return {}
    parsed = {name: f"v{n}" for n, name in enumerate(columns)}
    clicked = COLUMN_TYPES["click"].value_of(parsed.get("click", "0"))
    unshown = f"""(coalesce({parsed["_incoming"]} >= 0, false)
        AND is_missing({columns["position"].text}) AND {clicked} IS NOT TRUE)"""
    return {"position": unshown, "click": unshown}


def _parse(raw: RawColumn, kind: str, separator: str) -> str:
    """SQL for a column whose reading does not depend on the file's notation."""
    if kind == "place":
        number = f"{raw.sql}::DOUBLE" if raw.is_number else f"try_cast({raw.text} AS DOUBLE)"
        unreadable = f"if(is_missing({raw.text}), NULL, {UNREADABLE})"
        return f"coalesce({COLUMN_TYPES['position'].value_of(number)}, {unreadable})"
    match COLUMN_TYPES[kind].parsed:
        case "VARCHAR[]":
            return raw.each(separator, "category")
        case "DOUBLE[]":
            return f"try_cast({raw.sql} AS DOUBLE[])" if raw.is_list else f"read_vector({raw.text})"
    return raw.spelled if kind == "id" else raw.category
