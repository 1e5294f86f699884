"""One look at live traffic, and what follows from it. It never waits for a night."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import duckdb
import polars as pl

from evalgen.errors import EvalgenError
from evalgen.evaluation import drift
from evalgen.evaluation.groups import look_at
from evalgen.features.encoder import Encoder
from evalgen.logs import sql
from evalgen.logs.live.folder import discard_tally, tally_lock
from evalgen.logs.live.served import latest_records
from evalgen.logs.live.tally import open_tally
from evalgen.project import Project
from evalgen.ranking.release import ENCODER, Manifest
from evalgen.releases import trials
from evalgen.releases.looks import keep_look, last_look
from evalgen.releases.notify import notify
from evalgen.releases.record import Record, now
from evalgen.schema.live import Look, Ruling

QUIET = timedelta(days=1)
"""An alarm is sent again only after it has been gone for this long."""
SWITCH_OVER = timedelta(minutes=10)
"""How long a withdrawn release may go on serving before that is an alarm of its own."""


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
    logs = project.settings.logs

    def read(*, in_memory: bool) -> pl.DataFrame:
        with open_tally(project, time, in_memory=in_memory) as tally:
            if warehouse:
                tally.take_outcomes(warehouse, logs.guardrails)
                tally.take_habits(warehouse, record.trial.started if record.trial else time)
            tally.catch_up()
            return tally.lists(logs.guardrails, timedelta(minutes=logs.click_wait_minutes))

    try:
        return read(in_memory=False)
    except (duckdb.Error, OSError):  # It is damaged or the disk is full. The guard must hold.
        discard_tally(project)
        return read(in_memory=True)


def _look(project: Project, record: Record, lists: pl.DataFrame, time: datetime) -> Look:
    live = record.live_release.name if record.live_release else None
    counted = lists.filter(pl.col("time") >= record.watched_since)
    look = look_at(counted, project.settings, time, live, record.trial, record.withdrawn)
    alarms = dict(_drifts(project, live, lists, time)) | dict(_stragglers(record, look, lists))
    return look.model_copy(update={"alarms": alarms})


def _rule(project: Project, seen: Record, look: Look) -> Ruling | None:
    """The record is written only for a ruling, and only if it is still the one that was seen."""
    if not trials.rule(project, seen.model_copy(deep=True), look):
        return None
    with Record.editing(project) as record:
        states = [(each.live, each.trial, each.watched_since) for each in (seen, record)]
        return trials.rule(project, record, look) if states[0] == states[1] else None


def _drifts(
    project: Project, live: str | None, lists: pl.DataFrame, time: datetime
) -> Iterator[tuple[str, str]]:
    if sentence := drift.outcome_drift(lists, time):
        yield "drift of clicks", sentence
    if live:
        with suppress(EvalgenError):  # `status --check` tells of a damaged release.
            folder = project.releases / live
            encoder = Encoder.model_validate_json(Manifest.read(folder).verified(folder, ENCODER))
            since = (time - drift.RECENT).replace(tzinfo=UTC).timestamp()
            records = latest_records(project.logs, since, drift.LATEST_USERS)
            trusted = project.settings.nightly.trusted_features
            for name, sentence in drift.feature_drift(records, encoder, trusted):
                yield f"drift of feature {name}", sentence


def _stragglers(record: Record, look: Look, lists: pl.DataFrame) -> Iterator[tuple[str, str]]:
    """Releases that should not be serving, but are. No change to the record reaches a bento."""
    latest = lists.filter(pl.col("experiment").is_null(), pl.col("traffic") == "ranked")
    last_served = dict(latest.group_by("release").agg(pl.max("time")).rows())
    faults = {
        name: f"loses to the holdout: {found}"
        for name, found in look.holdout.items()
        if found.losses and name not in (look.release, record.trial and record.trial.against)
    }
    left = {name: record.chosen for name in last_served if _is_rolled_back(record, name)}
    left |= {name: r.time for r in record.rulings for name in record.withdrawn & {*r.releases}}
    faults |= {
        name: "was withdrawn"
        for name, then in left.items()
        if then and last_served.get(name, then) > then + SWITCH_OVER
    }
    for name, fault in faults.items():
        if look.time - last_served.get(name, datetime.min) < SWITCH_OVER:
            sentence = f"Release {name} is still serving, and {fault}."
            yield f"deploy in place of {name}", f"{sentence} {trials.what_to_deploy(record)}"


def _is_rolled_back(record: Record, name: str | None) -> bool:
    release = record.named(name)
    return bool(release and release.rolled_back)
