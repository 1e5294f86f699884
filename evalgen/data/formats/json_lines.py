"""JSON Lines, with each top-level key as a column of text. Arrays and objects stay JSON."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from evalgen.data import sql
from evalgen.data.formats.source import Source, check_width, open_bytes
from evalgen.errors import EvalgenError

MAX_LINE_BYTES = 16 << 20
MAX_NESTING = 64
_CHUNK_BYTES = 8 << 20
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}\n"))
_STRING = re.compile(rb'"(?:[^"\\\n]++|\\.)*+"?')
_LINES = """
    SELECT _line, trim(decode(bytes, 'replace'), e' \\t\\r') AS line,
        try(decode(bytes)) IS NOT NULL AS is_text
    FROM chunk WHERE line <> ''
"""


def read_json_lines(path: Path, db: sql.Database) -> Source:
    keys: dict[str, None] = {}
    for _ in _chunks(path, db):
        found = f"""
            SELECT try(json_keys(line)) AS keys FROM ({_LINES})
            WHERE keys IS NOT NULL GROUP BY keys ORDER BY min(_line)"""
        keys |= {key: None for row in sql.column(db, found) for key in row}
        check_width(len(keys))
    return Source(list(keys), [pa.string()] * len(keys), _batches(path, db, list(keys)))


def pointer(key: str) -> str:
    """The JSON path of a key, whatever characters it holds."""
    return sql.text("/" + key.replace("~", "~0").replace("/", "~1"))


def _batches(path: Path, db: sql.Database, keys: list[str]) -> Iterator[list[pa.Array]]:
    cells = "".join(
        f", CASE WHEN _fault IS NULL THEN json_text(found[{n}]) ELSE {_salvage(key)} END AS c{n}"
        for n, key in enumerate(keys, 1)
    )
    pointers = ", ".join(map(pointer, keys or [""]))
    query = f"""
        SELECT _line, CASE
            WHEN NOT is_text THEN 'the line is not UTF-8'
            WHEN found IS NULL OR NOT starts_with(line, '{{')
                THEN 'the line is not one whole JSON object' END AS _fault,
            CASE WHEN _fault IS NOT NULL THEN [line] END {cells}
        FROM (SELECT *, try(json_extract(line, [{pointers}])) AS found FROM ({_LINES}))"""
    for _ in _chunks(path, db):
        yield db.sql(query).to_arrow_table().columns


def _salvage(key: str) -> str:
    """A simple value out of a broken line, which is enough to tell its list."""
    pattern = rf'"{re.escape(key)}"\s*:\s*"?([^",{{}}\[\]]+)[",}}]'
    return f"nullif(regexp_extract(line, {sql.text(pattern)}, 1), '')"


def _chunks(path: Path, db: sql.Database) -> Iterator[None]:
    """Offer the file's lines to `db` as the table `chunk`, a few megabytes at a time."""
    first = 1
    with open_bytes(path) as file:
        while data := file.read(_CHUNK_BYTES) + file.readline(MAX_LINE_BYTES + 1):
            lines = data.removeprefix(BOM_UTF8).removesuffix(b"\n").split(b"\n")
            if len(lines[-1]) > MAX_LINE_BYTES:
                raise EvalgenError(
                    f"line {first + len(lines) - 1} is over 16 MB long. Write one object a line."
                )
            if _is_deep(data) and _is_deep(_STRING.sub(b"", data)):
                raise EvalgenError(f"its JSON is nested over {MAX_NESTING} deep. Flatten it.")
            numbers = np.arange(first, first + len(lines))
            db.register(
                "chunk", pa.table({"_line": numbers, "bytes": pa.array(lines, pa.binary())})
            )
            yield
            db.unregister("chunk")
            first += len(lines)


def _is_deep(data: bytes) -> bool:
    brackets = data.translate(bytes.maketrans(b"{}", b"[]"), _NOT_BRACKETS)
    steps = np.frombuffer(brackets, np.uint8)
    depth = np.cumsum((steps == ord("[")).astype(np.int32) - (steps == ord("]")), dtype=np.int32)
    # Each line counts from its own start, as a torn one leaves brackets open.
    line_start = np.maximum.accumulate(np.where(steps == ord("\n"), np.arange(len(steps)), -1))
    return bool((depth - np.where(line_start < 0, 0, depth[line_start]) > MAX_NESTING).any())
