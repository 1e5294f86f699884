"""Signs in the loaded sample that its files are not laid out as `init` took them to be."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from evalgen.errors import EvalgenError
from evalgen.logs import sql
from evalgen.logs.init.kinds import FEW
from evalgen.logs.init.reading import Samples
from evalgen.logs.parsing.advice import USE_SELECT, advice_on
from evalgen.logs.parsing.table import RawTable
from evalgen.logs.storage.loading import MAX_BROKEN_SHARE, blaming, main_cause
from evalgen.progress import say

_SHOWN = "(FROM logged WHERE _fault IS NULL AND position IS NOT NULL)"


@contextmanager
def showing(name: str, table: RawTable) -> Iterator[None]:
    """Refuse a file with its first row, which says more of an odd layout than its header does."""
    with blaming(name):
        try:
            yield
        except EvalgenError as error:
            if USE_SELECT not in str(error):
                raise
            own = dict(table.own[:20])
            rows = table.sample(f"[{', '.join(f'left({raw.text}, 200)' for raw in own.values())}]")
            cells = (
                f"\n  {key[:60]!r}: {cell!r}" for key, cell in zip(own, *rows[:1], strict=True)
            )
            raise EvalgenError(
                f"{error}\nIts first row:{''.join(cells) if rows else ''}"
            ) from error


def check_layout(db: sql.Database, samples: Samples, others: Iterable[str]) -> None:
    """`logged` holds the samples by their number, with the `others` as its unexplained columns."""
    lists = sql.one(db, "SELECT count(DISTINCT list_id) FROM logged")
    faults = "FROM (SELECT *, _fault AS reason FROM logged WHERE _fault IS NOT NULL)"
    broken, first = sql.one(db, f"SELECT (count(DISTINCT list_id), mode(_file)) {faults}")
    if 2 * broken > lists:
        file, table = [*samples.items()][first]
        cause = main_cause(db, f"{faults} WHERE _file = {first}")
        with showing(file.name, table):
            raise EvalgenError(
                f"most lists cannot be read. The main cause, first on {cause}. {advice_on(table)}"
            )
    if _lists_with_repeats(db) > MAX_BROKEN_SHARE * lists:
        _refuse_restarted_positions(db, [*others, "timestamp", "user_id", "_session"], lists)
    if not any(table.copy.selected for table in samples.values()):
        _refuse_padding(db, lists)
    rows, places = sql.one(db, f"SELECT (count(*), count(DISTINCT position)) FROM {_SHOWN}")
    if lists >= FEW and lists <= rows < 1.05 * lists and places > 1:
        say(
            f"The list id looks wrong: nearly every list has one row, although there are {places} "
            "positions. Rows that were shown together must share it. Name another column with "
            f"--column list_id=NAME. {USE_SELECT}"
        )


def _lists_with_repeats(db: sql.Database, within: str = "_file") -> int:
    repeats = f"""
        SELECT count(DISTINCT list_id) FROM (SELECT list_id FROM {_SHOWN}
            GROUP BY _file, list_id, position, {within} HAVING min(item_id) <> max(item_id))"""
    return int(sql.one(db, repeats))


def _refuse_restarted_positions(db: sql.Database, columns: list[str], lists: int) -> None:
    """The column to blame cuts the lists into the fewest parts, as a page number does."""
    parts = {
        name: sql.one(db, f"SELECT count(DISTINCT (list_id, {sql.name(name)})) FROM {_SHOWN}")
        for name in columns
        if not _lists_with_repeats(db, sql.name(name))
    }
    name = min(parts, key=parts.__getitem__, default=None)
    if name and 2 * parts[name] <= sql.one(db, f"SELECT count(*) FROM {_SHOWN}"):
        name = "session_id" if name == "_session" else name
        raise EvalgenError(
            f"Positions repeat within {_lists_with_repeats(db):,} of {lists:,} lists, and {name!r} "
            "tells the rows apart, as when positions restart on each page. Count the positions "
            f"on, or put {name!r} into the list id. {USE_SELECT}"
        )


def _refuse_padding(db: sql.Database, lists: int) -> None:
    found = sql.one(
        db,
        f"""SELECT (ends[1], count(*)) FROM (
            SELECT max_by(item_id, position, 2) AS ends FROM (
                SELECT DISTINCT list_id, position, item_id FROM {_SHOWN}) GROUP BY list_id)
        WHERE ends[1] = ends[2] GROUP BY ends[1] ORDER BY count(*) DESC LIMIT 1""",
    )
    if found and found[1] >= max(5, MAX_BROKEN_SHARE * lists):
        raise EvalgenError(
            f"The item {found[0][:60]!r} repeats at the end of {found[1]:,} of {lists:,} lists, so "
            "it seems to pad them to one length. Its slots would count as shown and not clicked: "
            f"leave them out. {USE_SELECT}"
        )
