"""JSON Lines, with each top-level key as a column of text. Arrays and objects stay JSON."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evalgen.errors import EvalgenError
from evalgen.logs import sql
from evalgen.logs.formats.source import ORIGIN, check_width, text_blocks

MAX_LINE_MB = 16
MAX_NESTING = 64
PART, LINE = "(_line >> 32)", "(_line & 4294967295)"
"""Where several files share a copy, `_line` holds the file's number and its own line."""
_CHUNK_BYTES = 16 << 20
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}\n"))
_STRING = re.compile(rb'"(?:[^"\\\n]++|\\.)*+"?')
_KEYS = """
    SELECT any_value(keys) FROM (SELECT _line, try(json_keys(line)) AS keys FROM chunk)
    WHERE keys IS NOT NULL GROUP BY hash(keys) ORDER BY min(_line)"""


def read_json_lines(paths: Sequence[Path], db: sql.Database) -> Iterator[pa.Table]:
    """Reads the files twice, as the last line may bring a new key."""
    keys: dict[str, None] = {}
    for chunk in _chunks(paths, db):
        if _is_deep(chunk) and _is_deep(_STRING.sub(b"", chunk)):
            raise EvalgenError(f"its JSON is nested over {MAX_NESTING} deep. Flatten it.")
        keys |= {key: None for row in sql.column(db, _KEYS) for key in row}
        check_width(len(keys))
    if not keys:
        return _refuse_unless_just_begun(paths[0])
    columns = (f"if(_fault IS NULL, found[{n}], {_salvage(k)})" for n, k in enumerate(keys, 1))
    query = f"""
        SELECT _line, _fault, if(_fault IS NULL, NULL, [line]), {", ".join(columns)}
        FROM (SELECT *, if(found IS NULL OR NOT starts_with(line, '{{'),
                'the line is not one whole JSON object in UTF-8', NULL) AS _fault
            FROM (SELECT *, try(json_extract_string(line, [{", ".join(map(pointer, keys))}])) found
                FROM chunk WHERE line <> ''))"""
    for _ in _chunks(paths, db):
        yield db.sql(query).to_arrow_table().rename_columns([*ORIGIN.names, *keys])


def pointer(key: str) -> str:
    """The JSON path of a key, whatever characters it holds."""
    return sql.text("/" + key.replace("~", "~0").replace("/", "~1"))


def _refuse_unless_just_begun(path: Path) -> None:
    start = next(_blocks(path), "").strip()
    if start and (not start.startswith("{") or re.search(r"[\r\n]|}\s*{", start)):
        raise EvalgenError("no line is a JSON object in UTF-8. Write one object a line.")


def _salvage(key: str) -> str:
    """A simple value out of a broken line, which is enough to tell its list."""
    pattern = rf'"{re.escape(key)}"\s*:\s*"?([^",{{}}\[\]]+)[",}}]'
    return f"regexp_extract(line, {sql.text(pattern)}, 1)"


def _blocks(path: Path) -> Iterator[str]:
    """A stray byte becomes an escape that JSON lacks, so it costs its line and not the file."""
    return text_blocks(path, MAX_LINE_MB, "utf-8", "backslashreplace")


def _chunks(paths: Sequence[Path], db: sql.Database) -> Iterator[bytes]:
    """The files' text a few megabytes at a time, with its lines in `db` as the table `chunk`."""
    blocks = (
        (part, block.removesuffix("\n").encode())
        for part, path in enumerate(paths)
        for block in _blocks(path)
    )
    lines_read = [0] * len(paths)
    while True:
        texts, numbers, size = [], [], 0
        for part, text in blocks:
            count = text.count(b"\n") + 1
            numbers.append((part << 32) + lines_read[part] + np.arange(1, count + 1))
            texts.append(text)
            lines_read[part] += count
            if (size := size + len(text)) > _CHUNK_BYTES:
                break
        if not texts:
            return
        lines = pc.split_pattern(pa.array(texts, pa.string()), "\n").flatten()
        chunk = pa.table(
            [np.concatenate(numbers), pc.ascii_trim_whitespace(lines)], ["_line", "line"]
        )
        db.register("chunk", pa.Table.from_batches(chunk.to_batches(1 + len(chunk) // 8)))
        yield b"\n".join(texts)
        db.unregister("chunk")


def _is_deep(data: bytes) -> bool:
    brackets = data.translate(bytes.maketrans(b"{}", b"[]"), _NOT_BRACKETS)
    steps = np.frombuffer(brackets, np.uint8)
    depth = np.cumsum((steps == ord("[")).astype(np.int32) - (steps == ord("]")), dtype=np.int32)
    # Each line counts from its own start, as a torn one leaves brackets open.
    line_start = np.maximum.accumulate(np.where(steps == ord("\n"), np.arange(len(steps)), -1))
    left_open = np.where(line_start < 0, 0, depth[line_start])
    return bool((depth - left_open > MAX_NESTING).any())
