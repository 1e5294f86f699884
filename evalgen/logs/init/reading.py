"""Chooses and reads the files that `init` judges from."""

import re
from collections import defaultdict
from pathlib import Path

from evalgen.errors import EvalgenError
from evalgen.logs import sql
from evalgen.logs.files import read_table
from evalgen.logs.parsing.table import RawTable
from evalgen.logs.sources import LogFile
from evalgen.progress import progress, say
from evalgen.settings import Settings
from evalgen.settings.logs import LogSettings

Samples = dict[LogFile, RawTable]

_FILES_PER_SERIES = 8
_BYTES_PER_SERIES = 200 << 20
_SERIAL = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|[0-9a-f]{16,}|\d(?:[\d_.:T-]*\d)?|[*?[]")


def series_of(file: LogFile) -> str:
    """The file's name with `*` for its dates and serial numbers."""
    return re.sub(r"\*+", "*", _SERIAL.sub("*", file.name))


def read_samples(
    db: sql.Database, folder: Path, files: list[LogFile], logs: LogSettings
) -> Samples:
    """Of each series of files a few, from the newest back to the oldest."""
    series = defaultdict(list)
    for file in files:
        series[series_of(file)].append(file)
    chosen: list[LogFile] = []
    for members in series.values():
        size = 1 + max(member.size for member in members)
        count = max(1, min(len(members), _FILES_PER_SERIES, _BYTES_PER_SERIES // size))
        step = (len(members) - 1) / max(1, count - 1)
        chosen += [members[-1 - round(n * step)] for n in reversed(range(count))]
    samples, refusals = {}, []
    for file in progress(chosen, "Reading logs"):
        try:
            table = read_table(file, folder, db, Settings(logs=logs))
            if sql.has_values(db, table.copy.rows, "_line"):
                samples[file] = table
        except EvalgenError as error:
            refusals.append(f"Refused {file.name}: {error}")
    if not samples:
        raise EvalgenError(
            refusals[0] if refusals else "Found no rows in CSV, TSV, JSON Lines or Parquet there."
        )
    for refusal in refusals:
        say(refusal)
    return samples
