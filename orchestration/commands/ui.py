"""`ui`: Dagster with its scheduler, and MLflow."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from evalgen.errors import EvalgenError
from evalgen.progress import say
from evalgen.project import Project
from orchestration.commands.options import ProjectOption

app = typer.Typer()

HOST = "127.0.0.1"
Port = Annotated[int, typer.Option(min=1, max=65535)]


@app.command()
def ui(project: ProjectOption = None, dagster_port: Port = 3070, mlflow_port: Port = 5070) -> None:
    """Start Dagster, with the nightly schedule on, and MLflow. Stop them with Ctrl-C."""
    from evalgen.releases.tracking import Tracker
    from orchestration.execute import home

    found = Project.find(project)
    nightly, folder = found.settings.nightly, home(found)
    environment = {
        "EVALGEN_PROJECT": str(found.root),
        "DAGSTER_HOME": str(folder),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    servers = {"dagster": ["dev", "-m", "orchestration.definitions", *_listen(dagster_port)]}
    mlflow = os.environ.get("MLFLOW_TRACKING_URI")
    if not mlflow:
        store = ["--backend-store-uri", Tracker(found).uri, "--workers", "1"]
        servers["mlflow"] = ["server", *store, *_listen(mlflow_port)]
        mlflow = f"http://{HOST}:{mlflow_port}"
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        running = {
            name: stack.enter_context(_server(name, arguments, folder, environment))
            for name, arguments in servers.items()
        }
        print(f"Dagster: http://{HOST}:{dagster_port}\nMLflow:  {mlflow}", flush=True)
        say(f"The nightly run starts at {nightly.hour:02}:00 {nightly.timezone} while this runs.")
        while not (
            ended := [name for name, server in running.items() if server.poll() is not None]
        ):
            time.sleep(1)
        raise EvalgenError(f"{ended[0]} stopped. Its messages are in {folder / ended[0]}.log.")


def _listen(port: int) -> list[str]:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise EvalgenError(
            f"Port {port} is taken. Choose another with --dagster-port or --mlflow-port."
        ) from error
    return ["--host", HOST, "--port", str(port)]


@contextmanager
def _server(
    name: str, arguments: list[str], folder: Path, environment: dict[str, str]
) -> Iterator[subprocess.Popen[bytes]]:
    """Run from `folder`, where no file of the user's can shadow our packages."""
    with (folder / f"{name}.log").open("wb") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", name, *arguments],
            cwd=folder,
            env=os.environ | environment,
            stdout=log,
            stderr=log,
            process_group=0,
        )
    try:
        yield server
    finally:
        for stop in (signal.SIGTERM, signal.SIGKILL):  # Dagster does not always heed the first
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(server.pid, stop)
                server.wait(timeout=30)
