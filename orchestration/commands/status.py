"""`status`: what is live and why, from the record and the last ingest's accounts."""

from collections.abc import Iterator
from typing import Annotated

import typer
from pydantic_core import to_json

from evalgen.logs.accounts import Accounts
from evalgen.project import Project
from evalgen.releases.looks import watch_fields, watch_lines
from evalgen.releases.notices import notices
from evalgen.releases.notify import undelivered
from evalgen.releases.record import Record, Release
from evalgen.releases.runs import latest_failure
from evalgen.releases.staleness import stale
from evalgen.schema.evidence import in_words
from orchestration.commands.options import JsonOption, ProjectOption

app = typer.Typer()


@app.command()
def status(
    project: ProjectOption = None,
    as_json: JsonOption = False,
    check: Annotated[
        bool,
        typer.Option(
            "--check",
            help="Exit 1 if the release, logs or feedback are stale, or the service has a fault.",
        ),
    ] = False,
) -> None:
    """Show what is live, how the last run ended, and the kept releases with their evidence."""
    found = Project.find(project)
    record = Record.read(found)
    record.failure = latest_failure(found, record)
    problems = stale(found, record) if check else []
    accounts = Accounts.read(found) or Accounts()
    service, lost = notices(found), undelivered(found)
    if as_json:
        logs = accounts.model_dump() | {"unmatched_clicks": accounts.unmatched_clicks}
        fields = _fields(record) | watch_fields(found, record) | {"logs": logs}
        fields |= {"service": service, "undelivered": lost}
        print(to_json(fields | ({"stale": problems} if check else {}), indent=2).decode())
    else:
        watched = watch_lines(found, record)
        faults = [f"Service: {each}" for each in service]
        faults += [f"The webhook missed a message at {each}" for each in lost]
        lines = [live_line(record.live_release), *faults, *watched, *_lines(record, accounts)]
        print("\n".join([*lines, *(f"Stale: {each}" for each in problems)]))
    if problems or (check and service):
        raise typer.Exit(1)


def live_line(live: Release | None) -> str:
    if live is None:
        return "Live: no release; callers get their own order back."
    mark = "" if live.champion.validated else " (unvalidated)"
    return f"Live: release {live.name}{mark}, bento {live.bento}"


def _fields(record: Record) -> dict[str, object]:
    live, last = record.live_release, record.last_run
    per_test = {"points", "left_out"}
    return {
        "release": live and live.name,
        "bento": live and live.bento,
        "validated": bool(live and live.champion.validated),
        "outcome": last and last.outcome,
        "reason": last and last.reason,
        "gate": last and last.gate.model_dump(exclude=per_test),
        "expected": live.judged if live else {},
        "finished": last and last.finished,
        "live_gain": last and last.live_gain,
        "warnings": last.warnings if last else [],
        "failure": record.failure,
        "paused": record.paused,
        "releases": [
            {
                **release.model_dump(include={"created", "bento", "rolled_back"}),
                "release": release.name,
                "validated": release.champion.validated,
                "gate": release.champion.gate.model_dump(exclude=per_test),
                "measures": release.champion.measures,
                "judged_gain": release.judged_gain,
                "judged": release.judged,
            }
            for release in reversed(record.releases)
        ],
    }


def _lines(record: Record, accounts: Accounts) -> Iterator[str]:
    if record.paused:
        yield "Releases are paused until `evalgen resume`."
    if failure := record.failure:
        yield f"A run failed at {failure.time:%Y-%m-%d %H:%M} UTC: {failure.reason}"
    if last := record.last_run:
        yield f"Last run, {last.finished:%Y-%m-%d %H:%M} UTC: {last.outcome}. {last.reason}"
        explained = "" if last.gate.reason in last.reason else f" {last.gate.reason}"
        yield f"A/B gate: {last.gate.verdict}.{explained}"
        if last.live_gain:
            yield f"Live gain over the incoming order: {last.live_gain}."
        yield from (f"Warning: {warning}" for warning in last.warnings)
    else:
        yield "No run has finished yet. Start one with `evalgen run`."
    if live := record.live_release:
        yield from (f"Judged against the incoming order, {each}." for each in in_words(live.judged))
        if live.on_stand_ins:
            yield (
                "The logs lack the candidates that were not shown, and their stand-ins can double "
                "the judged gains. `evalgen forecast --requests FILE` takes real requests."
            )
    said = " ".join(last.warnings) if last else ""
    yield from (f"Logs: {sentence}" for sentence in accounts.sentences if sentence not in said)
    if record.releases:
        yield f"\n{'Release':18}{'Created (UTC)':18}{'Gate':14}Tests  Corr.  AUC    Judged gain"
        yield from (_row(record, release) for release in reversed(record.releases))


def _row(record: Record, release: Release) -> str:
    gate = release.champion.gate
    correlation = "-" if gate.correlation is None else f"{gate.correlation:.2f}"
    marks = {record.live: "live", record.previous: "previous"}
    mark = "rolled back" if release.rolled_back else marks.get(release.folder, "")
    return (
        f"{release.name:18}{release.created:%Y-%m-%d %H:%M}  {gate.verdict:14}"
        f"{gate.experiments:<7}{correlation:7}{release.champion.measures.auc:<7.3f}"
        f"{release.judged_gain.value:<+13.1%}{mark}"
    ).rstrip()
