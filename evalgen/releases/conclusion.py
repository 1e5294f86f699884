"""How a night ends: with a release or a hold, as one change to the record after all else."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from evalgen.evaluation.gate import decide
from evalgen.evaluation.history import Findings
from evalgen.releases import promotion
from evalgen.releases.artifacts import (
    ABHistory,
    Challenger,
    CheckedRanker,
    DataHealth,
    GateResult,
    IngestedLogs,
    ListDatasets,
    PackedRelease,
    PromotedEvaluator,
    TrainedGenerator,
)
from evalgen.releases.data_steps import sources_of
from evalgen.releases.lineage import WAREHOUSE, Artifact, with_upstream
from evalgen.releases.notify import notify
from evalgen.releases.prune import prune, releases_to_keep
from evalgen.releases.record import LastRun, Record, evidence_file, now
from evalgen.releases.runs import Run
from evalgen.releases.tracking.nights import queue_night
from evalgen.schema.evidence import Evidence, Gate, RunOutcome
from evalgen.store import write_atomically

Ancestors = Mapping[str, Artifact]
"""By asset, all that led up to the end of the night."""


def end_released(run: Run, packed: PackedRelease) -> Evidence:
    """Make the release live. If a rollback stands against it, raise `Held` and change nothing."""
    made = _leading_to(run, [packed.asset])
    with _ending(run) as record:
        outcome, reason = promotion.publish(run.project, record, packed.release)
        if _lacks_newer_logs(run, made):
            reason = "This release was live already." if outcome == "unchanged" else reason
            reason += " It was made before the logs or settings last changed: materialise all."
        evidence = _write(run, made, record, outcome, reason)
    prune(run.project, record)
    return evidence


def end_held(run: Run, inputs: Iterable[str], reason: str) -> Evidence:
    """For a step that was held when it was given the artifacts of the assets `inputs`."""
    made = _leading_to(run, inputs)
    promoted, ranker = _find(made, PromotedEvaluator), _find(made, CheckedRanker)
    with _ending(run) as record:
        if promoted and ranker and not ranker.check.passed:
            promotion.keep_unreleased(record, promoted.champion)
        evidence = _write(run, made, record, "held", reason)
    notify(run.project, "held", reason)
    prune(run.project, record)
    return evidence


@contextmanager
def _ending(run: Run) -> Iterator[Record]:
    """A night can end well on logs of which some are broken. Their owner is told once."""
    with Record.editing(run.project) as record:
        known = record.last_run.warnings if record.last_run else []
        yield record
    warnings = record.last_run.warnings if record.last_run else []
    if new := [each for each in warnings if _kind(each) not in map(_kind, known)]:
        notify(run.project, "warning", " ".join(new))


def _kind(warning: str) -> str:
    """Without its counts and shares, which move with the logs. Its dates stay."""
    return re.sub(r"(?<![\d-])\d[\d,.]*(?![\d-])", "", warning)


def _leading_to(run: Run, assets: Iterable[str]) -> Ancestors:
    made = with_upstream(run.project, assets)
    assert isinstance(made, dict), "no step is taken after one that was held"
    return made


def _lacks_newer_logs(run: Run, made: Ancestors) -> bool:
    """Those that came during this very run do not count, as some always do."""
    logs = _get(made, IngestedLogs)
    unused = any(each.inputs.get(WAREHOUSE, logs.id) != logs.id for each in made.values())
    return unused or (logs.read_at < run.started and logs.sources != sources_of(run.project))


def _write(run: Run, made: Ancestors, record: Record, outcome: RunOutcome, reason: str) -> Evidence:
    """Store the night's evidence, and bring the record, which is being edited, up to date."""
    project, evidence = run.project, _evidence(run, made, record, outcome, reason)
    promotion.demote_if_failed(record, evidence.evaluator, evidence.gate)
    write_atomically(evidence_file(project), evidence.model_dump_json())
    if outcome == "released" and evidence.release:
        write_atomically(evidence_file(project, evidence.release), evidence.model_dump_json())
    queue_night(project, evidence)
    logs = _get(made, IngestedLogs)
    record.last_run = _last_run(logs, record, evidence, project.settings.serving.holdout)
    if outcome == "released" or logs.read_at >= run.started:  # Else the failed step may be untried.
        record.failure = None
    record.releases = releases_to_keep(project, record)
    return evidence


def _evidence(
    run: Run, made: Ancestors, record: Record, outcome: RunOutcome, reason: str
) -> Evidence:
    health, tests = _get(made, DataHealth).health, _get(made, ABHistory)
    challenger, result = _find(made, Challenger), _find(made, GateResult)
    generator, ranker = _find(made, TrainedGenerator), _find(made, CheckedRanker)
    checks, live = [*health.checks, _get(made, IngestedLogs).files_read], record.live_release
    goal, trade_off = tests.history.findings.goal, ranker.trade_off if ranker else None
    caveats = promotion.caveats(goal, result.assessment.unlearnt if result else [], trade_off)
    return Evidence(
        started=run.started,
        finished=now(),
        outcome=outcome,
        reason=" ".join([reason, *caveats]),
        release=live.name if live else None,
        project=record.name,
        bento=live.bento if live else None,
        validated=bool(live and live.champion.validated),
        health=health.model_copy(update={"checks": checks}),
        ab=tests.history.findings.results,
        live_gain=tests.live_gain,
        gate=result.assessment.gate if result else _gate_without_model(tests.history.findings),
        split=_get(made, ListDatasets).dataset.split,
        evaluator=challenger.id if challenger else None,
        generator=generator.id if generator else None,
        assessment=result.assessment if result else None,
        champion_check=result.champion_check if result else None,
        release_check=ranker.check if ranker else None,
        goal=goal,
        trade_off=trade_off,
    )


def _gate_without_model(found: Findings) -> Gate:
    untried = dict.fromkeys((arm.experiment for arm in found.counted), "no evaluator was trained")
    return decide([], found.left_out | untried, found.clicks_per_list)


def _last_run(logs: IngestedLogs, record: Record, evidence: Evidence, holdout: float) -> LastRun:
    before, last = record.last_run, logs.totals.last_timestamp
    latest = last.replace(tzinfo=None) if last else None
    if latest is None and logs.totals.lists:
        latest = before.latest_log if before and before.warehouse == logs.id else evidence.finished
    return LastRun(
        finished=evidence.finished,
        outcome=evidence.outcome,
        reason=evidence.reason,
        gate=evidence.gate.summary(),
        live_gain=evidence.live_gain,
        warnings=[check.detail for check in evidence.health.checks if not check.passed],
        warehouse=logs.id,
        latest_log=latest,
        uses_feedback=logs.uses_feedback,
        holdout=holdout,
        holdout_since=record.holdout_since(holdout),
    )


def _find[A: Artifact](made: Ancestors, kind: type[A]) -> A | None:
    return _get(made, kind) if kind.asset in made else None


def _get[A: Artifact](made: Ancestors, kind: type[A]) -> A:
    artifact = made[kind.asset]
    assert isinstance(artifact, kind)
    return artifact
