"""`demo`: the whole chain on simulated logs."""

import json
import shlex
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evalgen.errors import EvalgenError
from evalgen.progress import say
from evalgen.project import SETTINGS_FILE, Project
from evalgen.releases.record import Record, now
from evalgen.store import write_atomically, written_aside
from orchestration.commands.nightly import run_night

if TYPE_CHECKING:
    from evalgen.simulation import World

app = typer.Typer()

LISTS, DAYS = 60_000, 28
MARK = "# Made by `evalgen demo`. The logs are simulated.\n"
NO_TRIAL = """\
[serving]
trial = 1  # So that your first request is ranked. Leave this out with real users.
"""


@app.command()
def demo(
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="Where to make the project.")
    ] = Path("evalgen-demo"),
) -> None:
    """Make a project from simulated logs, run it, and rank a request."""
    _refuse_real_project(folder)
    from evalgen.simulation import POPULATIONS, World

    world = World(POPULATIONS["feed"], seed=0)
    project = _make_project(folder, world)
    run_night(project)
    _show(project, world, shlex.quote(str(folder)))


def _refuse_real_project(folder: Path) -> None:
    settings = folder / SETTINGS_FILE
    if settings.exists() and settings.read_bytes().startswith(MARK.encode()):
        return
    if settings.exists() or any(any((folder / name).glob("*")) for name in ("logs", "state")):
        raise EvalgenError(
            f"{folder} already holds a project or logs, and the demo will not touch them. "
            "Name another folder: `evalgen demo DIR`."
        )


def _make_project(folder: Path, world: World) -> Project:
    """Write only what is missing, so that a second demo changes nothing."""
    import tomlkit

    from evalgen.simulation import simulate_logs

    if not (folder / SETTINGS_FILE).exists():
        features = tomlkit.dumps({"features": world.features.model_dump()})
        write_atomically(folder / SETTINGS_FILE, f"{MARK}\n{features}\n{NO_TRIAL}")
    project = Project.find(folder)
    with project.locked():
        if not any(project.logs.glob("[!.]*")):
            say(f"Simulating {LISTS:,} lists, with a history of A/B tests.")
            rows = simulate_logs(world, LISTS, days=DAYS)
            # The same logs every time, moved so that they end at the last midnight.
            end = now().replace(hour=0, minute=0, second=0, microsecond=0)
            shift = end - timedelta(DAYS) - rows[0, "timestamp"]
            with written_aside(project.logs / "simulated.parquet") as aside:
                rows.with_columns(rows["timestamp"] + shift).write_parquet(aside)
    return project


def _show(project: Project, world: World, folder: str) -> None:
    from evalgen.ranking.deployment import Deployment
    from evalgen.ranking.ranker import Ranker
    from evalgen.simulation import true_gain
    from evalgen.simulation.truth import fresh_requests

    ranker = Ranker.load(project.root / str(Record.read(project).live))
    [request] = world.bodies(fresh_requests(world, 1))
    ranking = Deployment.of(ranker).ranking(request)
    print(
        f"\nThe best {len(ranking.order)} of {len(request['candidates'])} candidates for one user:"
    )
    print("  position  item    category  upstream score  click probability")
    for position, (index, probability) in enumerate(
        zip(ranking.order, ranking.click_probabilities, strict=True), start=1
    ):
        item = request["candidates"][index]
        print(
            f"  {position:<10}{item['item_id']:8}{item['category']:10}"
            f"{item['score']:<16.3f}{probability:.3f}"
        )
    gain = true_gain(world, ranker)
    print(f"\nTrue click gain over the logging policy, on simulated users: {gain:+.1%}")
    example = project.reports / "request.json"
    write_atomically(example, json.dumps(request) + "\n")
    print(
        f"""
Next:
  evalgen status --project {folder}    what is live, and why
  evalgen ui --project {folder}        Dagster and MLflow
  evalgen serve --project {folder}     the service; then, in another terminal:
  curl localhost:3000/rank -d @{shlex.quote(str(example))}
  evalgen init DIR --logs PATH    start on your own logs"""
    )
