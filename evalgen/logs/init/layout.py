"""Works out which column is which, and what each file holds."""

from collections import defaultdict
from dataclasses import replace

from evalgen.logs import sql
from evalgen.logs.init.dating import table_times
from evalgen.logs.init.reading import Samples
from evalgen.logs.init.roles import (
    Names,
    by_pattern,
    outcome_files,
    patterns_for,
    queries_for,
    roles_of,
)
from evalgen.logs.init.sample import has_only_events, is_parallel
from evalgen.logs.init.signs import showing
from evalgen.logs.names import USUAL_NAMES, plain
from evalgen.logs.parsing.advice import lacks
from evalgen.logs.parsing.events import dialect_of
from evalgen.logs.parsing.layouts import Role, is_packed
from evalgen.logs.parsing.table import RawColumn, RawTable
from evalgen.logs.select import selected
from evalgen.logs.sources import LogFile
from evalgen.settings import Settings
from evalgen.settings.logs import LogColumn, LogSettings

_USED: dict[Role, tuple[LogColumn, ...]] = {
    "lists": tuple(USUAL_NAMES),
    "clicks": ("list_id", "position", "item_id", "click", "clicked_item"),
    "outcomes": ("list_id", "position", "item_id", "user_id", "session_id"),
    "items": ("item_id",),
    "users": ("user_id",),
}
_LOOKS_LIKE_TIME = r"\d{8}|\d\d?[-/.]\d\d?[-/.]\d\d|[A-Za-z]{3}.*\d{4}"


def choose_layout(
    samples: Samples, files: list[LogFile], given: LogSettings
) -> tuple[Samples, LogSettings]:
    """Complete `given`, and return the samples as seen under the result."""
    tables = {file: table for file, table in samples.items() if not dialect_of(table)}
    for column, name in given.columns.items():
        if not any(table.named(*given.names_of(column)[:-1]) for table in tables.values()):
            file, table = next(iter(samples.items()))
            with showing(file.name, table):
                raise lacks(table, column, f" There is none called {name!r}.")
    names = {file: _names(table, given) for file, table in tables.items()}
    _key_users_by_session(names)
    separators = {file: _list_separator(table, names[file]) for file, table in tables.items()}
    ordered = [file for file in tables if "position" in names[file] or separators[file]]
    queries = queries_for(tables, names, ordered, given)
    for file, query in queries.items():
        with showing(file.name, tables[file]):
            tables[file] = selected(tables[file], query, Settings().training.memory_mb)
    samples = samples | tables
    roles = roles_of(tables, names, ordered, given, has_lists=len(tables) < len(samples))
    if len(tables) == len(samples) and "lists" not in roles.values():
        roles = dict.fromkeys(roles, "lists")  # so that the missing column is named
    columns: dict[LogColumn, list[str]] = defaultdict(list)
    for file, table in sorted(tables.items(), key=lambda each: roles[each[0]] == "outcomes"):
        if roles[file] == "lists" and (separator := separators[file]):
            _tell_clicks_from_ids(table, names[file], separator)
        used = _USED[roles[file]] + _USED["outcomes"] * has_only_events(table)
        for column, name in names[file].items():
            if column in used and name not in (column, *columns[column]):
                columns[column].append(name)
    unusual = [
        separators[file]
        for file in tables
        if roles[file] == "lists" and separators[file] not in (None, "|")
    ]
    guessed = {
        "columns": {key: own if own[1:] else own[0] for key, own in columns.items() if own},
        "separators": ({"item_id": unusual[0]} if unusual else {}) | given.separators,
        "select": given.select | by_pattern(queries, roles, files),
        "outcomes": given.outcomes or outcome_files(tables, roles, files),
        **{
            role: getattr(given, role) or patterns_for(role, roles, files)
            for role in ("clicks", "items", "users")
        },
    }
    logs = LogSettings.model_validate(given.model_dump() | guessed)
    # The lists' own names go first, so that a list is never timed by its `updated_at`.
    times = [*logs.names_of("timestamp"), *given.names_of("timestamp")]
    of_events = (file for file in tables if roles[file] == "outcomes" or file in queries)
    times += [names[file]["timestamp"] for file in of_events if "timestamp" in names[file]]
    times += table_times(_seen_under(tables, logs), logs)
    if set(times) != set(logs.names_of("timestamp")):
        logs = logs.model_copy(
            update={"columns": logs.columns | {"timestamp": [*dict.fromkeys(times)]}}
        )
    return _seen_under(samples, logs), logs


def _seen_under(samples: Samples, logs: LogSettings) -> Samples:
    return {file: replace(table, settings=logs) for file, table in samples.items()}


def _names(table: RawTable, given: LogSettings) -> Names:
    """The file's own name for each column that it seems to have."""
    own = {plain(name): (name, raw) for name, raw in reversed(table.columns)}
    names: Names = {}
    for column in sorted(USUAL_NAMES, key=lambda column: column not in given.columns):
        certain = [*map(plain, given.names_of(column))]
        for key in filter(own.__contains__, (*certain, *map(plain, USUAL_NAMES[column]))):
            name, raw = own[key]
            is_free = name not in names.values()
            if key in certain[:-1] or (
                is_free and (key in certain or _fits(table, column, raw, names))
            ):
                names[column] = name
                break
    return names


def _key_users_by_session(names: dict[LogFile, Names]) -> None:
    """A table with a row for each session can be joined only as a table of users."""
    ids = {"list_id", "item_id", "user_id", "session_id"}
    if any(own.keys() & ids == {"session_id"} for own in names.values()):
        for own in (own for own in names.values() if "session_id" in own):
            own.setdefault("user_id", own["session_id"])


def _fits(table: RawTable, column: LogColumn, raw: RawColumn, names: Names) -> bool:
    """Whether the values bear out a name: a `variant` may be a colour, and `time` a duration."""
    if column == "timestamp":
        found = table.sample(f"regexp_matches({raw.text}, {sql.text(_LOOKS_LIKE_TIME)})")
        return found.count(True) > found.count(False)
    list_id = table.named(names["list_id"]) if "list_id" in names else None
    if list_id and column in ("user_id", "session_id", "experiment", "arm"):
        found = table.sample(f"{raw.text} = min({raw.text}) OVER (PARTITION BY {list_id.text})")
        return found.count(True) > 20 * found.count(False)
    return True


def _under(table: RawTable, names: Names) -> RawTable:
    return replace(table, settings=table.settings.model_copy(update={"columns": names}))


def _list_separator(table: RawTable, names: Names) -> str | None:
    """What separates a row's items, if it holds a whole list."""
    if not names.keys() & {"list_id", "click", "clicked_item"}:
        return None
    given, named = table.settings.separators.get("item_id"), _under(table, names)
    return next((sign for sign in ([given] if given else "|,; ") if is_packed(named, sign)), None)


def _tell_clicks_from_ids(table: RawTable, names: Names, separator: str) -> None:
    """Beside a list of items, a column called `click` may hold the ids of the clicked ones."""
    click = table.named(names["click"]) if "click" in names else None
    if click and not is_parallel(_under(table, names), click, separator):
        names.setdefault("clicked_item", names.pop("click"))
