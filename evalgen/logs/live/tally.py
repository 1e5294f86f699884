"""The tally: one row for each list served lately, with its group and its outcomes.

It is derived from the service's log, read as that grows, and from what the last ingest knew.
Ids are kept only as hashes.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import duckdb
import polars as pl

from evalgen.logs import sql
from evalgen.logs.live.folder import discard_tally, tally_folder
from evalgen.logs.live.served import Click, LogFile, Outcome, Served, read_events, served_files
from evalgen.logs.storage.index import Index
from evalgen.project import Project
from evalgen.schema.live import TRIAL_NAME
from evalgen.store import fingerprint

WINDOW = timedelta(days=28)
MOST_LISTS = 500_000
"""So many of the latest lists are kept. Of the older, ingest adds about as many, by user."""
AHEAD = timedelta(minutes=5)
"""How far another host's clock may run ahead."""

_TABLES = """
    CREATE TABLE progress (file VARCHAR PRIMARY KEY, bytes BIGINT);
    CREATE TABLE served (
        list UBIGINT, time TIMESTAMP, unit UBIGINT, surface UBIGINT, release VARCHAR,
        traffic VARCHAR, experiment VARCHAR, arm VARCHAR, trial VARCHAR, trial_arm VARCHAR,
        file UBIGINT, page BIGINT, items UBIGINT[], predicted FLOAT,
        expected MAP(VARCHAR, FLOAT));
    CREATE TABLE clicks (list UBIGINT, item UBIGINT, time TIMESTAMP, file UBIGINT);
    CREATE TABLE events (
        list UBIGINT, item UBIGINT, time TIMESTAMP, file UBIGINT, outcome VARCHAR, id UBIGINT,
        value DOUBLE);
    CREATE TABLE withdrawn (file UBIGINT);
    CREATE TABLE ingested AS
        SELECT * EXCLUDE (surface, file, page, items, predicted, expected), false AS waiting,
            false AS sampled, time AS taken, 0 AS clicks, MAP {}::MAP(VARCHAR, DOUBLE) AS totals
        FROM served;
    CREATE TABLE habits (unit UBIGINT, habit FLOAT)"""
_MARKS = ("release", "traffic", "experiment", "arm", "trial", "trial_arm")
_TIME = pl.Datetime("us", "UTC")
_SERVED = pl.Schema(
    {"time": _TIME, "page": pl.Int64(), "predicted": pl.Float64(), "items": pl.List(pl.String)}
    | {"expected": pl.List(pl.Struct({"key": pl.String, "value": pl.Float64}))}
    | dict.fromkeys(["list", "unit", "surface", *_MARKS], pl.String())
)
_CLICKS = pl.Schema({"time": _TIME, "list": pl.String(), "item": pl.String()})
_EVENTS = pl.Schema(_CLICKS | {"outcome": pl.String(), "id": pl.String(), "value": pl.Float64()})
_EVENT_TOTALS = """
    SELECT list, map_from_entries(list((outcome, total))) AS sent, max(time) AS last_sent FROM (
        SELECT list, outcome, max(time) AS time, {value: fsum(value), is_refunded: min(value) < 0}
            AS total
        FROM (SELECT DISTINCT ON (outcome, id, item, least(value, 0)) list, outcome, e.time, value
            FROM (FROM events ANTI JOIN withdrawn USING (file)) e JOIN answers USING (list)
            WHERE list_contains(items, item) ORDER BY abs(value) DESC, e.time, list)
        GROUP BY list, outcome)
    GROUP BY list"""
"""What /feedback brought of each outcome. As in the warehouse, a resent event counts once."""
_TOTAL = """coalesce(
    CASE WHEN last_sent < taken - INTERVAL 1 HOUR THEN totals[@] END,
    CASE WHEN sent[@].is_refunded THEN sent[@].value END,
    greatest(totals[@], sent[@].value), 0)"""
"""Ingest's total may hold the same events, so the two are never added. It knows more, unless
/feedback has since brought more or a refund."""
_FED_BACK = """count(c.clicks) OVER (PARTITION BY surface) > greatest(
    count(*) OVER (PARTITION BY surface) / 100,
    count_if(i.clicks > 0) OVER (PARTITION BY surface) / 2)"""
"""Whether a surface's clicks come through /feedback, and not only in the team's own logs."""
HABIT_CLICKS = 8
"""A user's habit is taken to be the usual one, with the weight of this many clicks."""


class Tally:
    def __init__(self, db: sql.Database, project: Project, now: datetime) -> None:
        self.db, self.project, self.now = db, project, now
        self._recent = f"BETWEEN '{now - WINDOW}' AND '{now + AHEAD}'"

    def catch_up(self) -> None:
        """Read what the service has logged since the last time."""
        db, room = self.db, MOST_LISTS
        progress = dict(db.execute("FROM progress").fetchall())
        since = (self.now - WINDOW).replace(tzinfo=UTC).timestamp()
        files = served_files(self.project.logs, since)
        with sql.transaction(db):
            for file in files:
                if (start := progress.get(file.path.name, 0)) == file.size:
                    continue
                if room > 0:
                    room -= self._read(file, start if start < file.size else 0)
                else:
                    self._note(file, file.size)
            self._take_withdrawals()
            names = [file.path.name for file in files]
            db.execute("DELETE FROM progress WHERE file NOT IN (SELECT unnest(?::TEXT[]))", [names])
            db.execute(f"""
                DELETE FROM served WHERE time NOT {self._recent}
                    OR time < (SELECT time FROM served ORDER BY 1 DESC LIMIT 1 OFFSET {MOST_LISTS})
            """)
            first = f"(SELECT coalesce(min(time), '{self.now}') FROM served)"
            for table in ("clicks", "events"):
                db.execute(f"DELETE FROM {table} WHERE time + INTERVAL 1 DAY < {first}")

    def take_outcomes(self, warehouse: sql.Database, outcomes: Sequence[str]) -> None:
        """From the warehouse, which also knows the team's own logs, and other hosts' lists."""
        recent = f"""(FROM ledger
            WHERE traffic NOT NULL AND state <> 'broken' AND timestamp {self._recent})"""
        step = 1 + sql.one(warehouse, f"SELECT count(*) FROM {recent}") // MOST_LISTS
        totals = ", ".join(f"{sql.text(g)}: sum({sql.name(g)})" for g in outcomes)
        in_trial = f"regexp_full_match(experiment, {sql.text(TRIAL_NAME.pattern)})"
        by_list = "SELECT NULL AS list_id, NULL AS totals"
        if outcomes:
            by_list = f"""SELECT list_id, MAP {{{totals}}} AS totals
                FROM impressions SEMI JOIN kept_lists USING (list_id) GROUP BY list_id"""
        query = f"""
            WITH latest AS (FROM {recent} ORDER BY waiting, timestamp DESC LIMIT {MOST_LISTS}),
            kept_lists AS (
                SELECT *, hash(coalesce(visitor, list_id)) AS _unit FROM {recent}
                WHERE _unit % {step} = 0 OR list_id IN (SELECT list_id FROM latest))
            SELECT hash(list_id) AS list, timestamp AS time, _unit AS unit, release, traffic,
                if({in_trial}, NULL, experiment) AS experiment, if({in_trial}, NULL, arm) AS arm,
                if({in_trial}, experiment, NULL) AS trial, if({in_trial}, arm, NULL) AS trial_arm,
                waiting, {step > 1} AS sampled, TIMESTAMP '{self.now}' AS taken, clicks, totals
            FROM kept_lists LEFT JOIN ({by_list}) USING (list_id)"""
        self._replace("ingested", warehouse, query)

    def take_habits(self, warehouse: sql.Database, before: datetime) -> None:
        """How much each user clicked before a trial, which tells chance from its effect sooner."""
        query = f"""
            SELECT hash(user_id) AS unit, (clicked + {HABIT_CLICKS})
                / (seen * sum(clicked) OVER () / sum(seen) OVER () + {HABIT_CLICKS}) AS habit
            FROM (SELECT user_id, count(*) AS seen, sum(clicks) AS clicked FROM lists
                WHERE user_id NOT NULL AND coalesce(timestamp < '{before}', true) GROUP BY user_id)
            ORDER BY seen DESC LIMIT {MOST_LISTS}"""
        self._replace("habits", warehouse, query)

    def lists(self, outcomes: Sequence[str], click_wait: timedelta) -> pl.DataFrame:
        """In order of surface and time. A list is `settled` once its clicks should all be in.

        `outcomes` has the clicks and then the others, and `expected` what the release predicted of
        them. Of a retry, the last answer counts, and the pages of one list add up.
        """
        names = ("time", "unit", *_MARKS)
        marks = ", ".join(f"if(s.time IS NULL, i.{name}, s.{name}) AS {name}" for name in names)
        keys, array = [*map(sql.text, outcomes)], f"DOUBLE[{1 + len(outcomes)}]"
        totals = "".join(f", {_TOTAL.replace('@', key)}" for key in keys)
        expected = "".join(f", sum(expected[{key}]) OVER pages" for key in keys)
        lists: pl.DataFrame = self.db.sql(f"""
            WITH answers AS (FROM served ANTI JOIN withdrawn USING (file)),
            s AS (
                SELECT DISTINCT ON (list) * REPLACE (
                    sum(predicted) OVER pages AS predicted,
                    [sum(predicted) OVER pages {expected}] AS expected)
                FROM (SELECT DISTINCT ON (list, page) * EXCLUDE (items)
                    FROM answers ORDER BY time DESC)
                WINDOW pages AS (PARTITION BY list) ORDER BY time),
            c AS (
                SELECT list, count(DISTINCT item) AS clicks
                FROM (FROM clicks ANTI JOIN withdrawn USING (file)) JOIN answers USING (list)
                WHERE list_contains(items, item) GROUP BY list),
            joined AS (
                SELECT {marks}, list, coalesce(surface, hash(NULL)) AS surface, predicted,
                    [greatest(i.clicks, c.clicks, 0) {totals}]::{array} AS outcomes,
                    expected::{array} AS expected,
                    coalesce(NOT waiting OR NULL,
                        s.time < '{self.now - click_wait}' AND {_FED_BACK}) AS settled
                FROM s FULL JOIN ingested i USING (list) LEFT JOIN c USING (list)
                    LEFT JOIN ({_EVENT_TOTALS}) USING (list)
                -- A list that ingest's sample left out would seem to have had no outcomes.
                WHERE i.time NOT NULL OR s.time > (SELECT coalesce(max(time), '-infinity')
                    FROM ingested WHERE sampled AND NOT waiting))
            SELECT * EXCLUDE (list) REPLACE (
                (unit >> 2)::BIGINT AS unit, coalesce(habit, 1) AS habit)
            FROM joined LEFT JOIN habits USING (unit) WHERE time {self._recent}
            ORDER BY surface, time, list""").pl()
        return lists

    def _take_withdrawals(self) -> None:
        """From the warehouse's index, which can be read while another command holds the rest."""
        if index := Index.read(self.project.state / "warehouse"):
            paths = [row["path"] for row in index.tables.get("withdrawn", [])]
            self.db.execute("DELETE FROM withdrawn")
            files = "SELECT hash(parse_filename(unnest(?::TEXT[])))"
            self.db.execute(f"INSERT INTO withdrawn {files}", [paths])

    def _read(self, file: LogFile, start: int) -> int:
        lists, source = 0, f"hash({sql.text(file.path.name)})"
        for events, end in read_events(file, start):
            served = [_row(event) for event in events if isinstance(event, Served)]
            clicks = [(e.timestamp, e.list_id, e.item_id) for e in events if isinstance(e, Click)]
            others = [_event_row(event) for event in events if isinstance(event, Outcome)]
            self.db.register("new_events", pl.DataFrame(others, _EVENTS, orient="row"))
            self.db.register("new_lists", pl.DataFrame(served, _SERVED, orient="row"))
            self.db.register("new_clicks", pl.DataFrame(clicks, _CLICKS, orient="row"))
            self.db.execute(f"""
                INSERT INTO served BY NAME SELECT {source} AS file, * REPLACE (
                    hash(list) AS list, hash(unit) AS unit, hash(surface) AS surface,
                    map_from_entries(expected) AS expected,
                    list_transform(items, lambda item: hash(item)) AS items) FROM new_lists;
                INSERT INTO clicks SELECT hash(list), hash(item), time, {source} FROM new_clicks;
                INSERT INTO events SELECT hash(list), hash(item), time, {source}, outcome, hash(id),
                    value FROM new_events""")
            self._note(file, end)
            lists += len(served)
        return lists

    def _note(self, file: LogFile, end: int) -> None:
        self.db.execute("INSERT OR REPLACE INTO progress VALUES (?, ?)", [file.path.name, end])

    def _replace(self, table: str, warehouse: sql.Database, query: str) -> None:
        self.db.register("fresh", warehouse.sql(query).to_arrow_table())
        with sql.transaction(self.db):
            self.db.execute(f"DELETE FROM {table}; INSERT INTO {table} BY NAME FROM fresh")


@contextmanager
def open_tally(project: Project, now: datetime, *, in_memory: bool = False) -> Iterator[Tally]:
    """The caller holds `tally_lock`."""
    # Another version of DuckDB may hash ids otherwise.
    file = tally_folder(project) / f"{fingerprint(_TABLES, duckdb.__version__)}.duckdb"
    if not (in_memory or file.exists()):
        discard_tally(project)
        file.parent.mkdir(parents=True)
    with sql.connect(None if in_memory else file, project.settings.training.memory_mb) as db:
        if not sql.one(db, "SELECT count(*) FROM duckdb_tables() WHERE NOT temporary"):
            db.execute(f"BEGIN; {_TABLES}; COMMIT")
        yield Tally(db, project, now)


def _event_row(event: Outcome) -> tuple[object, ...]:
    identity = event.event_id or event.receipt or event.model_dump_json()
    return event.timestamp, event.list_id, event.item_id, event.outcome, identity, event.value


def _row(event: Served) -> tuple[object, ...]:
    return (
        event.timestamp,
        event.positions[0] if event.positions else 1,
        sum(event.click_probabilities) if event.click_probabilities else None,
        [event.candidates[index]["item_id"] for index in event.shown],
        [{"key": name, "value": sum(values)} for name, values in event.expected.items()],
        event.list_id,
        event.unit,
        event.surface,
        *(getattr(event, mark) for mark in _MARKS),
    )
