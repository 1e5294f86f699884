"""Takes the lines of erased users out of a copy."""

from contextlib import suppress
from dataclasses import replace
from pathlib import PurePath

from evalgen.errors import EvalgenError
from evalgen.logs import sql
from evalgen.logs.formats.json_lines import PART
from evalgen.logs.names import plain
from evalgen.logs.parsing.events import dialect_of
from evalgen.logs.parsing.layouts import role_of
from evalgen.logs.parsing.table import RawColumn, RawTable
from evalgen.logs.select import query_for, selected, sources_of


def note_mentions(table: RawTable, path: str, file: int) -> None:
    """Note which users a copy holds, so that an erasure need not read the others."""
    user = _owners(table, path)[0].text
    table.db.execute(f"""
        INSERT INTO mentions SELECT {file}, part, hash({RawColumn("id").spelled}) FROM (
            SELECT DISTINCT {PART} AS part, {user} AS id FROM {table.copy.rows})
        WHERE {RawColumn("id").spelled} IS NOT NULL""")
    if table.copy.selected:
        table.db.execute(f"INSERT INTO mentions VALUES ({file}, 0, NULL)")


def without_erased(table: RawTable, path: str) -> RawTable:
    """The table, or a new copy of it without the erased users' lines. Notes their lists too."""
    db, rows = table.db, table.copy.rows
    if not _any_erased(table):
        return table
    user, list_id = _owners(table, path)
    db.execute(f"""
        INSERT INTO kept.erased_lists
        SELECT {list_id.spelled} FROM {rows} WHERE {_is_user(user)} AND {list_id.text} IS NOT NULL
        EXCEPT FROM kept.erased_lists""")
    return _without(table, f"{_is_user(user)} OR {_is_list(list_id)}")


def selected_without_erased(
    table: RawTable, path: str, query: str, memory_mb: int
) -> tuple[RawTable, RawTable]:
    """What to keep of a copy that a query reads, and the query's result, without erased users.

    Lines go by the columns from which the query makes its user, if the result is then the same for
    everyone else. If the user is still in it, as when the query makes up the id, the result is kept
    in place of the copy.
    """
    result = selected(table, query, memory_mb)
    if not _any_erased(table):
        return table, result
    wanted = without_erased(result, path)
    for condition in traces(table, path, query):
        if (trial := _without(table, condition)) is not table:
            after = selected(trial, query, memory_mb)
            others = without_erased(after, path)
            if _content(others) == _content(wanted) or not _has_users(result, path):
                table, result, wanted = trial, after, others
    remains = _matches(result, _is_user(_owners(result, path)[0]))
    return (wanted if remains else table), wanted


def without_traces(table: RawTable, path: str, query: str) -> RawTable:
    """For a copy on which its query fails, so that nothing can be tried."""
    return _without(table, " OR ".join(traces(table, path, query))) if _any_erased(table) else table


def traces(table: RawTable, path: str, query: str) -> list[str]:
    """SQL for each way in which a line that a query reads may name an erased user."""
    own = table.settings.names_of("user_id") + ["id"] * (role_of(path, table.settings) == "users")
    words = r"""regexp_extract_all(array_to_string(_fields, ','), '[^,:"{}\[\]]+')"""
    broken = f"list_concat(_fields, list_transform({words}, lambda word: trim(word)))"
    sessions = _source_values(table, query, table.settings.names_of("session_id"))
    value = RawColumn("value")
    return [
        f"""_line IN (
            SELECT _line FROM (SELECT _line, unnest({each}) AS value FROM {table.copy.rows})
            WHERE {_is_user(visitor)})"""
        for values, visitor in (
            ([broken, *_source_values(table, query, own)], value),
            ([broken, *sessions] if sessions else [], _as_visitor(value)),
        )
        for each in values
    ]


def _source_values(table: RawTable, query: str, own: list[str]) -> list[str]:
    """SQL for a list of values from each column from which the query makes one of its `own`."""
    names = {name for column in own for name in sources_of(table.db, query, column)}
    keys = [sql.text(f"$..{name}") for name in sorted(names) if name.isidentifier()]
    values = []
    for name, raw in dict.fromkeys([*table.own, *table.columns]):
        if plain(name) in map(plain, names):
            nested = f"if(left({raw.text}, 1) IN ('{{', '['), {raw.text}, NULL)"
            found = "".join(f", try(json_extract_string({nested}, {key}))" for key in keys)
            values.append(f"list_concat([{raw.text}] {found})")
    return values


def has_traces(table: RawTable, path: str) -> bool:
    query = query_for(table, path)
    return bool(query and _matches(table, " OR ".join(traces(table, path, query))))


def _any_erased(table: RawTable) -> bool:
    return sql.has_values(table.db, "kept.erased_users", "digest")


def _has_users(table: RawTable, path: str) -> bool:
    return table.has(_owners(table, path)[0].text)


def _matches(table: RawTable, condition: str) -> bool:
    return bool(sql.one(table.db, f"SELECT 1 FROM {table.copy.rows} WHERE {condition} LIMIT 1"))


def _is_user(raw: RawColumn) -> str:
    """Version 0.1.0 kept ids as they were logged, and not in their one spelling."""
    return " OR ".join(
        f"sha256({id}) IN (FROM kept.erased_users)" for id in (raw.spelled, raw.text)
    )


def _is_list(raw: RawColumn) -> str:
    return " OR ".join(f"{id} IN (FROM kept.erased_lists)" for id in (raw.spelled, raw.text))


def _without(table: RawTable, condition: str) -> RawTable:
    if not _matches(table, condition):
        return table
    return replace(table, copy=table.copy.where(table.db, f"({condition}) IS NOT TRUE"))


def _content(table: RawTable) -> object:
    columns = ", ".join(raw.text for _, raw in table.own)
    return sql.one(table.db, f"SELECT sum(hash({columns})) FROM {table.rows} WHERE _fault IS NULL")


def _owners(table: RawTable, path: str) -> tuple[RawColumn, RawColumn]:
    """The visitor and the list that a line of the copy belongs to."""
    users, lists = [table.find("user_id")], [table.find("list_id")]
    with suppress(EvalgenError):  # A file that is read without its sessions is erased without them.
        users.append(_as_visitor(table.find("session_id")))
    if dialect_of(table) == "metarank":
        users = [table.named("user"), _as_visitor(table.named("session"))]
        lists = [table.named("ranking"), table.named("id")]
    elif role_of(PurePath(path), table.settings) == "users":
        users = [users[0] or table.named("id")]
    return _first_of(users), _first_of(lists)


def _as_visitor(session: RawColumn | None) -> RawColumn:
    return RawColumn(f"visitor_of(NULL, {session.spelled})" if session else "NULL")


def _first_of(columns: list[RawColumn | None]) -> RawColumn:
    return RawColumn(f"coalesce({', '.join((raw or RawColumn('NULL')).text for raw in columns)})")
