"""Works out which column is which, and which files hold lists, clicks, items or users."""

from collections import defaultdict
from dataclasses import replace
from pathlib import PurePath

from evalgen.errors import EvalgenError
from evalgen.logs import sql
from evalgen.logs.init.dating import table_times
from evalgen.logs.init.reading import Samples, series_of
from evalgen.logs.init.sample import is_parallel
from evalgen.logs.init.signs import showing
from evalgen.logs.names import USUAL_NAMES, plain
from evalgen.logs.parsing.advice import lacks
from evalgen.logs.parsing.events import dialect_of
from evalgen.logs.parsing.layouts import Role, is_packed, role_of
from evalgen.logs.parsing.table import RawColumn, RawTable
from evalgen.logs.sources import LogFile
from evalgen.settings.logs import LogColumn, LogSettings

_Names = dict[LogColumn, str]

_USED: dict[Role, tuple[LogColumn, ...]] = {
    "lists": tuple(USUAL_NAMES),
    "clicks": ("list_id", "position", "item_id", "click", "clicked_item"),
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
    roles = _roles(names, {file for file in tables if separators[file]}, given)
    if len(tables) == len(samples) and "lists" not in roles.values():
        roles = dict.fromkeys(roles, "lists")  # so that the missing column is named
    columns: dict[LogColumn, list[str]] = defaultdict(list)
    for file, table in tables.items():
        if roles[file] == "lists" and (separator := separators[file]):
            _tell_clicks_from_ids(table, names[file], separator)
        for column, name in names[file].items():
            if column in _USED[roles[file]] and name not in (column, *columns[column]):
                columns[column].append(name)
    unusual = [
        separators[file]
        for file in tables
        if roles[file] == "lists" and separators[file] not in (None, "|")
    ]
    guessed = {
        "columns": {key: own if own[1:] else own[0] for key, own in columns.items() if own},
        "separators": ({"item_id": unusual[0]} if unusual else {}) | given.separators,
        **{
            role: getattr(given, role) or _patterns(role, roles, files)
            for role in ("clicks", "items", "users")
        },
    }
    logs = LogSettings.model_validate(given.model_dump() | guessed)
    # The lists' own names go first, so that a list is never timed by its `updated_at`.
    times = [*logs.names_of("timestamp"), *given.names_of("timestamp")]
    times += table_times(_seen_under(tables, logs), logs)
    if set(times) != set(logs.names_of("timestamp")):
        logs = logs.model_copy(
            update={"columns": logs.columns | {"timestamp": [*dict.fromkeys(times)]}}
        )
    return _seen_under(samples, logs), logs


def _seen_under(samples: Samples, logs: LogSettings) -> Samples:
    return {file: replace(table, settings=logs) for file, table in samples.items()}


def _names(table: RawTable, given: LogSettings) -> _Names:
    """The file's own name for each column that it seems to have."""
    own = {plain(name): (name, raw) for name, raw in reversed(table.columns)}
    names: _Names = {}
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


def _key_users_by_session(names: dict[LogFile, _Names]) -> None:
    """A table with a row for each session can be joined only as a table of users."""
    ids = {"list_id", "item_id", "user_id", "session_id"}
    if any(own.keys() & ids == {"session_id"} for own in names.values()):
        for own in (own for own in names.values() if "session_id" in own):
            own.setdefault("user_id", own["session_id"])


def _fits(table: RawTable, column: LogColumn, raw: RawColumn, names: _Names) -> bool:
    """Whether the values bear out a name: a `variant` may be a colour, and `time` a duration."""
    if column == "timestamp":
        found = table.sample(f"regexp_matches({raw.text}, {sql.text(_LOOKS_LIKE_TIME)})")
        return found.count(True) > found.count(False)
    list_id = table.named(names["list_id"]) if "list_id" in names else None
    if list_id and column in ("user_id", "session_id", "experiment", "arm"):
        found = table.sample(f"{raw.text} = min({raw.text}) OVER (PARTITION BY {list_id.text})")
        return found.count(True) > 20 * found.count(False)
    return True


def _under(table: RawTable, names: _Names) -> RawTable:
    return replace(table, settings=table.settings.model_copy(update={"columns": names}))


def _list_separator(table: RawTable, names: _Names) -> str | None:
    """What separates a row's items, if it holds a whole list."""
    if not names.keys() & {"list_id", "click", "clicked_item"}:
        return None
    given, named = table.settings.separators.get("item_id"), _under(table, names)
    return next((sign for sign in ([given] if given else "|,; ") if is_packed(named, sign)), None)


def _tell_clicks_from_ids(table: RawTable, names: _Names, separator: str) -> None:
    """Beside a list of items, a column called `click` may hold the ids of the clicked ones."""
    click = table.named(names["click"]) if "click" in names else None
    if click and not is_parallel(_under(table, names), click, separator):
        names.setdefault("clicked_item", names.pop("click"))


def _roles(
    names: dict[LogFile, _Names], packed: set[LogFile], given: LogSettings
) -> dict[LogFile, Role]:
    ordered = [file for file, own in names.items() if "position" in own or file in packed]
    shown = [file for file in ordered if not _mentions(file, "click")] or ordered
    lack_clicks = any(not {"click", "clicked_item"} & names[file].keys() for file in shown)

    def role(file: LogFile, own: _Names) -> Role:
        if (declared := role_of(file.name, given)) != "lists" or file in shown:
            return declared
        if "list_id" in own:
            is_apart = lack_clicks or (_mentions(file, "click") and file not in ordered)
            return "clicks" if shown and is_apart else "lists"
        if "click" in own and "item_id" in own and own.keys() & {"user_id", "session_id"}:
            return "lists"
        of_users = "user_id" in own or _mentions(file, "user") or _mentions(file, "customer")
        return "users" if of_users and "item_id" not in own else "items"

    return {file: role(file, own) for file, own in names.items()}


def _mentions(file: LogFile, word: str) -> bool:
    """In the file's name, or for a numbered part in its folder's."""
    path = PurePath(series_of(file).lower())
    named = [part for part in path.parts if not part.startswith(("part", "*")) and "=" not in part]
    return bool(named) and word in named[-1]


def _patterns(role: Role, roles: dict[LogFile, Role], files: list[LogFile]) -> list[str]:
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
