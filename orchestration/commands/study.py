"""`study`."""

import typer

from evalgen.project import Project
from orchestration.commands.options import ProjectOption

app = typer.Typer()


@app.command()
def study(project: ProjectOption = None) -> None:
    """Train and compare every model on the project's logs. Releases nothing."""
    from orchestration.execute import execute

    found = Project.find(project)
    execute(found, "study")
    print(f"Wrote {found.reports / 'study.html'} and {found.reports / 'study.json'}.")
