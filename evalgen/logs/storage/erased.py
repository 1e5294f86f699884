"""Takes the lines of erased users out of a copy."""

from dataclasses import replace
from pathlib import PurePath

from evalgen.logs import sql
from evalgen.logs.formats.json_lines import PART
from evalgen.logs.parsing.events import dialect_of
from evalgen.logs.parsing.layouts import role_of
from evalgen.logs.parsing.table import RawColumn, RawTable
from evalgen.logs.select import selected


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
    if not sql.has_values(db, "kept.erased_users", "digest"):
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

    Only the query knows which column names the user. So each column that holds an erased id is
    tried: its lines go, if the result is then the same for everyone else. If no column accounts for
    the user, as when the query makes up the id, the result is kept in place of the copy.
    """
    result = selected(table, query, memory_mb)
    if not sql.has_values(table.db, "kept.erased_users", "digest"):
        return table, result
    wanted = without_erased(result, path)
    for _, column in table.own:
        if (trial := _without(table, _names_erased(table, column))) is not table:
            after = selected(trial, query, memory_mb)
            if _content(without_erased(after, path)) == _content(wanted):
                table, result = trial, after
    remains = f"SELECT 1 FROM {result.copy.rows} WHERE {_is_user(_owners(result, path)[0])} LIMIT 1"
    return (wanted if sql.one(table.db, remains) else table), wanted


def names_erased(table: RawTable) -> bool:
    """Whether any value in a copy, at any depth, is an erased user's id."""
    anywhere = " OR ".join(_names_erased(table, column) for _, column in table.own)
    return bool(sql.one(table.db, f"SELECT 1 FROM {table.copy.rows} WHERE {anywhere} LIMIT 1"))


def _is_user(raw: RawColumn) -> str:
    """Version 0.1.0 kept ids as they were logged, and not in their one spelling."""
    return " OR ".join(
        f"sha256({id}) IN (FROM kept.erased_users)" for id in (raw.spelled, raw.text)
    )


def _is_list(raw: RawColumn) -> str:
    return " OR ".join(f"{id} IN (FROM kept.erased_lists)" for id in (raw.spelled, raw.text))


def _names_erased(table: RawTable, column: RawColumn) -> str:
    nested = f"if(left({column.text}, 1) IN ('{{', '['), {column.text}, NULL)"
    values = f"coalesce(try(json_extract_string({nested}, '$..*')), [{column.text}])"
    return f"""_line IN (
        SELECT _line FROM (SELECT _line, unnest({values}) AS value FROM {table.copy.rows})
        WHERE {_is_user(RawColumn("value"))})"""


def _without(table: RawTable, condition: str) -> RawTable:
    if not sql.one(table.db, f"SELECT 1 FROM {table.copy.rows} WHERE {condition} LIMIT 1"):
        return table
    return replace(table, copy=table.copy.where(table.db, f"({condition}) IS NOT TRUE"))


def _content(table: RawTable) -> object:
    columns = ", ".join(raw.text for _, raw in table.own)
    return sql.one(table.db, f"SELECT sum(hash({columns})) FROM {table.copy.rows}")


def _owners(table: RawTable, path: str) -> tuple[RawColumn, RawColumn]:
    """The user and the list that a line of the copy belongs to."""
    users, lists = [table.find("user_id")], [table.find("list_id")]
    if dialect_of(table) == "metarank":
        users = [table.named("user"), table.named("session")]
        lists = [table.named("ranking"), table.named("id")]
    elif role_of(PurePath(path), table.settings) == "users":
        users = [users[0] or table.named("id")]
    return _first_of(users), _first_of(lists)


def _first_of(columns: list[RawColumn | None]) -> RawColumn:
    return RawColumn(f"coalesce({', '.join((raw or RawColumn('NULL')).text for raw in columns)})")
