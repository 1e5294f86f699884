"""From a generator to a live release and its report."""

import dagster as dg

from assets.models import generator
from assets.steps import Figures, checks, step
from evalgen.progress import say
from evalgen.releases.conclusion import conclude, package
from evalgen.releases.night import Night
from evalgen.releases.prune import bento_series
from evalgen.releases.record import Record, read_evidence
from evalgen.releases.tracking import track
from evalgen.reports import nightly
from evalgen.schema.evidence import Check


@step(generator)
def release_check(night: Night) -> Figures:
    """The exported ranker, scored by a judge that took no part in training or choosing."""
    return {"id": night.ranker.name, **night.release_check.model_dump()}


@checks(release_check, ["no_worse_by_the_judge"])
def release_checks(night: Night) -> list[Check]:
    """evalgen, not Dagster, enforces this: a ranker that fails is not released."""
    found = night.release_check
    return [Check(name="no_worse_by_the_judge", passed=found.passed, detail=found.reason)]


@step(release_check)
def bento(night: Night) -> Figures:
    """The release, packed so that it can be served by its tag."""
    from serving.bento import build_bento

    release = package(night, build_bento)
    return {"id": release.bento, "release": release.name}


@step(bento)
def live_release(night: Night) -> Figures:
    """What is live after this night. Old releases and bentos are pruned."""
    from serving.bento import build_bento, prune_bentos

    evidence = conclude(night, build_bento)
    record = Record.read(night.project)
    kept = {tag for release in record.releases for tag in (release.bento, *release.older_bentos)}
    prune_bentos(bento_series(night.project, record), kept)
    return {
        "id": evidence.release,
        **evidence.model_dump(include={"outcome", "reason", "validated"}),
    }


@checks(live_release, ["not_held"], dg.AssetCheckSeverity.ERROR)
def outcome_check(night: Night) -> list[Check]:
    """Fails if the last night released nothing for want of evidence. Any earlier release stays."""
    last = Record.read(night.project).last_run
    passed, detail = (
        (last.outcome != "held", last.reason) if last else (False, "No night has ended.")
    )
    return [Check(name="not_held", passed=passed, detail=detail)]


@step(live_release)
def nightly_report(night: Night) -> Figures:
    """The night's verdict and evidence as one HTML page, also logged to MLflow."""
    project, before = night.project, night.record.live_release
    evidence = read_evidence(project)
    previous = read_evidence(project, before.name) if before else None
    report = nightly.nightly_report(evidence, previous, project.state / "plots")
    page = project.reports / "nightly.html"
    files = report.write(page)
    say(f"Report: {page}")
    plots = {name: dg.MetadataValue.md(plot) for name, plot in report.markdown.items()}
    return {
        "page": dg.MetadataValue.path(page),
        "in_mlflow": track(project, evidence, files),
        **plots,
    }
