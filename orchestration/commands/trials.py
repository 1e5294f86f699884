"""`watch` and `promote`."""

from typing import Annotated

import typer

from evalgen.project import Project
from evalgen.releases.looks import WatchedProject, is_due, standing
from evalgen.releases.record import Record
from evalgen.releases.runs import markers
from orchestration.commands.nightly import mirror
from orchestration.commands.options import ProjectOption

app = typer.Typer()


@app.command()
def watch(
    project: ProjectOption = None,
    if_due: Annotated[
        bool,
        typer.Option(
            "--if-due", help="Look only if nobody has in the last minute, and print only news."
        ),
    ] = False,
) -> None:
    """Look at live traffic once: promote the release, withdraw it, or leave it."""
    found = WatchedProject(Project.find(project).root)
    if if_due and not is_due(found):
        return
    from evalgen.releases import watch

    look, ruling, news = watch.watch(found)
    if ruling:
        print(f"{ruling.outcome.capitalize()}. {ruling.reason}")
    elif not if_due:
        state = [*standing(found, Record.read(found), look)]
        quiet = f"Release {look.release} has served no lists of late."
        print("Left as it is.", *state or [quiet if look.release else "No release is live."])
    for alarm in news if if_due else look.alarms.values():
        print(f"Warning: {alarm}")
    killed = any(marker.failure for marker in markers(found))  # Mirroring reports such a night.
    if killed or (ruling and ruling.outcome == "withdrawn"):
        mirror(found)


@app.command()
def promote(project: ProjectOption = None) -> None:
    """End the trial, and give the live release to everyone but the holdout."""
    from evalgen.releases import trials

    with Record.editing(Project.find(project)) as record:
        ruling = trials.promote(record, "A person ended its trial with `evalgen promote`.")
    print(f"Promoted. {ruling.reason}")
