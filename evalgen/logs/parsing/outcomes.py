"""Events of outcomes, from the files of `logs.outcomes` and from rows that carry their values."""

import re
from pathlib import PurePath

from evalgen.errors import EvalgenError
from evalgen.logs import sql
from evalgen.logs.names import AMOUNTS, ORDER_IDS, ORDER_LINES, ORDER_TIMES, PRICES, QUANTITIES
from evalgen.logs.parsing.advice import lacks
from evalgen.logs.parsing.schema import Schema
from evalgen.logs.parsing.table import Projection, RawColumn, RawTable
from evalgen.settings.logs import LogSettings

_MONEY = re.compile(r"(?i)revenue|sales|gmv|amount|turnover|spend|value")
_UNDOING = re.compile(r"(?i)refund|return|cancel")
_NOTHING, _ONE = RawColumn("NULL"), RawColumn("1", "BIGINT")


def outcomes_in(path: PurePath | str, settings: LogSettings) -> list[str]:
    """The outcomes of which a file has one row per event."""
    matches = PurePath(path).match
    return [name for name, files in settings.outcomes.items() if any(map(matches, files))]


def listed_events(table: RawTable, schema: Schema, path: str) -> Projection:
    """Each row is an event of each of the file's outcomes, or of the one in its `outcome`."""
    names, columns = outcomes_in(path, schema.logs), _about(table, schema)
    _require_a_slot(table, columns)
    amount, quantity = _amount(table, names)
    if money := [*filter(_MONEY.search, names)]:
        _require_own_amounts(table, amount, money[0])
    own = {name: _value(table, name, names, amount) for name in names}
    # A row with a negative amount is a refund, which takes one from a count of purchases.
    values = {n: own[n] or (_ONE if _UNDOING.search(n) else amount or _ONE) for n in names}
    if any(_UNDOING.search(name) and not own[name] for name in names):  # Each row is a refund.
        refunds = [name for name in money if not _UNDOING.search(name)]
        columns["is_refund"] = _among(refunds)
    columns |= {"value": _by_outcome(values), "is_counted": _among([n for n in own if not own[n]])}
    if quantity:
        columns["quantity"] = _by_outcome({n: quantity for n in names if values[n] == amount})
    # Without a time of day, equal rows may well be two orders.
    is_timed = columns.get("is_timed", _NOTHING).sql
    columns |= _identity(table, f"if({is_timed}, {_content(table)}, _line::UBIGINT)")
    kind = (table.named("outcome") or _NOTHING).text
    is_mixed = table.has(f"nullif({kind} IN ({', '.join(map(sql.text, schema.outcomes))}), false)")
    wanted = f"_fault IS NOT NULL OR {kind} = _outcome" if is_mixed else "true"
    return Projection("events", for_each(table.rows, names, wanted), columns)


def carried_events(table: RawTable, schema: Schema, *, on_click: bool = False) -> list[Projection]:
    """The values that rows of clicks, of shown items or of a stream have in outcomes' columns."""
    values = {name: raw for name in schema.outcomes if (raw := table.find(name))}
    if not values:
        return []
    value, columns = _by_outcome(values), _about(table, schema)
    columns |= _identity(table, _content(table))
    if on_click and "event_id" not in columns:
        columns["on_click"] = RawColumn("true", "BOOLEAN")
    if (time := columns.get("timestamp")) and (list_id := columns.get("list_id")):
        # Beside a list_id a time only tells events apart, so an odd one is no fault.
        plainly = f"{time.plain_time}::VARCHAR"
        columns["timestamp"] = RawColumn(f"if({list_id.text} IS NULL, {time.text}, {plainly})")
    wanted = (
        f"_fault IS NULL AND coalesce(try_cast({value.sql} AS DOUBLE) <> 0, {value.text} NOT NULL)"
    )
    source = for_each(table.rows, [*values], wanted)
    return [Projection("events", source, columns | {"value": value})]


def for_each(rows: str, outcomes: list[str], wanted: str) -> str:
    """The rows once for each `_outcome`, where that is `wanted`."""
    names = ", ".join(map(sql.text, outcomes))
    return f"(FROM {rows}, (SELECT unnest([{names}]) AS _outcome) WHERE {wanted})"


def order_id(table: RawTable) -> RawColumn | None:
    """An id that several events may share, unlike a column that is called `event_id`."""
    return table.named(*table.settings.names_of("event_id")[:-1], *ORDER_IDS)


def _about(table: RawTable, schema: Schema) -> dict[str, RawColumn]:
    """What rows say of their events, whatever the outcome."""
    names = ["list_id", "position", "item_id", "user_id"]
    names += ["session_id"] * ("session_id" in schema.optional)
    columns = {name: raw for name in names if (raw := table.find(name))}
    columns["outcome"] = RawColumn("_outcome")
    if clicked := table.find("clicked_item"):
        columns["item_id"] = clicked
    if "list_id" not in columns:  # It is then the number of an order's line.
        columns.pop("position", None)
    if time := table.find("timestamp") or table.named(*ORDER_TIMES):
        is_timed = rf"regexp_matches({time.text}, ':|\d{{9}}|T\d')"
        columns |= {"timestamp": time, "is_timed": RawColumn(is_timed, "BOOLEAN")}
    return columns


def _identity(table: RawTable, without_id: str) -> dict[str, RawColumn]:
    """An order may have several lines for one item, which differ in amount or in number.

    `without_id` is SQL for what tells the other rows apart.
    """
    event, order = table.named("event_id"), order_id(table)
    if not (event or order):
        return {"variant": RawColumn(without_id, "UBIGINT")}
    event, order = event or _NOTHING, order or _NOTHING
    line = f"concat({(table.named(*ORDER_LINES) or _NOTHING).text}, '+')"
    variant = f"""CASE WHEN {event.text} NOT NULL THEN NULL WHEN {order.text} NOT NULL THEN {line}
        ELSE {without_id}::VARCHAR END"""
    return {
        "event_id": RawColumn(f"coalesce({event.text}, {order.text})"),
        "variant": RawColumn(variant),
    }


def _require_a_slot(table: RawTable, columns: dict[str, RawColumn]) -> None:
    if not columns.keys() & {"item_id", "position"}:
        raise lacks(table, "item_id")
    if "list_id" in columns:
        return
    why = " Without a list_id, an event is credited by its user or session, its item and its time."
    if not columns.keys() & {"user_id", "session_id"}:
        raise lacks(table, "user_id", why)
    if "timestamp" not in columns:
        raise lacks(table, "timestamp", why)


def _amount(table: RawTable, names: list[str]) -> tuple[RawColumn | None, RawColumn | None]:
    """The column with a row's money, and the quantity if that is the price of one."""
    if total := table.named(*filter(_MONEY.search, names), "value", *AMOUNTS):
        return total, None
    price = table.named(*PRICES)
    return price, price and table.named(*QUANTITIES)


def _require_own_amounts(table: RawTable, amount: RawColumn | None, outcome: str) -> None:
    if not amount:
        raise EvalgenError(
            f"it has no column called {outcome!r} or 'value'. Rename its amounts with logs.select, "
            "or to count its rows, give the outcome a name such as purchase."
        )
    if _is_of_orders(table, amount):
        raise EvalgenError(
            "the items of an order all have the same amount, which seems to be the order's total. "
            "Give each item its own share with logs.select."
        )


def _is_of_orders(table: RawTable, amount: RawColumn) -> bool:
    """Whether the amount seems to be the whole order's, repeated on each of its lines."""
    if not ((order := order_id(table)) and (item := table.find("item_id"))):
        return False
    orders = f"""SELECT min(hash({amount.text})) AS total, total = max(hash({amount.text})) AS alike
        FROM {table.rows} WHERE {order.text} NOT NULL GROUP BY hash({order.text})
        HAVING min(hash({item.text})) <> max(hash({item.text}))"""
    # A shop whose items all cost the same has few different amounts.
    telling = "count(DISTINCT total) > 9 AND avg(alike::INT) > 0.9"
    return bool(sql.one(table.db, f"SELECT {telling} FROM ({orders})"))


def _value(
    table: RawTable, name: str, names: list[str], amount: RawColumn | None
) -> RawColumn | None:
    """The column that an outcome reads. Without one it counts rows."""
    if own := table.named(name):
        return own
    if not _MONEY.search(name):
        is_taken = any(_MONEY.search(other) and not table.named(other) for other in names)
        return None if is_taken else table.named("value")
    return amount


def _by_outcome(columns: dict[str, RawColumn]) -> RawColumn:
    """A file's own numbers stay numbers, which leaves no notation to work out."""
    if not columns:
        return _ONE
    as_numbers = all(raw.is_number for raw in columns.values())
    cases = " ".join(
        f"WHEN {sql.text(name)} THEN {f'{raw.text}::DOUBLE' if as_numbers else _signed(raw)}"
        for name, raw in columns.items()
    )
    return RawColumn(f"(CASE _outcome {cases} END)", "DOUBLE" if as_numbers else "VARCHAR")


def _signed(raw: RawColumn) -> str:
    """Accountants write a refund as (30.00) or as 30.00-."""
    return rf"regexp_replace({raw.text}, '^\((.+)\)$|^(.*\d)-$', '-\1\2')"


def _among(names: list[str]) -> RawColumn:
    return RawColumn(f"(_outcome IN ({', '.join(map(sql.text, names)) or 'NULL'}))", "BOOLEAN")


def _content(table: RawTable) -> str:
    return f"md5_number_lower(to_json([{', '.join(raw.text for _, raw in table.own)}]))"
