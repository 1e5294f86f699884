"""What the readers of all formats share: the shape of their tables, and the limits."""

from collections.abc import Iterator
from io import TextIOWrapper
from pathlib import Path

import pyarrow as pa

from evalgen.errors import EvalgenError

MAX_COLUMNS = 2000
COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}
_BLOCK = 2 << 20

ORIGIN = pa.schema(
    [("_line", pa.int64()), ("_fault", pa.string()), ("_fields", pa.list_(pa.string()))]
)
"""Where a row stood, why it is malformed if it is, and then the fields that it had.

A reader yields tables with these columns and then the file's own, under the file's names.
"""


def text_blocks(
    path: Path, longest_mb: int, encoding: str, errors: str = "strict"
) -> Iterator[str]:
    """The file's text a few megabytes at a time, in whole lines."""
    stream = pa.input_stream(path, COMPRESSIONS.get(path.suffix.lower()))
    with TextIOWrapper(stream, encoding, errors, newline="") as file:
        while block := file.read(_BLOCK):
            rest = file.readline(longest_mb << 20)
            if len(block) - max(map(block.rfind, "\r\n")) + len(rest) > longest_mb << 20:
                raise EvalgenError(f"a line is over {longest_mb} MB long. Mend it, or use Parquet.")
            if rest and block.count("\n") > _BLOCK // 3:
                raise EvalgenError("it has about a million blank lines together. Remove them.")
            yield (block + rest).removeprefix("\ufeff")


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise EvalgenError(f"it has over {MAX_COLUMNS:,} columns. Export fewer.")
