"""Why a file is refused although each of its rows is sound."""

from evalgen.errors import EvalgenError
from evalgen.logs import sql

_WIDEST_ZONE_HOURS = 14
"""Mending a file's time zone moves its times by no more than this."""
_TELLING = 20
"""If the second slot has this many clicks and the first has none, that is not by chance."""


def refuse_restarted_ids(db: sql.Database, older: str, file: int) -> None:
    """Raise if most slots that `file` would replace in the `older` rows (SQL) are other lists'.

    A mend changes one of a slot's time, user and item. Without a time, there is no sign that it is
    the same list, so a change of user or item is enough. The service's records replace no others.
    """
    share, example = sql.one(
        db,
        f"""SELECT (avg(is_other::INT), min(list_id) FILTER (is_other)) FROM (
            SELECT list_id, coalesce(
                    abs(epoch(a.timestamp - b.timestamp)) > {_WIDEST_ZONE_HOURS * 3600}, false)
                OR coalesce(a.timestamp <> b.timestamp, true)::INT + (a.item_id <> b.item_id)::INT
                    + coalesce(a.user_id <> b.user_id, false)::INT > 1 AS is_other
            FROM (FROM logged WHERE {older} AND _fault IS NULL AND _traffic IS NULL) a
            JOIN (FROM logged WHERE _file = {file} AND _fault IS NULL) b USING (list_id, position))
        """,
    )
    if share and share > 0.5:
        raise EvalgenError(
            f"it reuses the list ids of its earlier version, such as {example!r}, for lists with "
            "other times, users or items, and would replace the earlier lists. A list_id must name "
            "one list shown once: if yours restart with each export, put the date in them. To "
            "replace all that was read from this file, `evalgen withdraw` it twice and then "
            "`evalgen restore` it."
        )


def refuse_offset_clicks(db: sql.Database) -> None:
    """Raise if clicks or events that name only a position count from 0 and the `touched` lists
    from 1, or the other way round. Nearly all of them would go to a neighbour."""
    unnamed = """(
        SELECT DISTINCT _file, _line, list_id, position
        FROM (FROM clicks WHERE click UNION ALL BY NAME FROM events)
        WHERE item_id IS NULL AND list_id IN (FROM touched))"""
    if not sql.has_values(db, unnamed, "position"):
        return
    offset = f"""
        SELECT (c._file, min(s._file), min(c.position)) FROM {unnamed} c JOIN (
            SELECT list_id, min(_file) AS _file, min(position) AS first, max(position) AS last
            FROM logged WHERE list_id IN (FROM touched) GROUP BY list_id) s USING (list_id)
        WHERE first <= 1 GROUP BY c._file
        HAVING count_if(c.position = first - 1) > greatest(2, count(*) / 20)
            OR max(first) = 0 AND min(c.position) = 1 AND (
                count_if(c.position = last + 1) > 1 OR count_if(c.position = 1) >= {_TELLING})
        """
    if found := sql.one(db, offset):
        clicks, lists = (
            sql.one(db, "SELECT path FROM kept.files WHERE id = ?", f) for f in found[:2]
        )
        theirs, shown, step = (0, 1, "+") if found[2] == 0 else (1, 0, "-")
        raise EvalgenError(
            f"the positions in {clicks} count from {theirs} and those in {lists} from {shown}, so "
            "each click would go to the wrong item. Log the clicked item's id, or give the clicks "
            f"a query in logs.select: SELECT * REPLACE (position {step} 1 AS position) FROM file."
        )
