"""`logs.select`: a team's own SQL, from a file in any layout to one of the documented ones."""

import glob
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import PurePath
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import pyarrow as pa

from evalgen.errors import EvalgenError
from evalgen.logs import sql
from evalgen.logs.formats.copies import SELECTED, ArchivedLog, write_copy
from evalgen.logs.formats.parquet import numbered
from evalgen.logs.formats.source import ORIGIN, check_width
from evalgen.logs.names import plain
from evalgen.logs.parsing.events import dialect_of
from evalgen.logs.parsing.table import REASON_COLUMN, RawTable

_BATCH_ROWS = 50_000
_LARGEST_STRUCTURE = 20_000
"""Records with more keys than fit in this many characters are maps of data, and stay JSON."""
_LOSSLESS = {
    "BIGINT": "try_cast(@ AS BIGINT)::VARCHAR = @",
    "DOUBLE": r"length(@) < 17 AND regexp_full_match(@, '-?(0|[1-9]\d*)(\.0|\.\d*[1-9])?')",
    "DECIMAL(18, 2)": "try_cast(@ AS DECIMAL(18, 2))::VARCHAR = @",
    "BOOLEAN": "lower(@) IN ('true', 'false')",
    "JSON": "left(@, 1) IN ('{', '[') AND json_valid(@)",
}
"""The types that a column of text gets, if every value in it meets the condition."""


def query_for(table: RawTable, path: str) -> str | None:
    """The first whose pattern fits. Files that evalgen wrote itself need none."""
    queries = table.settings.select
    query = next((queries[pattern] for pattern in queries if PurePath(path).match(pattern)), None)
    if not query or not table.copy.header or table.copy.selected:
        return None
    return None if REASON_COLUMN in table.copy.header or dialect_of(table) == "served" else query


def selected(table: RawTable, query: str, memory_mb: int) -> RawTable:
    """The query's result, as a copy beside the table's own. The query can reach no other file."""
    file = table.copy.file
    with TemporaryDirectory() as spill, sql.connect(memory_mb=memory_mb) as db:
        db.execute(f"""
            SET temp_directory = {sql.text(spill)};
            SET allowed_paths = [{sql.text(file)}, {sql.text(glob.escape(str(file)))}];
            SET enable_external_access = false""")
        db.execute(f"CREATE VIEW file AS {_typed(db, table)}")
        try:
            result = write_copy(map(_marked, _result(db, query, table.copy)), file.parent)
        except duckdb.OutOfMemoryException, duckdb.IOException:
            raise
        except duckdb.Error as error:
            columns = (f"{name} {kind}"[:200] for name, kind in sql.types_of(db, "file").items())
            raise EvalgenError(
                f"its query in logs.select fails: {str(error).splitlines()[0].rstrip('.')}. "
                f"The table `file` has {', '.join(islice(columns, 100))}."
            ) from error
    return replace(table, copy=result)


def sources_of(db: sql.Database, query: str, column: str) -> set[str]:
    """The names of the file's columns, and of keys in them, that make one of the result's."""
    tree = json.loads(sql.one(db, "SELECT json_serialize_sql(?)", query))
    definitions = defaultdict[str, set[str]](set)
    for node in _nodes(tree):
        if node.get("alias"):
            definitions[plain(node["alias"])] |= _names_in(node)
        for entry in node.get("replace_list", ()):
            definitions[plain(entry["key"])] |= _names_in(entry["value"])
        for entry in node.get("rename_list", ()):
            definitions[plain(entry["value"])].add(entry["key"]["column"])
    names = definitions.pop(plain(column), {column})
    while more := [definitions.pop(key) for key in {*map(plain, names)} if key in definitions]:
        names = names.union(*more)
    return names


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    for branch in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(branch, dict | list):
            yield from _nodes(branch)


def _names_in(expression: Any) -> set[str]:
    """Those of columns, and the words of its text constants, which may be JSON paths."""
    return {
        name
        for node in _nodes(expression)
        for name in node.get("column_names") or re.findall(r"\w+", node.get("text", ""))
    }


def _marked(table: pa.Table) -> pa.Table:
    return table.append_column(SELECTED, pa.nulls(len(table), pa.string()))


def _result(db: sql.Database, query: str, copy: ArchivedLog) -> Iterator[pa.Table]:
    """Sorted, so that a row has the same line each time. The file's malformed rows come last."""
    statements = db.extract_statements(query)
    if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
        raise EvalgenError("its query in logs.select should be one SELECT statement.")
    rows = db.sql(statements[0].query.strip().removesuffix(";"))
    check_width(len(rows.columns))
    if repeated := [name for name, uses in Counter(rows.columns).items() if uses > 1]:
        raise EvalgenError(
            f"its query in logs.select gives two columns called {repeated[0]!r}. To change a "
            f"column, write SELECT * REPLACE (... AS {repeated[0]})."
        )
    reader = rows.order("ALL").to_arrow_reader(_BATCH_ROWS)
    lines = 0
    for table in numbered(chain(reader, [pa.RecordBatch.from_pylist([], reader.schema)])):
        lines += len(table)
        yield table
    malformed = db.sql(f"""
        SELECT {lines} + row_number() OVER (ORDER BY _line),
            'before the query: line ' || _line || ': ' || _fault, _fields
        FROM {copy.rows} WHERE _fault IS NOT NULL""").to_arrow_table()
    nulls = (pa.nulls(len(malformed), kind) for kind in table.schema.types[len(ORIGIN) :])
    yield pa.table([*malformed.columns, *nulls], table.column_names)


def _typed(db: sql.Database, table: RawTable) -> str:
    """The sound rows under the file's own names. Text gets a type only where that loses nothing."""
    rows = f"(FROM {table.copy.rows} WHERE _fault IS NULL)"
    columns = []
    for name, raw in table.own:
        value = raw.sql
        if raw.type == "VARCHAR":
            value = _cast(db, rows, rf"nullif(nullif({value}, ''), '\N')")
        columns.append(f"{value} AS {sql.name(name or raw.sql)}")
    return f"SELECT {', '.join(columns)} FROM {rows}"


def _cast(db: sql.Database, rows: str, text: str) -> str:
    for kind, condition in _LOSSLESS.items():
        misfit = f"{text} IS NOT NULL AND ({condition.replace('@', text)}) IS NOT TRUE"
        if sql.one(db, f"SELECT 1 FROM {rows} WHERE {misfit} LIMIT 1"):
            continue
        if not sql.has_values(db, rows, text):
            break
        if kind != "JSON":
            return f"{text}::{kind}"
        structure = sql.one(db, f"SELECT json_group_structure({text}::JSON) FROM {rows}")
        known = re.sub(r'"(JSON|NULL)"(?!:)', '"VARCHAR"', structure)
        nested = f"from_json({text}, {sql.text(known)})"
        with suppress(duckdb.Error):  # A struct's keys must differ by more than their case.
            if len(known) < _LARGEST_STRUCTURE and db.sql(f"SELECT {nested} FROM {rows}").types:
                return nested
        return f"{text}::JSON"
    return text
