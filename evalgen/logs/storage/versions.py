"""Tells a file that was mended from one that reuses its list ids for other lists."""

from evalgen.errors import EvalgenError
from evalgen.logs import sql

_WIDEST_ZONE_HOURS = 14
"""Mending a file's time zone moves its times by no more than this."""


def refuse_restarted_ids(db: sql.Database, older: str, file: int) -> None:
    """Raise if most slots that `file` would replace in the `older` rows (SQL) are other lists'.

    A mend changes one of a slot's time, user and item. Without a time, there is no sign that it is
    the same list, so a change of user or item is enough.
    """
    share, example = sql.one(
        db,
        f"""SELECT (avg(is_other::INT), min(list_id) FILTER (is_other)) FROM (
            SELECT list_id, coalesce(
                    abs(epoch(a.timestamp - b.timestamp)) > {_WIDEST_ZONE_HOURS * 3600}, false)
                OR coalesce(a.timestamp <> b.timestamp, true)::INT + (a.item_id <> b.item_id)::INT
                    + coalesce(a.user_id <> b.user_id, false)::INT > 1 AS is_other
            FROM (FROM logged WHERE {older} AND _fault IS NULL) a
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
