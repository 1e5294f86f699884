"""Which files hold lists, clicks, outcomes, items or users, and the patterns that name them."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import PurePath

from evalgen.errors import EvalgenError
from evalgen.logs.init.event_tables import (
    is_named_for_an_outcome,
    names_a_slot,
    outcomes_of,
    query_by_type,
    subject_of,
)
from evalgen.logs.init.reading import Samples, series_of
from evalgen.logs.init.sample import has_only_events
from evalgen.logs.parsing.layouts import Role, role_of
from evalgen.logs.parsing.outcomes import order_id
from evalgen.logs.sources import LogFile
from evalgen.settings.logs import LogColumn, LogSettings

Names = dict[LogColumn, str]
"""A file's own name for each column."""


def queries_for(
    tables: Samples, names: dict[LogFile, Names], ordered: list[LogFile], given: LogSettings
) -> dict[LogFile, str]:
    """For the tables of events that need one. A series of files shares one, for all its types."""
    series = defaultdict(list)
    for file, table in tables.items():
        is_free = not table.copy.selected and role_of(file.name, given) in ("lists", "clicks")
        is_apart = any(series_of(other) != series_of(file) for other in ordered)
        if is_free and is_apart and "click" not in names[file] and names_a_slot(table, names[file]):
            series[series_of(file)].append(file)
    return {
        file: query
        for own in series.values()
        if (query := query_by_type([tables[file] for file in own], names[own[-1]]))
        for file in own
    }


def roles_of(
    tables: Samples,
    names: dict[LogFile, Names],
    ordered: list[LogFile],
    given: LogSettings,
    has_lists: bool,
) -> dict[LogFile, Role]:
    """`has_lists` says whether other files, of events, hold lists."""
    events = [file for file, table in tables.items() if has_only_events(table)]
    ordered = [file for file in ordered if file not in events]
    of_lists = [file for file in ordered if not _mentions(file, "click")]
    marked = [file for file in tables if {"click", "clicked_item"} & names[file].keys()]
    shown = [file for file in of_lists if file in marked or not is_named_for_an_outcome(file)]
    shown = shown or of_lists or ordered
    lack_clicks = any(file not in marked for file in shown)
    needs_clicks = lack_clicks and not any(_mentions(file, "click") for file in tables)

    def holds_outcomes(file: LogFile, own: Names) -> bool:
        if _mentions(file, "click") or "click" in own:
            return False
        if not names_a_slot(tables[file], own):  # Better refused than taken for features.
            has_events = {"user_id", "item_id"} <= own.keys() or order_id(tables[file])
            return bool(has_events) and is_named_for_an_outcome(file)
        may_be_clicks = needs_clicks and "list_id" in own and not order_id(tables[file])
        is_known = is_named_for_an_outcome(file) or not may_be_clicks
        return bool(is_known and (shown or has_lists) and outcomes_of(file, tables[file]))

    def role(file: LogFile, own: Names) -> Role:
        if (declared := role_of(file.name, given)) != "lists" or file in shown:
            return declared
        if file in events:
            clicks = tables[file].click_event
            return (
                "clicks"
                if clicks and tables[file].has(f"nullif(plain_number({clicks.text}), 0)")
                else "lists"
            )
        if holds_outcomes(file, own):
            return "outcomes"
        if "list_id" in own:
            is_apart = lack_clicks or (_mentions(file, "click") and file not in ordered)
            return "clicks" if shown and is_apart else "lists"
        if "click" in own and "item_id" in own and own.keys() & {"user_id", "session_id"}:
            return "lists"
        of_users = "user_id" in own or _mentions(file, "user") or _mentions(file, "customer")
        return "users" if of_users and "item_id" not in own else "items"

    return {file: role(file, own) for file, own in names.items()}


def _mentions(file: LogFile, word: str) -> bool:
    return word in subject_of(file)


def outcome_files(
    tables: Samples, roles: Mapping[LogFile, Role], files: list[LogFile]
) -> dict[str, list[str]]:
    held = {file: outcomes_of(file, tables[file]) for file in roles if roles[file] == "outcomes"}
    return {
        name: patterns_for("own", {**roles, **{f: "own" for f in held if name in held[f]}}, files)
        for name in dict.fromkeys(name for names in held.values() for name in names)
    }


def by_pattern(
    queries: dict[LogFile, str], roles: Mapping[LogFile, Role], files: list[LogFile]
) -> dict[str, str]:
    return {
        pattern: query
        for query in dict.fromkeys(queries.values())
        for pattern in patterns_for(
            query, {**roles, **{f: query for f in queries if queries[f] == query}}, files
        )
    }


def patterns_for(role: str, roles: Mapping[LogFile, str], files: list[LogFile]) -> list[str]:
    """For each series of that role, the shortest pattern that fits no other file."""
    own = [file for file in roles if roles[file] == role]
    series = {series_of(file) for file in own}
    others = [
        PurePath(file.name)
        for file in files
        if roles.get(file, role if series_of(file) in series else None) != role
    ]
    patterns = set()
    for file in own:
        parts = PurePath(series_of(file)).parts
        tails = [str(PurePath(*parts[-depth:])) for depth in range(1, len(parts) + 1)]
        tails = [tail for tail in tails if not tail.startswith(("*", "part"))]
        tails.append(file.path.name)
        fitting = [tail for tail in tails if not any(path.match(tail) for path in others)]
        if not fitting:
            raise EvalgenError(f"No pattern tells {file.name} from the other logs. Rename it.")
        patterns.add(fitting[0])
    return sorted(patterns)
