"""CSV and TSV, as text. Arrow parses; this finds the header and keeps each row's line."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from io import RawIOBase, StringIO
from itertools import chain, islice
from pathlib import Path
from statistics import mode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv as arrow_csv

from evalgen.errors import EvalgenError
from evalgen.logs.formats.source import ORIGIN, check_width, text_blocks
from evalgen.logs.names import USUAL_NAMES, plain
from evalgen.settings.logs import LogSettings

MAX_LINE_MB = 2
_BLOCK_BYTES_PER_COLUMN = 16 << 10
"""Each column of each block has a fixed cost, so wide files get larger blocks."""
_TITLE_LINES = 50
_GUARD = "\uffff"
"""Stands between a quote and a space while cells are trimmed, so that quoted spaces stay."""

csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_MB << 20))


@dataclass(frozen=True)
class _Header:
    names: list[str]
    delimiter: str
    line: int
    """Its last line, as a name may wrap."""


class _Stream(RawIOBase):
    """Blocks of text as a file for Arrow."""

    def __init__(self, blocks: Iterator[str], delimiter: str) -> None:
        self.blocks = (_as_standard(block, delimiter).encode() for block in blocks)

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return b"".join(islice(self.blocks, max(1, size // (MAX_LINE_MB << 20))))


def read_delimited(path: Path, settings: LogSettings) -> Iterator[pa.Table]:
    blocks = text_blocks(path, MAX_LINE_MB, settings.encoding)
    start = next(blocks, "")
    if not (header := _find_header(start, settings)):
        return
    check_width(len(header.names))
    ragged: deque[arrow_csv.InvalidRow] = deque()
    records, line = header.line, header.line + 1
    for batch in _parse(_Stream(chain([start], blocks), header.delimiter), header, ragged):
        # Arrow leaves ragged rows out and may have met some that belong to later batches.
        strays: dict[int, str] = {}
        while ragged and ragged[0].number <= records + len(batch) + len(strays) + 1:
            stray = ragged.popleft()
            strays[stray.number - records - 1] = stray.text.replace(_GUARD, "")
        table = _with_strays(batch, strays, header)
        spans = _lines_spanned(table, header, line)
        lines = line + np.cumsum(spans) - spans
        records, line = records + len(table), line + int(spans.sum())
        yield _tidy(table.add_column(0, "_line", pa.array(lines)), header)


def _find_header(start: str, settings: LogSettings) -> _Header | None:
    """Of the first lines under each delimiter, the one that names the most known columns.

    DuckDB's sniffer will not do: one ragged row can make it drop the rows above, in silence.
    """
    if "\0" in start[:100]:
        raise UnicodeError
    lines = list(islice(StringIO(start, newline=None), _TITLE_LINES))
    known = {
        plain(name)
        for column, usual in USUAL_NAMES.items()
        for name in (*usual, *settings.names_of(column), "id")
    }
    best, best_score = None, (-1, 0)
    for delimiter in ",;\t|":
        reader = csv.reader(lines, delimiter=delimiter)
        rows = {reader.line_num: row for row in reader if "".join(row).strip()}  # noqa: B035
        width = mode(map(len, rows.values())) if rows else 0
        for line, names in rows.items():
            full = len(names) == width and 2 * sum(map(bool, names)) > width
            score = len(known.intersection(map(plain, names[:200]))), width * full
            if score > best_score:
                best, best_score = _Header([n.strip() for n in names], delimiter, line), score
    return best


def _as_standard(text: str, delimiter: str) -> str:
    """With quotes doubled, in the fields where Spark has put a backslash before them."""
    if '"' not in text:
        return text
    if '\\"' in text:
        field = rf'(?<![^{delimiter}\r\n])"(?:[^"\\]|\\.)*+"(?![^{delimiter}\r\n])'
        text = re.sub(field, _doubled, text)
    return text.replace('" ', f'"{_GUARD} ').replace(' "', f' {_GUARD}"')


def _doubled(field: re.Match[str]) -> str:
    if '\\"' not in field[0][:-1]:
        return field[0]
    return re.sub(r'\\(\\)|\\(")', r"\1\2\2", field[0])


def _parse(
    stream: _Stream, header: _Header, ragged: deque[arrow_csv.InvalidRow]
) -> Iterator[pa.RecordBatch]:
    def set_aside(row: arrow_csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    schema = pa.schema([(str(n), pa.string()) for n in range(len(header.names))])
    try:
        yield from arrow_csv.open_csv(
            stream,
            arrow_csv.ReadOptions(
                use_threads=False,  # or ragged rows come without their number
                block_size=len(schema) * _BLOCK_BYTES_PER_COLUMN,
                skip_rows=header.line,
                column_names=schema.names,
            ),
            arrow_csv.ParseOptions(
                delimiter=header.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            arrow_csv.ConvertOptions(column_types=schema, check_utf8=False),
        )
    except pa.ArrowInvalid as error:
        if "straddl" in str(error):
            raise EvalgenError("a quote is never closed. Mend it, or use Parquet.") from error
        if not any(sign in str(error) for sign in ("Empty CSV", "Could not skip")):
            raise
    yield pa.RecordBatch.from_pylist([], schema)


def _with_strays(batch: pa.RecordBatch, strays: dict[int, str], header: _Header) -> pa.Table:
    """The batch with its ragged rows back in their places, marked as malformed."""
    table = pa.table(batch)
    for field in (ORIGIN.field("_fields"), ORIGIN.field("_fault")):
        table = table.add_column(0, field, pa.nulls(len(batch), field.type))
    if not strays:
        return table
    rows = []
    for record in strays.values():
        fields = next(csv.reader([record], delimiter=header.delimiter), [])
        fault = f"wrong number of fields: {len(fields)}, where the header has {batch.num_columns}"
        cells = dict(zip(batch.schema.names, fields + [""] * batch.num_columns, strict=False))
        rows.append({"_fault": fault, "_fields": fields, **cells})
    places = np.array(list(strays)) - np.arange(len(strays))
    order = np.insert(np.arange(len(batch)), places, len(batch) + np.arange(len(strays)))
    return pa.concat_tables([table, pa.Table.from_pylist(rows, table.schema)]).take(order)


def _lines_spanned(table: pa.Table, header: _Header, first_line: int) -> NDArray[np.int64]:
    """How many lines each row takes. Refuses a quoted value that has swallowed other rows."""
    spans = np.ones(len(table), np.int64)
    swallowed = np.zeros(len(table), bool)
    row_pattern = rf"\n(?:[^\n]*[{header.delimiter}]){{{min(len(header.names) - 1, 100)}}}"
    for column in table.columns[2:]:
        if _holds(column, "\n"):
            spans += pc.count_substring(column, "\n").to_numpy()
            without_prose = pc.replace_substring(column, ", ", "")
            swallowed |= pc.match_substring_regex(without_prose, row_pattern).to_numpy()
    if swallowed.any():
        raise EvalgenError(
            f"a quote on line {first_line + spans[: swallowed.argmax()].sum()} is not closed, "
            "and swallows the rows below it. Close it, or double it if it is part of the text."
        )
    return spans


def _tidy(table: pa.Table, header: _Header) -> pa.Table:
    """Trim the cells; drop empty rows, and the headers inside files that were joined."""
    columns = [
        pc.replace_substring(column, _GUARD, "") if _holds(column, _GUARD) else column
        for column in map(pc.ascii_trim_whitespace, table.columns[len(ORIGIN) :])
    ]
    table = pa.table([*table.columns[: len(ORIGIN)], *columns], [*ORIGIN.names, *header.names])
    for unwanted in ([""] * len(columns), header.names):
        same = pa.scalar(True)
        for values, value in zip(columns, unwanted, strict=True):
            same = pc.and_(same, pc.is_in(values, pa.array([value, f"\ufeff{value}"])))
            if not pc.any(same).as_py():
                break
        else:
            table = table.filter(pc.invert(same))
            columns = table.columns[len(ORIGIN) :]
    return table


def _holds(column: pa.ChunkedArray, text: str) -> bool:
    """Far quicker than asking each cell."""
    return any(text.encode() in bytes(chunk.buffers()[2] or b"") for chunk in column.chunks)
