"""The end of a night: one change to the record, after all else is written."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from evalgen.errors import EvalgenError
from evalgen.evaluation.gate import decide
from evalgen.evaluation.history import Findings
from evalgen.logs import sql
from evalgen.project import Project
from evalgen.releases.night import PAUSED, Held, Night
from evalgen.releases.notify import notify
from evalgen.releases.prune import bento_series, prune, releases_to_keep
from evalgen.releases.record import Champion, Failure, LastRun, Record, Release, evidence_file, now
from evalgen.schema.evidence import Check, Evidence, Gate, RunOutcome
from evalgen.store import write_atomically

REPORTED = "`evalgen status` shows this failure until a run finishes."

T = TypeVar("T")
BuildBento = Callable[[Path, str, str], str]
"""From the project's folder, a release and a series, to a bento's tag."""


def package(night: Night, build_bento: BuildBento) -> Release:
    """The night's release with its bento, ready to go live."""
    name, live = night.release.name, night.record.live_release
    own = bento_series(night.project, night.record)
    series = live.series if live and live.name == name else own  # a move changes no tag
    return Release(
        name=name,
        created=now(),
        bento=build_bento(night.project.root, name, series),
        series=series,
        ranker=night.ranker_checksum,
        champion=night.champion,
        judged_gain=night.release_check.over_logged,
    )


def conclude(night: Night, build_bento: BuildBento) -> Evidence:
    """Release, if every step allows it."""
    project = night.project
    # The slow steps come first, so that the record is locked only for a moment.
    try:
        release, reason = package(night, build_bento), ""
    except Held as held:
        release, reason = None, str(held)
    evidence, champion = _gather(night, reason), _unless_held(lambda: night.champion)
    with Record.editing(project) as record:
        evidence = _apply(record, evidence, champion, release)
        _store(project, evidence)
        record.last_run, record.failure = _last_run(night, record, evidence), None
        record.releases = releases_to_keep(record, project.settings)
    if evidence.outcome == "held":
        notify(project, "held", evidence.reason)
    prune(project, record)
    return evidence


@contextmanager
def reporting_failure(project: Project) -> Iterator[None]:
    """Note a failure in the record, if that can still be written, and tell the webhook."""
    try:
        yield
    except Held:
        raise
    except Exception as error:
        if REPORTED in getattr(error, "__notes__", ()):  # by an inner block
            raise
        error.add_note(REPORTED)
        plain = isinstance(error, EvalgenError)
        reason = str(error) if plain else f"{type(error).__name__}: {error}"
        with suppress(OSError, EvalgenError), Record.editing(project) as record:
            record.failure = Failure(time=now(), reason=reason)
        with suppress(EvalgenError):  # the settings that name the webhook may be what failed
            notify(project, "failed", reason)
        raise


def _apply(
    record: Record, evidence: Evidence, champion: Champion | None, release: Release | None
) -> Evidence:
    """Change the record, and say in the evidence what came of the night."""
    outcome, reason = evidence.outcome, evidence.reason
    if record.paused:  # perhaps by a rollback during this night
        reason = PAUSED
    elif release and (same := record.rolled_back(release.ranker)):
        reason = (
            f"This is the ranker of release {same.name}, which was rolled back. New logs or "
            f"settings give another. To use it after all: `evalgen rollback {same.name}`."
        )
    elif champion:
        record.champion = champion
        if release:
            outcome, reason = _publish(record, release)
    reassessed = record.champion and record.champion.name == evidence.evaluator
    if reassessed and evidence.gate.verdict == "failed":
        record.champion = None  # it gives no more forecasts
    live = record.live_release
    state = {"release": live.name, "validated": live.champion.validated} if live else {}
    return evidence.model_copy(update={"outcome": outcome, "reason": reason, **state})


def _publish(record: Record, release: Release) -> tuple[RunOutcome, str]:
    live = record.live_release
    if live and live.name == release.name:
        live.older_bentos = sorted({*live.older_bentos, live.bento} - {release.bento})
        live.bento, live.champion = release.bento, release.champion
        return "unchanged", "Nothing that bears on the live release has changed."
    record.go_live(release)
    gate = release.champion.gate
    if release.champion.validated:
        return "released", f"The A/B gate passed. {gate.reason}"
    return "released", f"It is unvalidated: only the offline checks support it. {gate.reason}"


def _gather(night: Night, reason: str) -> Evidence:
    """The night's evidence, as it stands if nothing is released."""
    assessment = _unless_held(lambda: night.assessment)
    found = night.history.findings
    refused = [
        Check(name="files_read", passed=False, detail=f"Refused {file}: {why}")
        for file, why in night.refused_files.items()
    ]
    return Evidence(
        finished=now(),
        outcome="held",
        reason=reason,
        release=None,
        validated=False,
        health=night.health.model_copy(update={"checks": night.health.checks + refused}),
        ab=found.results,
        live_gain=night.live_gain,
        gate=assessment.gate if assessment else _gate_without_model(found),
        split=night.dataset.split,
        evaluator=_unless_held(lambda: night.challenger.folder.name),
        assessment=assessment,
        champion_check=_unless_held(lambda: night.champion_check),
        release_check=_unless_held(lambda: night.release_check),
    )


def _gate_without_model(found: Findings) -> Gate:
    untried = dict.fromkeys((arm.experiment for arm in found.counted), "no evaluator was trained")
    return decide([], found.left_out | untried, found.clicks_per_list)


def _store(project: Project, evidence: Evidence) -> None:
    write_atomically(evidence_file(project), evidence.model_dump_json())
    if evidence.outcome == "released" and evidence.release:
        write_atomically(evidence_file(project, evidence.release), evidence.model_dump_json())


def _last_run(night: Night, record: Record, evidence: Evidence) -> LastRun:
    before, version, latest = record.last_run, night.warehouse.version, night.latest_log
    if latest is None and evidence.health.lists:
        latest = before.latest_log if before and before.warehouse == version else evidence.finished
    return LastRun(
        finished=evidence.finished,
        outcome=evidence.outcome,
        reason=evidence.reason,
        gate=evidence.gate.summary(),
        live_gain=evidence.live_gain,
        warnings=[check.detail for check in evidence.health.checks if not check.passed],
        warehouse=version,
        latest_log=latest,
        uses_feedback=_uses_feedback(night.warehouse.db),
    )


def _uses_feedback(db: sql.Database) -> bool:
    """Whether `/feedback` brought 1% of the last week's clicks. A trial click does not."""
    share = """SELECT sum(clicks) FILTER (needs_feedback) / sum(clicks) FROM ledger
        WHERE "timestamp" > (SELECT max("timestamp") FROM lists) - INTERVAL 7 DAY"""
    return bool((sql.one(db, share) or 0) >= 0.01)


def _unless_held(step: Callable[[], T]) -> T | None:
    try:
        return step()
    except Held:
        return None
