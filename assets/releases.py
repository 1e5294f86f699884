"""From a generator to a live release, and the night's report."""

import dagster as dg

from assets.holds import NOT_HELD
from assets.steps import Figures, Made, checks, failing, step
from evalgen.progress import say
from evalgen.releases import model_steps
from evalgen.releases.artifacts import (
    CheckedRanker,
    ListDatasets,
    LiveRelease,
    PackedRelease,
    PromotedEvaluator,
    TrainedGenerator,
)
from evalgen.releases.conclusion import end_released
from evalgen.releases.prune import bento_series
from evalgen.releases.record import Record
from evalgen.releases.recovery import require_as_released
from evalgen.releases.runs import Run
from evalgen.reports import nightly
from evalgen.schema.evidence import Check
from evalgen.schema.live import INCOMING
from evalgen.store import code_version


@step
def release_check(
    run: Run,
    generator: TrainedGenerator,
    promoted_evaluator: PromotedEvaluator,
    list_datasets: ListDatasets,
) -> Made[CheckedRanker]:
    """Exports the ranker, and has it scored by a judge that had no part in training it."""
    ranker = model_steps.check_ranker(run.project, generator, promoted_evaluator, list_datasets)
    return ranker, ranker.check.model_dump()


@checks(release_check, ["no_worse_by_the_judge"])
def release_checks(run: Run, ranker: CheckedRanker) -> list[Check]:
    """This decides whether `bento` is materialised or held."""
    found = ranker.check
    return [Check(name="no_worse_by_the_judge", passed=found.passed, detail=found.reason)]


@step
def bento(
    run: Run, release_check: CheckedRanker, promoted_evaluator: PromotedEvaluator
) -> Made[PackedRelease]:
    """Packs a ranker that passed its check, so that it can be served by tag. It is not live yet."""
    from serving.bento import build_bento

    packed = model_steps.pack(run.project, release_check, promoted_evaluator, build_bento)
    return packed, {"tag": packed.release.bento, "release": packed.release.name}


@step
def live_release(run: Run, bento: PackedRelease) -> Made[LiveRelease]:
    """Makes the packed release live and its evaluator the champion, and prunes old releases.

    A rollback shows here too.
    """
    from serving.bento import prune_bentos

    require_as_released(run.project, bento.release)
    evidence, record = end_released(run, bento), Record.read(run.project)
    kept = {tag for release in record.releases for tag in (release.bento, *release.older_bentos)}
    prune_bentos(bento_series(run.project, record), kept)
    figures = live_figures(record) | evidence.model_dump(include={"outcome", "reason"})
    return LiveRelease(id=figures["id"]), figures


def live_figures(record: Record) -> Figures:
    live = record.live_release
    return {
        "id": live.name if live else INCOMING,
        "bento": live and live.bento,
        "validated": bool(live and live.champion.validated),
        "champion": record.champion and record.champion.name,
        "paused": record.paused,
    }


@dg.asset_check(asset=live_release, name=NOT_HELD.name)
def outcome_check(night: dg.ResourceParam[Run]) -> dg.AssetCheckResult:
    """Fails if the last night released nothing for want of evidence. Any earlier release stays."""
    last = Record.read(night.project).last_run
    return dg.AssetCheckResult(
        passed=bool(last and last.outcome != "held"),
        metadata={"detail": dg.MetadataValue.text(last.reason if last else "No night has ended.")},
    )


@dg.op(ins={"after": dg.In(dg.Nothing)}, out=dg.Out(dg.Nothing), code_version=code_version())
def write_report(night: dg.ResourceParam[Run]) -> dg.Output[None]:
    with failing(night):
        page, report = nightly.publish(night.project)
    say(f"Report: {page}")
    plots = {name: dg.MetadataValue.md(plot) for name, plot in report.markdown.items()}
    return dg.Output(None, metadata={"page": dg.MetadataValue.path(page), **plots})


@dg.graph_asset(
    ins={
        name: dg.AssetIn(dagster_type=dg.Nothing)
        for name in ("list_datasets", "ab_gate", "release_check", "live_release")
    },
    group_name="nightly",
)
def nightly_report(list_datasets, ab_gate, release_check, live_release):  # type: ignore[no-untyped-def]
    """Writes the verdict and evidence of the last night that ended, as one HTML page."""
    # Dagster skips an op if any input is missing, but a list of inputs only if all are. So a
    # night that is held has its report too.
    return write_report([list_datasets, ab_gate, release_check, live_release])
