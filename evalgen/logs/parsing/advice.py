"""What to say of a file that has none of the known layouts."""

import re

from evalgen.errors import EvalgenError
from evalgen.logs.parsing.table import RawTable

USE_SELECT = (
    "A query can reshape the file as it is read: logs.select (for `init`, --select). "
    "docs/select.md has recipes."
)
_CLICKS, _VIEWS = re.compile(r"(?i)click|select|tap"), re.compile(r"(?i)impress|view|show|display")
_LABELLED = re.compile(r"\w+[-:][01][ ,|;]\w+[-:][01]")
_MOST_EVENT_TYPES = 50


def lacks(table: RawTable, column: str, hint: str = "") -> EvalgenError:
    names = ", ".join(repr(name[:60]) for name, _ in table.columns[:100])
    return EvalgenError(
        f"it has no {column} column. Its columns are {names}. Name the right one under "
        f"[logs.columns] (for `init`, with --column {column}=NAME).{hint} {advice_on(table)}"
    )


def advice_on(table: RawTable) -> str:
    """Names a column that holds the clicks in a way that only a query can read, if one does."""
    columns = table.columns[:100]
    rows = table.sample(f"[{', '.join(f'left({raw.text}, 40)' for _, raw in columns)}]")
    for n, (name, _) in enumerate(columns):
        types = sorted({row[n] for row in rows} - {None})
        if types and all(map(_LABELLED.match, types)):
            return f"{name!r} joins each item to its click, as in {types[0]!r}. {USE_SELECT}"
        clicks = set(filter(_CLICKS.search, types))
        if clicks and any(map(_VIEWS.search, {*types} - clicks)) and len(types) < _MOST_EVENT_TYPES:
            return (
                f"{name!r} looks like an event type ({', '.join(map(repr, types[:6]))}), so clicks "
                f"and shown items are rows of one stream. {USE_SELECT}"
            )
    return USE_SELECT
