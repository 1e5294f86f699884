"""`run`, `rollback` and `resume`."""

import shutil
from typing import Annotated

import typer

from evalgen.progress import say
from evalgen.project import Project
from evalgen.releases.looks import last_look, standing
from evalgen.releases.record import Record, read_evidence
from orchestration.commands.options import ProjectOption
from orchestration.commands.status import live_line

app = typer.Typer()

HELD = 3
ROOM_TO_MIRROR = 2**24


@app.command()
def run(
    project: ProjectOption = None,
    allow_unvalidated: Annotated[
        bool,
        typer.Option(
            "--allow-unvalidated",
            help="Release on offline checks alone if there is too little A/B history to tell.",
        ),
    ] = False,
) -> None:
    """Run the night: from logs to a released bento. Exits 3 if the release is held."""
    run_night(Project.find(project), allow_unvalidated=allow_unvalidated)


def run_night(project: Project, *, allow_unvalidated: bool = False) -> None:
    from orchestration.execute import execute

    with project.locked():
        execute(project, "nightly", allow_unvalidated=allow_unvalidated)
        night = read_evidence(project)
    print(f"{night.outcome.capitalize()}. {night.reason}")
    _print_live(project)
    if night.outcome == "held":
        raise typer.Exit(HELD)


@app.command()
def rollback(
    release: Annotated[
        str | None,
        typer.Argument(
            help="A release, or `incoming` for the caller's order. Default: the previous."
        ),
    ] = None,
    project: ProjectOption = None,
) -> None:
    """Return to an earlier release. Nothing new is released until `evalgen resume`."""
    from evalgen.releases.rollback import roll_back

    found = Project.find(project)
    roll_back(found, release)
    _print_live(found)
    say("Releases are paused until `evalgen resume`.")
    mirror(found)


@app.command()
def resume(project: ProjectOption = None) -> None:
    """Allow releases again after a rollback, or after a clear loss in live traffic."""
    from evalgen.releases import rollback

    rollback.resume(found := Project.find(project))
    print("Resumed. The next new ranker that passes every check will be released.")
    mirror(found)


def _print_live(project: Project) -> None:
    record = Record.read(project)
    print(live_line(record.live_release), *standing(project, record, last_look(project)), sep="\n")


def mirror(project: Project) -> None:
    if shutil.disk_usage(project.state).free < ROOM_TO_MIRROR:  # SQLite would die of a bus error.
        say("Warning: the disk is full, so Dagster and MLflow are left for the next run.")
        return
    from orchestration.mirror import mirror_everywhere  # slow to import, so only afterwards

    mirror_everywhere(project)
