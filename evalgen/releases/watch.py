"""One look at live traffic, and what follows from it. It never waits for a night."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

import duckdb
import polars as pl

from evalgen.errors import EvalgenError
from evalgen.evaluation.groups import look_at
from evalgen.logs import sql
from evalgen.logs.live.folder import discard_tally, tally_lock
from evalgen.logs.live.tally import open_tally
from evalgen.project import Project
from evalgen.ranking.release import Manifest
from evalgen.releases import trials
from evalgen.releases.alarms import alarms_of
from evalgen.releases.looks import keep_look, last_look
from evalgen.releases.notify import notify
from evalgen.releases.record import Record, now
from evalgen.schema.live import Look, Ruling
from evalgen.schema.outcomes import TradeOff

QUIET = timedelta(days=1)
"""An alarm is sent again only after it has been gone for this long."""


class Watched(NamedTuple):
    look: Look
    ruling: Ruling | None
    news: list[str]
    """The look's alarms that had not been raised before."""


def watch(project: Project, warehouse: sql.Database | None = None) -> Watched:
    """After an ingest, the `warehouse` adds the outcomes that only it knows."""
    with tally_lock(project):
        record, time = Record.read(project), now()
        lists = _tallied(project, record, time, warehouse)
        look = _look(project, record, lists, time)
        ruling = _rule(project, record, look)
        before = last_look(project)
        raised = {
            name: then
            for name, then in (before.last_raised if before else {}).items()
            if time - then < QUIET
        }
        look = look.model_copy(update={"last_raised": raised | dict.fromkeys(look.alarms, time)})
        try:
            keep_look(project, look)
        except OSError:  # On a full disk, every look would take its alarms for new ones.
            raised = look.last_raised
    if ruling and ruling.outcome == "withdrawn":
        notify(project, ruling.outcome, ruling.reason)
    news = {name: alarm for name, alarm in look.alarms.items() if name not in raised}
    for name, alarm in news.items():
        notify(project, name.partition(" ")[0], alarm)
    return Watched(look, ruling, [*news.values()])


def _tallied(
    project: Project, record: Record, time: datetime, warehouse: sql.Database | None
) -> pl.DataFrame:
    logs, outcomes = project.settings.logs, project.settings.outcomes

    def read(*, in_memory: bool) -> pl.DataFrame:
        with open_tally(project, time, in_memory=in_memory) as tally:
            if warehouse:
                tally.take_outcomes(warehouse, outcomes)
                tally.take_habits(warehouse, record.trial.started if record.trial else time)
            tally.catch_up()
            return tally.lists(outcomes, timedelta(minutes=logs.click_wait_minutes))

    try:
        return read(in_memory=False)
    except duckdb.Error, OSError:  # It is damaged or the disk is full. The guard must hold.
        with suppress(OSError):
            discard_tally(project)
        return read(in_memory=True)


def _look(project: Project, record: Record, lists: pl.DataFrame, time: datetime) -> Look:
    live = record.live_release.name if record.live_release else None
    since, trade_offs = record.watched_since, _trade_offs(project, record)
    look = look_at(
        lists, project.settings, time, live, record.trial, record.withdrawn, since, trade_offs
    )
    return look.model_copy(update={"alarms": alarms_of(project, record, look, lists)})


def _trade_offs(project: Project, record: Record) -> dict[str, TradeOff]:
    found = {}
    for name in record.names:
        with suppress(EvalgenError):  # `status --check` tells of a damaged release.
            if trade_off := Manifest.read(project.releases / name).trade_off:
                found[name] = trade_off
    return found


def _rule(project: Project, seen: Record, look: Look) -> Ruling | None:
    """The record is written only for a ruling, and only if it is still the one that was seen."""
    if not trials.rule(project, seen.model_copy(deep=True), look):
        return None
    with Record.editing(project) as record:
        states = [(each.live, each.trial, each.watched_since) for each in (seen, record)]
        return trials.rule(project, record, look) if states[0] == states[1] else None
