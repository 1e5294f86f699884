"""The shapes that a log comes in, each turned into rows for the warehouse's tables."""

from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Literal

from evalgen.errors import EvalgenError
from evalgen.logs import sql
from evalgen.logs.parsing.schema import Schema, Target
from evalgen.logs.parsing.table import RawColumn, RawTable
from evalgen.progress import say
from evalgen.schema.columns import MAX_SLOTS
from evalgen.settings.logs import LogSettings

Role = Literal["lists", "clicks", "items", "users"]
TOO_LONG = f"the list is longer than the limit of {MAX_SLOTS} items"


@dataclass(frozen=True)
class Projection:
    """Rows for one table, with their values still as the file has them."""

    target: Target
    source: str
    """A relation with `_line`, over which `cells` and `fault` are expressions."""
    cells: dict[str, RawColumn]
    fault: str = "_fault"


def role_of(path: PurePath, settings: LogSettings) -> Role:
    patterns: dict[Role, list[str]] = {
        "clicks": settings.clicks, "items": settings.items, "users": settings.users,
    }  # fmt: skip
    return next((role for role in patterns if any(map(path.match, patterns[role]))), "lists")


def table_projection(
    table: RawTable, schema: Schema, role: Role, *, need_click: bool
) -> Projection:
    match role:
        case "lists":
            return _shown(table, schema, need_click and not schema.logs.clicks)
        case "clicks":
            return _clicks(table, schema)
        case "items":
            return _facts(table, schema, "item_facts", "item_id")
        case "users":
            return _facts(table, schema, "user_facts", "user_id")


def is_packed(table: RawTable, separator: str) -> bool:
    """Whether a row holds a whole list."""
    cell, list_id = table.find("position") or table.find("item_id"), table.find("list_id")
    if cell is None or list_id is None:
        return False
    several = f"len({cell.split(separator).sql}) > 1 OR is_array({cell.text})"
    [packed] = table.sample(f"""
        avg(({several})::INT) > 0.2 AND count(DISTINCT {list_id.text}) > 0.4 * count(*)""")
    return bool(packed)


def _found(table: RawTable, schema: Schema, target: Target) -> dict[str, RawColumn]:
    return {name: cell for name in schema.tables[target] if (cell := table.find(name))}


def _optional(table: RawTable, schema: Schema) -> dict[str, RawColumn]:
    """A log can do without these, so they never have a file refused."""
    cells = {}
    for name, stored in schema.optional.items():
        try:
            if cell := table.find(name):
                cells[stored] = cell
        except EvalgenError as error:
            say(f"Read a file without its {name}: {error}")
    return cells


def _shown(table: RawTable, schema: Schema, need_click: bool) -> Projection:
    cells = _found(table, schema, "logged") | _optional(table, schema)
    separator = schema.separator("item_id")
    for column in ("list_id", "item_id"):
        if column not in cells:
            raise table.lacks(
                column, " A table of items or users goes in logs.items or logs.users."
            )
    clicked = table.find("clicked_item")
    if "click" in cells:
        overruled = clicked and "clicked_item" in schema.logs.columns
        if overruled or not (
            need_click or sql.has_values(table.db, table.copy.rows, cells["click"].text)
        ):
            del cells["click"]
        else:
            clicked = None
    if need_click and "click" not in cells and not clicked:
        raise table.lacks("click", " Files that hold clicks apart go in logs.clicks.")
    projection = Projection("logged", table.copy.rows, cells | _list_id(table, cells["list_id"]))
    if is_packed(table, separator):
        return _unpacked(projection, schema, clicked)
    if "position" not in cells:
        raise table.lacks("position", " Files with one row per click go in logs.clicks.")
    if clicked:
        is_clicked = f"list_contains({clicked.texts(separator)}, {cells['item_id'].text})"
        projection.cells["click"] = RawColumn(f"coalesce({is_clicked}, false)", "BOOLEAN")
    return projection


def _list_id(table: RawTable, cell: RawColumn) -> dict[str, RawColumn]:
    """In a ragged row the id may have shifted. Counted from the right, it may name a list."""
    rows = table.copy.rows
    if not sql.one(table.db, f"SELECT count(*) FROM {rows} WHERE _fault IS NOT NULL"):
        return {}
    own = [cell for _, cell in table.own]
    from_right = own.index(cell) - len(own) if cell in own else 0
    known = f"(SELECT {cell.text} FROM {rows} WHERE _fault IS NULL AND {cell.text} IS NOT NULL)"
    shifted = f"trim(_fields[{from_right}])"
    moved = f"{shifted} IN {known} AND coalesce({cell.text}, '') NOT IN {known}"
    return {"list_id": RawColumn(f"CASE WHEN {moved} THEN {shifted} ELSE {cell.text} END")}


def _unpacked(projection: Projection, schema: Schema, clicked: RawColumn | None) -> Projection:
    """One row per item, from a row whose items, features and clicks are parallel arrays."""
    separator = schema.separator("item_id")
    per_item = ["item_id", "position", "click", *schema.item, *schema.guardrails]
    arrays = {
        column: projection.cells[column].split(separator)
        for column in per_item
        if column in projection.cells
    }
    alias = {column: f"a{n}" for n, column in enumerate(arrays)}
    faults = [
        "WHEN _fault IS NOT NULL THEN _fault",
        "WHEN a0 IS NULL THEN 'item_id is empty or not a list'",
        f"WHEN len(a0) > {MAX_SLOTS} THEN {sql.text(TOO_LONG)}",
    ]
    for column, own in alias.items():
        once = f"AND len({own}) > 1" if column in schema.guardrails else ""  # one for the list
        cause = sql.text(f"{column} does not have one value for each item")
        faults.append(f"WHEN len({own}) <> len(a0) {once} THEN {cause}")
    cells = {"position": RawColumn("slot", "BIGINT")} | projection.cells
    cells |= {column: arrays[column].element(f"{own}[slot]") for column, own in alias.items()}
    selected = [f"{arrays[column].sql} AS {own}" for column, own in alias.items()]
    if incoming := projection.cells.get("_incoming"):
        selected.append(f"{incoming.texts(separator)} AS places")
        # Places that do not line up with the items stay whole, and so cannot be read.
        cells["_incoming"] = RawColumn("if(len(places) = len(a0), places[slot], places::VARCHAR)")
    if clicked:
        items = replace(arrays["item_id"], sql="a0").texts(separator)
        selected.append(f"""list_transform(
            list_filter({clicked.texts(separator)}, lambda one: list_contains({items}, one)
                OR NOT is_missing(one)),
            lambda one: coalesce(list_position({items}, one), 0)) AS hits""")
        faults.append("WHEN list_contains(hits, 0) THEN 'the clicked item is not in the list'")
        cells["click"] = RawColumn("coalesce(list_contains(hits, slot), false)", "BOOLEAN")
    source = f"""(
        SELECT *, unnest(CASE WHEN fault IS NULL THEN generate_series(1, len(a0)) ELSE [NULL] END)
            AS slot
        FROM (SELECT *, CASE {" ".join(faults)} END AS fault
            FROM (SELECT *, {", ".join(selected)} FROM {projection.source})))"""
    return Projection("logged", source, cells, "fault")


def _clicks(table: RawTable, schema: Schema) -> Projection:
    cells = {"click": RawColumn("true", "BOOLEAN")} | _found(table, schema, "clicks")
    if clicked := table.find("clicked_item"):
        cells["item_id"] = clicked
    if "list_id" not in cells:
        raise table.lacks("list_id")
    if "item_id" not in cells and "position" not in cells:
        raise table.lacks("item_id")
    if "item_id" in cells and "position" in cells:  # the position only tells repeated items apart
        cells["position"] = RawColumn(f"coalesce({cells['position'].text}, '0')")
    return Projection("clicks", table.copy.rows, cells)


def _facts(table: RawTable, schema: Schema, target: Target, key: str) -> Projection:
    identity = table.find(key) or table.named("id")
    if identity is None:
        raise table.lacks(key)
    return Projection(target, table.copy.rows, _found(table, schema, target) | {key: identity})
