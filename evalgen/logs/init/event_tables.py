"""Tables beside the lists whose rows are events: of one outcome, or of the type that each names."""

import re
from collections.abc import Collection
from pathlib import PurePath

from evalgen.logs import sql
from evalgen.logs.init import words
from evalgen.logs.init.reading import series_of
from evalgen.logs.names import AMOUNTS, ORDER_IDS, ORDER_TIMES, PRICES, QUANTITIES, plain
from evalgen.logs.parsing.table import RawTable
from evalgen.logs.sources import LogFile
from evalgen.settings.logs import LogColumn

MOST_TYPES = 30
_TYPE_COLUMNS = (
    "event_type", "event_name", "event", "action", "action_type", "action_name", "interaction",
    "interaction_type", "behavior_type", "outcome", "type",
)  # fmt: skip
_CLICK = re.compile(r"click|^(selectitem|tap|open)$")
_VIEW = re.compile(r"^(view|viewitem|detail|detailview|productview|pv)$")
_SHOWING = re.compile(r"impression|shown|^(show|viewitemlist|serve[ds]?)$")


def names_a_slot(table: RawTable, columns: Collection[LogColumn]) -> bool:
    """Whether its rows could be credited to shown items."""
    if "list_id" in columns:
        return "item_id" in columns or "position" in columns
    is_timed = "timestamp" in columns or table.named(*ORDER_TIMES)
    return bool("item_id" in columns and {"user_id", "session_id"} & {*columns} and is_timed)


def subject_of(file: LogFile) -> str:
    """The file's name, or for a numbered part its folder's."""
    path = PurePath(series_of(file).lower())
    named = [part for part in path.parts if not part.startswith(("part", "*")) and "=" not in part]
    return named[-1] if named else ""


def is_named_for_an_outcome(file: LogFile) -> bool:
    subject = subject_of(file)
    is_other = re.search("click|impression|shown|lists?\\b|search|rank", subject)
    return bool(words.outcome_in(subject)) and not (is_other and "wishlist" not in subject)


def outcomes_of(file: LogFile, table: RawTable) -> list[str]:
    """What a table's rows are events of, by its name or else by its columns."""
    event = words.outcome_in(subject_of(file)) if is_named_for_an_outcome(file) else None
    money = table.named("value", *AMOUNTS, *PRICES)
    own = [
        name
        for name, raw in table.columns
        if words.is_outcome(name) or (event == "dwell" and words.is_duration(name))
        if raw != money and not (money and words.is_amount(name)) and table.has_amounts(raw)
    ]
    if not event and (table.named(*ORDER_IDS) or table.named(*AMOUNTS)):
        event = "purchase"
    if event == "dwell" and own:
        return own
    is_a_column = event in (words.outcome_in(name) for name in own if not words.is_amount(name))
    is_paid = event in ("purchase", "conversion", "return") and money and table.has_amounts(money)
    return [*([event] if event and not is_a_column else []), *["revenue"] * bool(is_paid), *own]


def query_by_type(series: list[RawTable], columns: Collection[LogColumn]) -> str | None:
    """For `logs.select`, if a column tells clicks from other events. Else all would be clicks."""
    table = series[-1]
    for column in (name for name, _ in table.own if plain(name) in map(plain, _TYPE_COLUMNS)):
        types = [*dict.fromkeys(kind for each in series for kind in event_types(each, column))]
        if "position" in columns and _matching(_SHOWING, types):
            return None
        outcomes = [each for each in types if words.outcome_in(each)]
        clicks = [each for each in _matching(_CLICK, types) if each not in outcomes]
        is_telling = clicks or 2 * len(outcomes) >= len(types) > 1
        if is_telling and len(clicks) < len(types) <= MOST_TYPES:
            clicks = (clicks or _matching(_VIEW, types)) if "list_id" in columns else []
            return _query(table, column, clicks, outcomes) if clicks or outcomes else None
    return None


def event_types(table: RawTable, column: str) -> list[str]:
    """The commonest first, and one more than `MOST_TYPES` if there are more."""
    if not (raw := table.named(column)):
        return []
    types = f"""SELECT {raw.text} AS type FROM {table.rows} WHERE _fault IS NULL AND type NOT NULL
        GROUP BY ALL ORDER BY count(*) DESC, type LIMIT {MOST_TYPES + 1}"""
    return sql.column(table.db, types)


def _matching(pattern: re.Pattern[str], types: list[str]) -> list[str]:
    return [each for each in types if pattern.search(plain(each))]


def _query(table: RawTable, column: str, clicks: list[str], outcomes: list[str]) -> str:
    def among(types: list[str]) -> str:
        return f"{sql.name(column)} IN ({', '.join(map(sql.text, types))})" if types else "false"

    own = {plain(name): name for name, _ in table.own}

    def first(*names: str) -> str | None:
        return next((own[plain(name)] for name in names if plain(name) in own), None)

    amount, price, quantity = first("value", *AMOUNTS), first(*PRICES), first(*QUANTITIES)
    money = " * ".join(
        map(sql.name, filter(None, [amount] if amount else [price, price and quantity]))
    )
    values = {}
    for name in (name for name in outcomes if plain(name) not in own):
        is_measured = amount and words.outcome_in(name) in ("dwell", "revenue")
        values[name] = f"if({among([name])}, {money if is_measured else 1}, NULL)"
    bought = [name for name in outcomes if words.outcome_in(name) == "purchase"]
    if money and bought and "revenue" not in map(plain, values):
        values["revenue"] = f"if({among(bought[:1])}, {money}, NULL)"
    rest = f"* EXCLUDE ({sql.name(amount)})" if amount else "*"
    made = "".join(f", {value} AS {sql.name(name)}" for name, value in values.items())
    return f"SELECT {rest}, {among(clicks)} AS click_event, true AS outcome_event{made} FROM file"
