"""Lists that the service answered more than once, as callers may choose a `list_id` themselves.

Answers for the same slots are retries, of which one was seen. Those for other slots are pages.
"""

from bisect import insort
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import pyarrow as pa

from evalgen.logs import sql
from evalgen.logs.parsing.schema import Schema

REUSED = "the list_id was used for another list: "
_LATEST_RETRY = timedelta(hours=14)
_MOST_ORDERS = 10
"""Retries of one request give only a few different answers."""

_ANSWERS = """
    WITH repeated AS (
        FROM copies WHERE _served AND position IS NOT NULL AND list_id IN (
            SELECT list_id FROM copies WHERE _served
            GROUP BY list_id HAVING min((_file, _line)) <> max((_file, _line)))),
    clicked AS (
        SELECT list_id, item_id, min(_time) AS _time FROM clicks SEMI JOIN repeated USING (list_id)
        WHERE click AND _fault IS NULL GROUP BY ALL),
    own AS (
        SELECT DISTINCT list_id, position + _shift AS position, item_id
        FROM copies SEMI JOIN repeated USING (list_id) WHERE NOT _served)
    SELECT list_id, _file, _line, coalesce(min(timestamp), 'epoch'), [{asked}],
        list(position), list(_place), bit_xor(hash(position, item_id)),
        [count(own.item_id), count(clicked.item_id), count(*) FILTER (_time >= timestamp)]
    FROM repeated LEFT JOIN clicked USING (list_id, item_id)
    LEFT JOIN own USING (list_id, position, item_id)
    GROUP BY list_id, _file, _line ORDER BY list_id, _file, _line"""
_KEPT = pa.schema(
    {
        "_file": pa.int32(),
        "_line": pa.int64(),
        "position": pa.int64(),
        "_place": pa.int64(),
        "_first_file": pa.int32(),
        "_first_line": pa.int64(),
    }
)


class _Answer(NamedTuple):
    list_id: str
    file: int
    line: int
    time: datetime
    asked: list[int]
    """A hash of each value that a retry or a further page would repeat."""
    positions: list[int]
    places: list[int | None]
    order: int
    """A hash of what it showed."""
    evidence: list[int]
    """How many of its items the user's own log has, were clicked, and were clicked after it."""


def keep_seen_answers(db: sql.Database, schema: Schema) -> None:
    """Leave one answer for each slot in the table `copies`, or break a list whose id was reused."""
    # A number may be worked out anew for a retry, such as the seconds since the last visit.
    context = [name for name, kind in schema.context.items() if kind in ("category", "tags")]
    asked = {"user or session": "visitor_of(user_id, _session)", "surface": "_surface"}
    asked |= {f"context.{name}": sql.name(name) for name in context}
    hashes = ", ".join(f"min(hash({value}))" for value in asked.values())
    answers = map(_Answer._make, db.execute(_ANSWERS.format(asked=hashes)).fetchall())
    kept, reused = list[tuple[int | None, ...]](), {}
    for list_id, group in groupby(answers, attrgetter("list_id")):
        same_id = [*group]
        if sign := _sign_of_reuse(same_id, [*asked]):
            reused[list_id] = REUSED + sign
        else:
            kept += _as_one_list(_seen(same_id))
    if kept:
        _keep(db, schema, kept)
    if reused:
        db.execute(
            """UPDATE copies SET _fault = reason
            FROM (SELECT unnest(?) AS id, unnest(?) AS reason) WHERE _served AND list_id = id""",
            [[*reused], [*reused.values()]],
        )


def break_namesakes(db: sql.Database) -> None:
    """Break the lists whose id means one list in the user's log and another in the service's.

    One sign is not enough, as a log may have other ids for users, or dates without a time.
    """
    side = """(
        SELECT list_id, min(user_id) AS user_id, min(timestamp) AS time, list(item_id) AS items
        FROM copies WHERE _fault IS NULL AND _served = {} GROUP BY list_id)""".format
    db.execute(f"""
        UPDATE copies SET _fault = '{REUSED}your own log has it with other users, times or items'
        WHERE _served AND list_id IN (
            SELECT list_id FROM {side(True)} s JOIN {side(False)} own USING (list_id)
            WHERE coalesce(s.user_id <> own.user_id, false)::INT
                + coalesce(abs(epoch(s.time - own.time)) > 2 * 86400, false)::INT
                + (NOT list_has_any(s.items, own.items))::INT > 1)""")


def _sign_of_reuse(answers: list[_Answer], names: list[str]) -> str | None:
    for name, *values in zip(names, *(answer.asked for answer in answers), strict=True):
        if len({*values}) > 1:
            return f"its requests have more than one {name}"
    times = [answer.time for answer in answers]
    if max(times) - min(times) > _LATEST_RETRY:
        return f"its requests are over {_LATEST_RETRY.seconds // 3600} hours apart"
    orders = {(min(answer.positions), answer.order) for answer in answers}
    if len(orders) - len({first for first, _ in orders}) >= _MOST_ORDERS:
        return f"it has over {_MOST_ORDERS} different answers"
    return None


def _seen(answers: list[_Answer]) -> list[_Answer]:
    """For each page, the answer with the most evidence, and of those the last."""
    pages, taken = [], set[int]()
    for answer in sorted(answers, key=attrgetter("evidence", "time", "file", "line"), reverse=True):
        if taken.isdisjoint(answer.positions):
            pages.append(answer)
            taken.update(answer.positions)
    return sorted(pages, key=lambda page: min(page.positions))


def _as_one_list(pages: list[_Answer]) -> Iterator[tuple[int | None, ...]]:
    """Rows of `_KEPT`. A page's candidates lacked those shown before, so its places skip theirs."""
    first, taken = pages[0], list[int]()
    for page in pages:
        places = [place if place is None else _skipping(place, taken) for place in page.places]
        for position, place in zip(page.positions, places, strict=True):
            yield page.file, page.line, position, place, first.file, first.line
            if place is not None:
                insort(taken, place)


def _skipping(place: int, taken: list[int]) -> int:
    for other in taken:
        place += other <= place
    return place


def _keep(db: sql.Database, schema: Schema, kept: list[tuple[int | None, ...]]) -> None:
    """Later pages take the marks and the context of the first."""
    db.register("seen", pa.table([*map(list, zip(*kept, strict=True))], schema=_KEPT))
    marks = ["experiment", "arm", "_release", "_traffic", "_drawn_alone_in"]
    shared = [*marks, *map(sql.name, schema.context)]
    db.execute(f"""
        DELETE FROM copies WHERE _served AND (_file, _line) NOT IN (SELECT (_file, _line) FROM seen)
            AND list_id IN (SELECT list_id FROM copies SEMI JOIN seen USING (_file, _line));
        UPDATE copies SET _place = seen._place, _incoming = seen._place + 1,
            {", ".join(f"{name} = head.{name}" for name in shared)}
        FROM seen JOIN (SELECT DISTINCT ON (_file, _line) * FROM copies WHERE _served) head
            ON head._file = _first_file AND head._line = _first_line
        WHERE copies._file = seen._file AND copies._line = seen._line
            AND copies.position = seen.position
            AND (seen._file, seen._line) <> (head._file, head._line)""")
    db.unregister("seen")
