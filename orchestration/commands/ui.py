"""`ui`: Dagster with its scheduler, and MLflow."""

import os
import time
from contextlib import closing, suppress
from typing import Annotated

import typer

from evalgen.errors import EvalgenError
from evalgen.progress import say
from evalgen.project import Project
from evalgen.store import write_atomically
from orchestration.commands.options import ProjectOption
from orchestration.servers import LOOPBACK, check_free, running

app = typer.Typer()

RUNS = "runs?workflowType=machine_learning"
"""Left to itself, MLflow opens an experiment on an empty page of LLM traces."""
LEAN_MLFLOW = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_ENABLE_AI_GATEWAY": "false"}
WORKSPACE = """\
load_from:
  - python_module: {module_name: orchestration.definitions, location_name: evalgen}
"""
Port = Annotated[int, typer.Option(min=1, max=65535, metavar="N")]


@app.command()
def ui(project: ProjectOption = None, dagster_port: Port = 3070, mlflow_port: Port = 5070) -> None:
    """Start Dagster, with the schedule and sensors on, and MLflow. Stop them with Ctrl-C."""
    found = Project.find(project)
    nightly, tracking = found.settings.nightly, os.environ.get("MLFLOW_TRACKING_URI")
    _check_ports(dagster_port, None if tracking else mlflow_port)
    say("Starting Dagster and MLflow.")
    from assets.instance import home, opened
    from evalgen.releases.tracking import track
    from evalgen.releases.tracking.connection import Tracker
    from evalgen.releases.tracking.registry import model_name
    from orchestration.mirror import mirror_everywhere
    from serving.watching import Watcher

    folder = found.state / "dagster"
    with opened(found):  # Of a fault here, the server would tell only in its log.
        pass
    write_atomically(folder / "workspace.yaml", WORKSPACE)
    dagster, mlflow = (f"http://{LOOPBACK}:{port}" for port in (dagster_port, mlflow_port))
    commands = {dagster_port: ["dagster", "dev", "--workspace", "workspace.yaml"]}
    hints = [f"Run a night now:  {dagster}/locations/evalgen/jobs/nightly"]
    if not tracking:
        tracker = Tracker(found)
        track(found)
        commands[mlflow_port] = ["mlflow", "server", "--backend-store-uri", tracker.uri, "-w", "1"]
        hints.append(f"The live model:  models:/{model_name(tracker, 'release')}@live")
        hints.append(f"Compare nights:  {mlflow}/#/experiments/{tracker.experiment}/{RUNS}")
    environment = LEAN_MLFLOW | {"EVALGEN_PROJECT": str(found.root)}
    with (
        suppress(KeyboardInterrupt),
        home(found) as storage,
        running(commands, folder, environment | {"DAGSTER_HOME": str(storage)}) as servers,
        closing(Watcher(found.root).start()),
    ):
        print(f"Dagster: {dagster}\nMLflow:  {tracking or mlflow}", flush=True)
        say("\n".join(hints))
        say(f"The nightly run starts at {nightly.hour:02}:00 {nightly.timezone} while this runs.")
        while True:
            time.sleep(1)
            for server in servers:
                server.check_running()
    mirror_everywhere(found)  # A run may have ended with the servers.


def _check_ports(dagster: int, mlflow: int | None) -> None:
    if dagster == mlflow:
        raise EvalgenError("--dagster-port and --mlflow-port are the same. Change one.")
    check_free(LOOPBACK, dagster, "--dagster-port")
    if mlflow:
        check_free(LOOPBACK, mlflow, "--mlflow-port")
