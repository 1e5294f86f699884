"""The nightly page: the verdict, then the evidence for it."""

from collections.abc import Sequence
from pathlib import Path

from evalgen.progress import say
from evalgen.project import Project
from evalgen.releases.lineage import OutOfDate
from evalgen.releases.looks import watch_lines
from evalgen.releases.record import LostEvidence, Record, read_evidence
from evalgen.releases.tracking.nights import queue_report
from evalgen.reports.page import Report, figure
from evalgen.schema.evidence import Check, Evidence
from evalgen.store import derive_latest

PLOTTED_DAYS = 90
HEADLINES = {
    "released": "A new ranker was released.",
    "unvalidated": "A new ranker was released, without validation by A/B tests.",
    "unchanged": "Nothing changed, so the live ranker stays.",
    "held": "The release was held.",
}


def publish(project: Project) -> tuple[Path, Report]:
    """Write the page of the last night that ended, and hand it to that night's run in MLflow."""
    record, page = Record.read(project), project.reports / "nightly.html"
    if record.last_run is None:
        raise OutOfDate("live_release", "has been neither materialised nor held")
    night, live = read_evidence(project), record.live_release
    now_live = {"release": live and live.name, "validated": bool(live and live.champion.validated)}
    previous = _release_before(project, record, night)
    traffic = [*watch_lines(project, record)]
    plots = project.state / "plots"
    report = nightly_report(night.model_copy(update=now_live), previous, plots, traffic)
    queue_report(project, night, report.write(page))
    return page, report


def _release_before(project: Project, record: Record, night: Evidence) -> Evidence | None:
    """The night that made the release which this night's ranker follows, or would have."""
    names = [release.name for release in record.releases]
    if night.release in names and night.outcome != "held":
        earlier = reversed(record.releases[: names.index(night.release)])
        name = next((release.name for release in earlier if not release.rolled_back), None)
    else:
        name = night.release
    try:
        return read_evidence(project, name) if name and name in names else None
    except LostEvidence as lost:
        say(f"Warning: the report does without release {name}. {lost}")
        return None


def nightly_report(
    night: Evidence, previous: Evidence | None, drawn: Path, traffic: Sequence[str] = ()
) -> Report:
    """`previous` is the night that made the release which was live before this one.

    Plots are kept under `drawn`, so that an unchanged night draws none. `traffic` has sentences on
    the trial and on the last look at live traffic.
    """
    unvalidated = night.outcome == "released" and not night.validated
    verdict = "unvalidated" if unvalidated else night.outcome
    return Report.render(
        "nightly.html",
        _plots(night, drawn),
        night=night,
        previous=previous,
        traffic=traffic,
        verdict=verdict,
        headline=HEADLINES[verdict],
        checks=_model_checks(night),
        points={(point.experiment, point.arm): point for point in night.gate.points},
        then=_summary(previous) if previous else {},
        now=_summary(night),
    )


def _plots(night: Evidence, parent: Path) -> dict[str, bytes]:
    days, points = night.health.days[-PLOTTED_DAYS:], night.gate.points
    trade_off = night.trade_off
    rates = night.assessment.calibration if night.assessment else []

    def draw(folder: Path) -> None:
        from evalgen.reports import plots

        if days:
            (folder / "daily_logs.png").write_bytes(plots.daily_logs(days))
        if rates:
            (folder / "calibration.png").write_bytes(plots.calibration(rates))
        if points:
            (folder / "ab_gains.png").write_bytes(plots.gains({"": points}))
        if trade_off:
            for number, name in enumerate(trade_off.curves):
                (folder / f"trade_off_{number}.png").write_bytes(plots.trade_off(trade_off, name))

    files = derive_latest(parent, (days, rates, points, trade_off), draw).iterdir()
    return {file.stem: file.read_bytes() for file in sorted(files)}


def _model_checks(night: Evidence) -> list[Check]:
    checks = list(night.assessment.checks) if night.assessment else []
    if night.champion_check:
        checks.append(night.champion_check)
    if judged := night.release_check:
        checks.append(Check(name="release_check", passed=judged.passed, detail=judged.reason))
    return checks


def _summary(night: Evidence) -> dict[str, str]:
    """The figures that are worth comparing from one release to the next."""
    measures = night.assessment.measures if night.assessment else None
    judged, live = night.release_check, night.live_gain
    return {
        "Run": f"{night.finished:%Y-%m-%d %H:%M} UTC",
        "Evaluator": night.evaluator or "n/a",
        "Lists in the logs": f"{night.health.lists:,}",
        "Lists trained on": f"{night.split.train.lists:,}",
        "Broken days": f"{len(night.health.broken_days):,}",
        "Held-out AUC": figure(measures.auc if measures else None, ".4f"),
        "Held-out log loss": figure(measures.log_loss if measures else None, ".4f"),
        "A/B gate": night.gate.verdict,
        "A/B tests counted": f"{night.gate.experiments:,}",
        "Correlation with A/B results": figure(night.gate.correlation, ".2f"),
        "Objective": ", ".join(f"{n} = {w:g}" for n, w in night.goal.objective.items()),
        "Judged gain over the incoming order": str(judged.over_logged) if judged else "n/a",
        "Live gain over the holdout": str(live) if live else "n/a",
    }
