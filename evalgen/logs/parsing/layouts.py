"""The shapes that a log comes in, each turned into rows for the warehouse's tables."""

import re
from dataclasses import replace
from pathlib import PurePath
from typing import Literal

from evalgen.errors import EvalgenError
from evalgen.logs import sql
from evalgen.logs.names import FILE_DATE, TABLE_TIMES, plain
from evalgen.logs.parsing.advice import lacks
from evalgen.logs.parsing.outcomes import carried_events, listed_events, order_id, outcomes_in
from evalgen.logs.parsing.schema import Schema, Target
from evalgen.logs.parsing.skips import NO_ITEMS
from evalgen.logs.parsing.table import REASON_COLUMN, Projection, RawColumn, RawTable
from evalgen.progress import say
from evalgen.schema.columns import MAX_SLOTS
from evalgen.settings.logs import LogSettings

Role = Literal["lists", "clicks", "items", "users", "outcomes"]
TOO_LONG = f"the list is longer than the limit of {MAX_SLOTS} items"
_OTHER_FILES = (
    " A table of items or users goes in logs.items or logs.users, and orders go in logs.outcomes."
)
_DATE = re.compile(r"(?<!\d)(20\d\d)[-_./]?(0[1-9]|1[0-2])[-_./]?(0[1-9]|[12]\d|3[01])(?!\d)")


def role_of(path: PurePath | str, settings: LogSettings) -> Role:
    patterns: dict[Role, list[str]] = {
        "clicks": settings.clicks, "items": settings.items, "users": settings.users,
    }  # fmt: skip
    matches = PurePath(path).match
    rest: Role = "outcomes" if outcomes_in(path, settings) else "lists"
    return next((role for role in patterns if any(map(matches, patterns[role]))), rest)


def table_projections(
    table: RawTable, schema: Schema, path: str, *, need_click: bool
) -> list[Projection]:
    role = role_of(path, schema.logs)
    if role == "items":
        return [_facts(table, schema, path, "item_facts")]
    if role == "users":
        return [_facts(table, schema, path, "user_facts")]
    if role == "outcomes":
        return [listed_events(table, schema, path)]
    table, mended = _mended_events(table, schema)
    if table.click_event or table.outcome_event:
        return _stream(table, schema) + mended
    if role == "clicks":
        if outcomes_in(path, schema.logs):
            return [_clicks(table, schema), listed_events(table, schema, path)]
        return [_clicks(table, schema), *carried_events(table, schema, on_click=True)]
    if mended and not table.has("_line"):
        return mended
    shown = _shown(table, schema, need_click and not schema.logs.clicks)
    # A join with orders repeats a slot's row for each of them.
    order = order_id(table) if schema.outcomes and shown.source == table.rows else None
    orders = carried_events(table.where(f"{order.text} NOT NULL"), schema) if order else []
    return [shown, *orders, *mended]


def _stream(table: RawTable, schema: Schema) -> list[Projection]:
    is_click, is_outcome = (
        f"coalesce(plain_number({raw.text}) > 0, false)" if raw else "false"
        for raw in (table.click_event, table.outcome_event)
    )
    shown, clicks = table.where(f"NOT {is_click} AND NOT {is_outcome}"), table.where(is_click)
    return [
        *([_shown(shown, schema, need_click=False)] if shown.has("_line") else []),
        *([_clicks(clicks, schema)] if clicks.has("_line") else []),
        *carried_events(table.where(f"{is_click} AND NOT {is_outcome}"), schema, on_click=True),
        *(carried_events(table.where(is_outcome), schema) if table.outcome_event else []),
    ]


def _mended_events(table: RawTable, schema: Schema) -> tuple[RawTable, list[Projection]]:
    """Of an export of the quarantine: its other rows, and those from files of outcomes."""
    origin = REASON_COLUMN in table.copy.header and table.named("quarantine_file")
    if not origin:
        return table, []
    rest, events = table, []
    for path in sql.column(table.db, f"SELECT DISTINCT {origin.text} FROM {table.rows} ORDER BY 1"):
        if path and role_of(path, schema.logs) == "outcomes":
            own = f"{origin.text} IS NOT DISTINCT FROM {sql.text(path)}"
            events.append(listed_events(replace(table.where(own), is_sparse=True), schema, path))
            rest = rest.where(f"NOT ({own})")
    return rest, events


def is_packed(table: RawTable, separator: str) -> bool:
    """Whether a row holds a whole list."""
    raw, list_id = table.find("position") or table.find("item_id"), table.find("list_id")
    if raw is None:
        return False
    several = f"len({raw.split(separator).sql}) > 1 OR is_array({raw.text})"
    own_id = f"count(DISTINCT {list_id.text if list_id else '_line'}) > 0.4 * count(*)"
    filled = table.where(f"{raw.text} IS NOT NULL")
    return bool(filled.sample(f"avg(({several})::INT) > 0.2 AND {own_id}")[0])


def table_time(table: RawTable, path: str, names: list[str]) -> RawColumn | None:
    """Names that are usual in tables go first: an item's `created_at` dates none of its prices."""
    time = table.named(*sorted(names, key=lambda name: plain(name) not in map(plain, TABLE_TIMES)))
    if not time and FILE_DATE in names and (dates := _DATE.findall(path)):
        return RawColumn(sql.text("-".join(dates[-1])))
    return time


def _found(table: RawTable, schema: Schema, target: Target) -> dict[str, RawColumn]:
    return {name: raw for name in schema.tables[target] if (raw := table.find(name))}


def _optional(table: RawTable, schema: Schema) -> dict[str, RawColumn]:
    """A log can do without these, so they never have a file refused."""
    columns, item = {}, table.find("item_id")  # A conference's items may be its sessions.
    for name, stored in schema.optional.items():
        try:
            if (raw := table.find(name)) and raw != item:
                columns[stored] = raw
        except EvalgenError as error:
            say(f"Read a file without its {name}: {error}")
    return columns


def _shown(table: RawTable, schema: Schema, need_click: bool) -> Projection:
    columns = _found(table, schema, "logged") | _optional(table, schema)
    separator = schema.separator("item_id")
    packed = is_packed(table, separator)
    needs_id = not packed or schema.logs.clicks or "list_id" in schema.logs.columns
    for name in ("list_id", "item_id") if needs_id else ("item_id",):
        if name not in columns:
            raise lacks(table, name, _OTHER_FILES)
    clicked = table.find("clicked_item")
    if "click" in columns:
        overruled = clicked and "clicked_item" in schema.logs.columns
        if overruled or not (need_click or table.has(columns["click"].text)):
            del columns["click"]
        else:
            clicked = None
    if need_click and "click" not in columns and not clicked:
        raise lacks(table, "click", " Files that hold clicks apart go in logs.clicks.")
    if "list_id" in columns:
        projection = Projection("logged", table.rows, columns | _list_id(table, columns["list_id"]))
    else:
        projection = _row_as_list(table, schema, columns, clicked)
    if packed:
        return _unpacked(projection, schema, clicked)
    if "position" not in columns:
        raise lacks(
            table,
            "position",
            " Files of clicks go in logs.clicks, and those of orders in logs.outcomes.",
        )
    if clicked:
        ids = clicked.each(separator, "spelled")
        is_clicked = f"list_contains({ids}, {columns['item_id'].spelled})"
        projection.columns["click"] = RawColumn(f"coalesce({is_clicked}, false)", "BOOLEAN")
    return projection


def _list_id(table: RawTable, raw: RawColumn) -> dict[str, RawColumn]:
    """In a ragged row the id may have shifted. Counted from the right, it may name a list."""
    rows = table.copy.rows
    if not sql.one(table.db, f"SELECT count(*) FROM {rows} WHERE _fault IS NOT NULL"):
        return {}
    own = [raw for _, raw in table.own]
    from_right = own.index(raw) - len(own) if raw in own else 0
    known = f"(SELECT {raw.text} FROM {rows} WHERE _fault IS NULL AND {raw.text} IS NOT NULL)"
    shifted = f"trim(_fields[{from_right}])"
    moved = f"{shifted} IN {known} AND coalesce({raw.text}, '') NOT IN {known}"
    return {"list_id": RawColumn(f"CASE WHEN {moved} THEN {shifted} ELSE {raw.text} END")}


def _row_as_list(
    table: RawTable, schema: Schema, columns: dict[str, RawColumn], clicked: RawColumn | None
) -> Projection:
    """An id made of what the row says, which is the same in whichever file the row comes again.

    Rows of one file that say the same are numbered. Where there is a time, the clicks and item
    features are no part of the id, so that a later export can mend them.
    """
    of_list = ("user_id", "experiment", "arm", "_surface", "_session", *schema.context)
    time = columns.get("timestamp")
    said = {name: raw.spelled for name, raw in columns.items() if name in of_list or not time}
    said["item_id"] = columns["item_id"].each(schema.separator("item_id"), "spelled")
    if time:
        said["timestamp"] = f"coalesce({time.plain_time}::VARCHAR, {time.text})"
    elif clicked:
        said["click"] = clicked.spelled
    parts = ", ".join(f"{sql.text(name)} || to_json({said[name]})" for name in sorted(said))
    digest = f"left(md5(concat({parts})), 20)"
    source = f"""(
        SELECT *, digest || '-' || row_number() OVER (PARTITION BY digest ORDER BY _line) AS made_id
        FROM (SELECT *, {digest} AS digest FROM {table.rows}))"""
    return Projection("logged", source, columns | {"list_id": RawColumn("made_id")})


def _unpacked(projection: Projection, schema: Schema, clicked: RawColumn | None) -> Projection:
    """One row per item, from a row whose items, features and clicks are parallel arrays."""
    separator = schema.separator("item_id")
    per_item = ["item_id", "position", "click", *schema.item, *schema.outcomes]
    arrays = {
        name: projection.columns[name].split(separator)
        for name in per_item
        if name in projection.columns
    }
    alias = {name: f"a{n}" for n, name in enumerate(arrays)}
    lengths = ", ".join(f"len({own})" for own in alias.values())
    cell = projection.columns["item_id"].text
    is_empty = f"(len(a0) = 0 OR {cell} IS NULL) AND greatest(0, {lengths}) < 2"
    faults = [
        "WHEN _fault IS NOT NULL THEN _fault",
        f"WHEN {is_empty} THEN '{NO_ITEMS}'",
        "WHEN a0 IS NULL THEN 'item_id is empty or not a list'",
        f"WHEN len(a0) > {MAX_SLOTS} THEN {sql.text(TOO_LONG)}",
    ]
    for name, own in alias.items():
        once = f"AND len({own}) > 1" if name in schema.outcomes else ""  # one for the list
        cause = sql.text(f"{name} does not have one value for each item")
        faults.append(f"WHEN len({own}) <> len(a0) {once} THEN {cause}")
    columns = {"position": RawColumn("slot", "BIGINT")} | projection.columns
    columns |= {name: arrays[name].element(f"{own}[slot]") for name, own in alias.items()}
    selected = [f"{arrays[name].sql} AS {own}" for name, own in alias.items()]
    if incoming := projection.columns.get("_incoming"):
        selected.append(f"{incoming.each(separator, 'text')} AS places")
        # Places that do not line up with the items stay whole, and so cannot be read.
        columns["_incoming"] = RawColumn("if(len(places) = len(a0), places[slot], places::VARCHAR)")
    if clicked:
        items = replace(arrays["item_id"], sql="a0").each(separator, "spelled")
        selected.append(f"""list_transform(
            list_filter({clicked.each(separator, "spelled")},
                lambda one: list_contains({items}, one) OR NOT is_missing(one)),
            lambda one: coalesce(list_position({items}, one), 0)) AS hits""")
        faults.append("WHEN list_contains(hits, 0) THEN 'the clicked item is not in the list'")
        columns["click"] = RawColumn("coalesce(list_contains(hits, slot), false)", "BOOLEAN")
    source = f"""(
        SELECT *, unnest(CASE WHEN fault IS NULL THEN generate_series(1, len(a0)) ELSE [NULL] END)
            AS slot
        FROM (SELECT *, CASE {" ".join(faults)} END AS fault
            FROM (SELECT *, {", ".join(selected)} FROM {projection.source})))"""
    return Projection("logged", source, columns, "fault")


def _clicks(table: RawTable, schema: Schema) -> Projection:
    columns = {"click": RawColumn("true", "BOOLEAN")} | _found(table, schema, "clicks")
    if clicked := table.find("clicked_item"):
        columns["item_id"] = clicked
    if "list_id" not in columns:
        raise lacks(table, "list_id")
    if "item_id" not in columns and "position" not in columns:
        raise lacks(table, "item_id")
    if table.click_event:  # its `click` is the shown items' too, and may be theirs alone
        columns["click"] = RawColumn(f"coalesce({columns['click'].text}, 'true')")
    return Projection("clicks", table.rows, columns)


def _facts(table: RawTable, schema: Schema, path: str, target: Target) -> Projection:
    key = next(iter(schema.tables[target]))
    identity = table.find(key) or table.named("id")
    if identity is None:
        raise lacks(table, key)
    columns = _found(table, schema, target) | {key: identity}
    if time := table_time(table, path, schema.logs.names_of("timestamp")):
        columns["timestamp"] = time
    return Projection(target, table.rows, columns)
