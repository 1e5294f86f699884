"""JSON Lines, with each top-level key as a column of text. Arrays and objects stay JSON."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evalgen.errors import EvalgenError
from evalgen.logs import sql
from evalgen.logs.formats.source import RawBatches, Resume, check_width, open_bytes

MAX_LINE_BYTES = 16 << 20
MAX_NESTING = 64
_CHUNK_BYTES = 16 << 20
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}\n"))
_STRING = re.compile(rb'"(?:[^"\\\n]++|\\.)*+"?')
_KEYS = """
    SELECT any_value(keys) FROM (SELECT _line, try(json_keys(line)) AS keys FROM chunk)
    WHERE keys IS NOT NULL GROUP BY hash(keys) ORDER BY min(_line)"""


def read_json_lines(path: Path, db: sql.Database, resume: Resume | None) -> RawBatches:
    """Reads the file twice, as its last line may bring a new key."""
    keys: dict[str, None] = {}
    chunks = partial(_chunks, path, db, resume or Resume(line=1, byte=0))
    for data in chunks():
        if _is_deep(data) and _is_deep(_STRING.sub(b"", data)):
            raise EvalgenError(f"its JSON is nested over {MAX_NESTING} deep. Flatten it.")
        keys |= {key: None for row in sql.column(db, _KEYS) for key in row}
        check_width(len(keys))
    if not keys:
        _refuse_unless_just_begun(path)
        return RawBatches([], [], iter([]))
    return RawBatches(list(keys), [pa.string()] * len(keys), _batches(chunks(), db, list(keys)))


def pointer(key: str) -> str:
    """The JSON path of a key, whatever characters it holds."""
    return sql.text("/" + key.replace("~", "~0").replace("/", "~1"))


def _refuse_unless_just_begun(path: Path) -> None:
    with open_bytes(path) as file:
        start = file.read(MAX_LINE_BYTES).removeprefix(BOM_UTF8).strip()
    if start and (not start.startswith(b"{") or re.search(rb"[\r\n]|}\s*{", start)):
        raise EvalgenError("no line is a JSON object in UTF-8. Write one object a line.")


def _batches(
    chunks: Iterator[bytes], db: sql.Database, keys: list[str]
) -> Iterator[list[pa.Array]]:
    columns = ", ".join(
        f"""CASE WHEN _fault IS NOT NULL THEN {_salvage(key)}
            WHEN ends_with(v{n}, '.0') THEN json_text(json_extract(line, {pointer(key)}))
            ELSE v{n} END"""
        for n, key in enumerate(keys, 1)
    )
    paths = ", ".join(map(pointer, keys))
    query = f"""
        SELECT _line, _fault, CASE WHEN _fault IS NOT NULL THEN [line] END, {columns}
        FROM (SELECT _line, line, CASE
                WHEN NOT is_text THEN 'the line is not UTF-8'
                WHEN found IS NULL OR NOT starts_with(line, '{{')
                    THEN 'the line is not one whole JSON object' END AS _fault,
                {", ".join(f"found[{n}] AS v{n}" for n in range(1, len(keys) + 1))}
            FROM (SELECT *, try(json_extract_string(line, [{paths}])) AS found
                FROM chunk WHERE line <> ''))"""
    for _ in chunks:
        yield db.sql(query).to_arrow_table().columns


def _salvage(key: str) -> str:
    """A simple value out of a broken line, which is enough to tell its list."""
    pattern = rf'"{re.escape(key)}"\s*:\s*"?([^",{{}}\[\]]+)[",}}]'
    return f"regexp_extract(line, {sql.text(pattern)}, 1)"


def _chunks(path: Path, db: sql.Database, start: Resume) -> Iterator[bytes]:
    """The file a few megabytes at a time, with their lines in `db` as the table `chunk`."""
    first = start.line
    with open_bytes(path) as file:
        file.seek(start.byte)
        while data := file.read(_CHUNK_BYTES) + file.readline(MAX_LINE_BYTES + 1):
            lines = _lines(data.removeprefix(BOM_UTF8))
            if len(lines[-1].as_buffer()) > MAX_LINE_BYTES:
                raise EvalgenError(
                    f"line {first + len(lines) - 1} is over 16 MB long. Write one object a line."
                )
            chunk = pa.table({"_line": np.arange(first, first + len(lines)), **_as_text(lines)})
            db.register("chunk", pa.Table.from_batches(chunk.to_batches(1 + len(lines) // 8)))
            yield data
            db.unregister("chunk")
            first += len(lines)


def _lines(data: bytes) -> pa.Array:
    breaks = np.flatnonzero(np.frombuffer(data, np.uint8)[:-1] == ord("\n"))
    offsets = np.concatenate([[0], breaks + 1, [len(data)]]).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(breaks) + 1, buffers)


def _as_text(lines: pa.Array) -> dict[str, pa.Array]:
    """A line that is torn inside a character costs that line, not the file."""
    try:
        texts, is_text = lines.cast(pa.string()), np.ones(len(lines), bool)
    except pa.ArrowInvalid:
        texts = pa.array([line.decode(errors="replace") for line in lines.to_pylist()])
        is_text = pc.equal(texts.cast(pa.binary()), lines)
    return {"line": pc.ascii_trim_whitespace(texts), "is_text": is_text}


def _is_deep(data: bytes) -> bool:
    brackets = data.translate(bytes.maketrans(b"{}", b"[]"), _NOT_BRACKETS)
    steps = np.frombuffer(brackets, np.uint8)
    depth = np.cumsum((steps == ord("[")).astype(np.int32) - (steps == ord("]")), dtype=np.int32)
    # Each line counts from its own start, as a torn one leaves brackets open.
    line_start = np.maximum.accumulate(np.where(steps == ord("\n"), np.arange(len(steps)), -1))
    return bool((depth - np.where(line_start < 0, 0, depth[line_start]) > MAX_NESTING).any())
