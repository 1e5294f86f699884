"""Finds the outcomes besides the click, in the columns of lists and in events."""

from collections.abc import Collection, Iterator, Mapping

import polars as pl

from evalgen.errors import EvalgenError
from evalgen.logs.init import words
from evalgen.logs.init.event_tables import MOST_TYPES, event_types
from evalgen.logs.init.kinds import share
from evalgen.logs.init.reading import Samples
from evalgen.logs.init.sample import Rows, event_rows
from evalgen.logs.leaks import leak_in
from evalgen.logs.names import USUAL_NAMES, plain
from evalgen.logs.parsing.events import dialect_of
from evalgen.logs.parsing.layouts import role_of
from evalgen.logs.parsing.table import RawTable
from evalgen.settings.logs import LogSettings

SPARSE = 0.2
"""The most rows that an outcome is on, where only a name as vague as `likes` speaks for it."""
_SHOWINGS = {
    "impression",
    "impressions",
    "view",
    "pageview",
    "shown",
    "seen",
    "hover",
    "scroll",
}
_TYPE_COLUMN = {"metarank": "type", "served": "outcome"}


def find_outcomes(
    samples: Samples, rows: Rows, logs: LogSettings, wanted: Collection[str]
) -> dict[str, str]:
    """Each with where it is, but not `logs.outcomes`. Those `wanted` need no telling name."""
    columns = [
        (name, "a column of the lists")
        for name, scope in rows.scopes.items()
        if scope != "context" and _is_outcome(rows, name, plain(name) in map(plain, wanted))
    ]
    found = []
    for file, table in samples.items():
        if dialect := dialect_of(table):
            types = event_types(table, _TYPE_COLUMN[dialect])[:MOST_TYPES]
            found += [(name, "a type of event") for name in types if plain(name) not in _SHOWINGS]
        elif role_of(file.name, logs) == "clicks":
            found += [(name, "logged with the clicks") for name in _event_columns(table, wanted)]
        elif events := event_rows(table):
            found += [(name, "a type of event") for name in _event_columns(events, wanted)]
    found = [each for each in found if not _is_logged_when_shown(rows, each[0])] + columns
    own = {plain(name) for column in USUAL_NAMES for name in logs.names_of(column)}
    once = {plain(name): (name, where) for name, where in found if not name.startswith("_")}
    return dict(entry for key, entry in once.items() if key not in own)


def with_tables(
    found: dict[str, str], rows: Rows, logs: LogSettings
) -> tuple[dict[str, str], LogSettings]:
    """A table's outcome takes the name of the same one elsewhere, and never that of a feature."""
    names = {plain(name): f"{name}_events" for name in rows.scopes}
    names |= {plain(name): name for name in found}
    tables = {names.get(plain(name), name): files for name, files in logs.outcomes.items()}
    revenue = names.get("revenue", "revenue")
    if revenue not in found and tables.get(revenue) == tables.get("return", []):
        del tables[revenue]  # There are refunds, and no revenue to take them from.
    where = {name: f"in {', '.join(map(repr, files))}" for name, files in tables.items()}
    return found | where, logs.model_copy(update={"outcomes": tables})


def spelt_as_found(objective: Mapping[str, float], found: Collection[str]) -> dict[str, float]:
    names = {plain(name): name for name in ("click", *found)} | {"clicks": "click"}
    for name in objective:
        if plain(name) not in names:
            raise EvalgenError(
                f"The objective names {name!r}, and the logs have no such outcome. They have: "
                f"{', '.join(map(repr, ['click', *found]))}. An outcome is a number that comes of "
                "showing an item, and not a property of the item. --select can make one from "
                "other columns. If its logs are yet to come, add it to [objective] afterwards."
            )
    return {names[plain(name)]: weight for name, weight in objective.items()}


def _is_outcome(sample: Rows, name: str, is_wanted: bool) -> bool:
    if words.describes_an_event(name) and not is_wanted:
        return False
    rows = sample.of(name)
    if rows.filter(pl.col("value").is_not_null())["number"].has_nulls():
        return False
    rows = rows.with_columns(value=pl.col("number").fill_nan(None).fill_null(0))
    events = rows.filter(pl.col("value") != 0)
    if events.is_empty() or _is_of_the_list(rows):
        return False
    is_named = is_wanted or (words.outcome_in(name) and not words.is_history(name))
    if share(events["click"]) > 0.9 and (is_named or _follows_clicks(rows, events)):
        return True
    is_sparse = len(events) < SPARSE * len(rows)
    is_certain = is_wanted or words.comes_after_the_click(name)
    return bool(is_named and (is_sparse or is_certain)) and not _stays_with_the_item(rows)


def _is_logged_when_shown(sample: Rows, name: str) -> bool:
    """Then an event only repeats it, as a click's row may the item's number of likes."""
    same = (sample.of(each)["number"] for each in sample.scopes if plain(each) == plain(name))
    return any((numbers.fill_nan(0) != 0).any() for numbers in same)


def _follows_clicks(rows: pl.DataFrame, events: pl.DataFrame) -> bool:
    """Beyond chance, and as neither a copy of the click nor its place or time."""
    values = events["value"]
    is_copy = values.n_unique() == 1 and len(events) >= 0.99 * int(rows["click"].sum())
    if is_copy or (values.abs() > 1e9).all() or (values - events["position"]).n_unique() == 1:
        return False
    return bool(leak_in(rows.with_columns(pl.col("value") != 0), of_list=False))


def _is_of_the_list(rows: pl.DataFrame) -> bool:
    """A total that is repeated on each row does not say which item brought it."""
    value = pl.col("value")
    lists = rows.group_by("list_id").agg(
        same=value.n_unique() == 1, tells=(value != 0).any() & (pl.len() > 1)
    )
    return share(lists.filter("tells")["same"]) > 0.9


def _stays_with_the_item(rows: pl.DataFrame) -> bool:
    """As a count of its sales does, which is about the same when the item is next shown."""
    value = pl.col("value")
    pairs = rows.sort("timestamp", maintain_order=True).select(
        value, then=value.shift(-1).over("item_id")
    )
    again = pairs.drop_nulls().filter(value != 0)
    return share((again["then"] - again["value"]).abs() <= 0.2 * again["value"].abs()) > 0.6


def _event_columns(table: RawTable, wanted: Collection[str]) -> Iterator[str]:
    """All that is logged with a click follows clicks, so here only the name can tell."""
    for name, raw in table.columns:
        is_named = words.is_outcome(name) or plain(name) in map(plain, wanted)
        if is_named and raw != table.outcome_event and table.has_amounts(raw):
            yield name
