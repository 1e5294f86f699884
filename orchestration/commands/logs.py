"""The commands that get logs in, and wrong logs out again."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from pydantic import ValidationError

from evalgen.progress import say
from evalgen.project import SETTINGS_FILE, Project
from evalgen.releases.record import LostRecord, Record
from evalgen.schema.columns import explain
from evalgen.settings.logs import LogSettings
from orchestration.commands.nightly import mirror
from orchestration.commands.options import JsonOption, ProjectOption

if TYPE_CHECKING:
    from evalgen.logs.warehouse import Warehouse

app = typer.Typer()

FileArgument = Annotated[
    str, typer.Argument(help="The log file's path or URL, where it is or was.")
]


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The project folder to make.")],
    logs: Annotated[list[str], typer.Option(metavar="PATH...", help="Log files, folders or URLs.")],
    more_logs: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="PATH")] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="OURS=YOURS", help="A column's name, as in list_id=srch_id."),
    ] = None,
    objective: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[=WEIGHT]", help="An outcome to rank for. Default: click."),
    ] = None,
    select: Annotated[
        str | None,
        typer.Option(metavar="SQL", help="A DuckDB query to read each file, the table `file`, by."),
    ] = None,
    timestamp_format: Annotated[
        str | None, typer.Option(help="For ambiguous dates, such as '%d/%m/%Y %H:%M'.")
    ] = None,
    decimal: Annotated[str | None, typer.Option(help="For ambiguous numbers: . or ,")] = None,
    encoding: Annotated[str, typer.Option(help="The encoding of CSV and TSV files.")] = "utf-8",
) -> None:
    """Make a project: read the logs and write its evalgen.toml."""
    from evalgen.logs.init import create_project

    columns: dict[str, list[str]] = {}
    for ours, _, yours in (pair.partition("=") for pair in column or []):
        if not yours:
            raise typer.BadParameter("write it as in list_id=srch_id", param_hint="--column")
        columns.setdefault(ours.strip(), []).append(yours)
    given = {"timestamp_format": timestamp_format, "decimal": decimal, "encoding": encoding}
    try:
        queries = {} if select is None else {"*": select}
        settings = LogSettings.model_validate({"columns": columns, "select": queries, **given})
    except ValidationError as error:
        raise typer.BadParameter(explain(error)) from error
    project = create_project(
        folder, [*logs, *(more_logs or [])], settings, objective=_weights(objective or [])
    )
    print(f"Wrote {project.root / SETTINGS_FILE}. Check it, then type `evalgen run` in its folder.")


def _weights(objective: list[str]) -> dict[str, float]:
    weights = {}
    for entry in objective:
        name, _, weight = entry.rpartition("=") if "=" in entry else (entry, "", "1")
        if name.strip() in weights:
            raise typer.BadParameter(f"{name!r} is given twice", param_hint="--objective")
        try:
            weights[name.strip()] = float(weight)
        except ValueError:
            hint = "write it as in revenue or click=0.05"
            raise typer.BadParameter(hint, param_hint="--objective") from None
    return weights


@app.command()
def ingest(project: ProjectOption = None, json: JsonOption = False) -> None:
    """Load new logs and print the warehouse's totals. Exits 1 if a file is refused."""
    from evalgen.logs.warehouse import Warehouse

    with Warehouse.open(Project.find(project)) as warehouse:
        report = warehouse.ingest()
        totals = warehouse.totals()
        _watch(warehouse)
    say(f"New or changed files read: {len(report.loaded):,}.")
    if totals.quarantined_lists:
        say("Some lists are in quarantine; `evalgen quarantine` says why.")
    if report.refused:
        say("Mend each refused file, or set it aside with `evalgen withdraw FILE`.")
    if json:
        print(totals.model_dump_json())
    else:
        for name, value in totals.model_dump(mode="json", exclude_none=True).items():
            print(f"{name.replace('_', ' '):18}{value:{',' if isinstance(value, int) else ''}}")
    raise typer.Exit(1 if report.refused else 0)


def _watch(warehouse: Warehouse) -> None:
    """Let the watch know what the warehouse now does."""
    if not any(warehouse.project.releases.glob("*")):
        return
    from evalgen.releases.watch import watch

    try:
        _, ruling, news = watch(warehouse.project, warehouse.db)
    except LostRecord as lost:
        say(f"Warning: live traffic is not watched. {lost}")
        return
    for sentence in [*([ruling.reason] if ruling else []), *(f"Warning: {each}" for each in news)]:
        say(sentence)
    if ruling and ruling.outcome == "withdrawn":
        mirror(warehouse.project)


@app.command()
def quarantine(
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Export the rows, to mend and ingest.")
    ] = None,
    project: ProjectOption = None,
) -> None:
    """List the broken rows with their file, line and reason, or export their lists."""
    from evalgen.logs.export import write_table
    from evalgen.logs.quarantine import faults, quarantined_rows
    from evalgen.logs.warehouse import Warehouse

    with Warehouse.open(Project.find(project)) as warehouse:
        rows = quarantined_rows(warehouse) if out else faults(warehouse)
    if out:
        write_table([rows], out)
        say(f"Wrote {len(rows):,} rows to {out}.")
    elif rows.is_empty():
        say("Nothing is in quarantine.")
    else:
        for file, line, list_id, reason in rows.iter_rows():
            print(f"{file}:{line}: {f'list {list_id!r}: ' if list_id else ''}{reason}")


@app.command()
def withdraw(file: FileArgument, project: ProjectOption = None) -> None:
    """Take a wrong file's rows out of the warehouse, and do not read it again."""
    from evalgen.logs.warehouse import Warehouse

    with Warehouse.open(Project.find(project)) as warehouse:
        earlier_versions_stay = warehouse.withdraw(file)
        _watch(warehouse)
    if earlier_versions_stay:
        say(
            f"Set aside the refused version of {file}. The lists of its earlier versions stay; "
            "withdraw it again to delete those too."
        )
    else:
        say(f"Withdrew {file}. After `evalgen restore`, what the file then holds is read again.")
        if Record.read(warehouse.project).live:
            say("If the live release learnt from it, run a night or use `evalgen rollback`.")


@app.command()
def restore(file: FileArgument, project: ProjectOption = None) -> None:
    """Let the next ingest read a withdrawn file again."""
    from evalgen.logs.warehouse import Warehouse

    with Warehouse.open(Project.find(project)) as warehouse:
        warehouse.restore(file)
    say(f"The next ingest will read {file}.")


@app.command()
def erase(
    users: Annotated[list[str], typer.Argument(metavar="USER_ID...")],
    project: ProjectOption = None,
) -> None:
    """Remove the rows of users, or of sessions, from the warehouse and the datasets, for good."""
    from evalgen.features.facts import FACTS, USERS
    from evalgen.logs.warehouse import Warehouse
    from evalgen.models.erasure import models_that_know

    with Warehouse.open(Project.find(project)) as warehouse:
        lists = warehouse.erase(users)
        _watch(warehouse)
        models = list(models_that_know(warehouse.project, set(users)))
    print(f"Lists erased: {lists:,}. These users' rows will be dropped from later logs too.")
    say("Your own log files are unchanged.")
    if (warehouse.project.state / FACTS / USERS).exists():
        say(
            "Bentos and MLflow models that were packed earlier keep these users' rows of the users "
            "table until their releases are deleted (nightly.keep_releases)."
        )
    if models:
        say(
            "These trained models, and the bentos built from them, keep an erased user's "
            "embedding or counts until later releases replace them (nightly.keep_releases):"
        )
        say("\n".join(f"  {folder}" for folder in models))
