"""A team's site: its project, the service under a supervisor, the commands, and who hears what."""

import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Thread
from typing import Any, Literal, NamedTuple

import tomlkit

from evalgen.project import SETTINGS_FILE, Project
from evalgen.simulation import World
from evalgen.store import write_atomically
from harness.crashes import PRELOADED
from harness.season.machine import Clock, small_disk
from harness.servers import EVALGEN, HOST, serving
from orchestration import cli

Channel = Literal["webhook", "status --check", "status"]
IMPORTED_ONCE = [
    *PRELOADED, "harness.season.incidents", "harness.releasing", "evalgen.releases.watch",
    "evalgen.training.distributed", "evalgen.datasets.suite", "torch._dynamo", "torch.onnx",
    "pandera.polars", "dagster._daemon", "mlflow.pyfunc", "mlflow.store.tracking.sqlalchemy_store",
    "mlflow.store.model_registry.sqlalchemy_store",
]  # fmt: skip
FOLLOWING_SECONDS = 1
"""Real time for the service to take up a change. Simulated hours would pass in it otherwise."""


class Message(NamedTuple):
    time: datetime
    channel: Channel
    text: str


class Result(NamedTuple):
    code: int
    lines: list[str]


class Site:
    def __init__(self, disk: Path, clock: Clock, world: World) -> None:
        self.disk, self.clock, self.world = disk, clock, world
        self.project = Project(disk / "shop")
        self.messages: list[Message] = []
        self.crashes: list[str] = []
        """What each command printed that ended in a traceback."""
        self.service = ExitStack()

    def configure(self, key: str, value: object) -> None:
        """Set a dotted key of `evalgen.toml`."""
        file = self.project.root / SETTINGS_FILE
        table = settings = tomlkit.loads(file.read_text()).unwrap() if file.exists() else {}
        *tables, name = key.split(".")
        for part in tables:
            table = table.setdefault(part, {})
        table[name] = value
        write_atomically(file, tomlkit.dumps(settings))

    def start_service(self) -> None:
        """Any that is running is killed first, with all its processes and no warning."""
        self.service.close()
        command = [*EVALGEN, "serve", "--project", self.project.root]
        self.port = self.service.enter_context(serving(command)).port

    def post(self, path: str, body: object) -> dict[str, Any]:
        """The service's answer, which is empty unless it acknowledges the request."""
        connection = HTTPConnection(HOST, self.port, timeout=60)
        try:
            connection.request("POST", path, json.dumps(body))
            response = connection.getresponse()
            return json.load(response) if response.status == 200 else {}
        except ConnectionError:
            return {}
        finally:
            connection.close()

    def evalgen(
        self, *arguments: str, kill_at: str | None = None, fault: Callable[[], None] | None = None
    ) -> Result:
        """Run a command, in a process forked from one that has done the slow imports.

        It is killed when it prints `kill_at`, and `fault` is called in it before it starts.
        """
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(IMPORTED_ONCE)
        reader, writer = context.Pipe(duplex=False)
        line = ["evalgen", *arguments, "--project", str(self.project.root)]
        process = context.Process(target=_main, args=(line, writer, fault))
        process.start()
        writer.close()
        lines = []
        with os.fdopen(os.dup(reader.fileno())) as output:
            for text in output:
                lines.append(text.rstrip())
                if kill_at and kill_at in text:
                    process.kill()
        process.join()
        self.clock.stamp(self.project.state / "runs")
        if any(text.startswith("Traceback") for text in lines):
            self.crashes.append("\n".join([" ".join(line[:-2]), *lines]))
        return Result(process.exitcode, lines)

    def watch(self) -> None:
        """Look at live traffic, as the service's timer would if a simulated minute were real."""
        record = self.project.state / "record.json"
        before = record.read_bytes() if record.exists() else None
        self.evalgen("watch")
        if before and record.read_bytes() != before:
            time.sleep(FOLLOWING_SECONDS)

    def monitor(self) -> Result:
        """Ask for the status, as a team's monitoring would."""
        result = self.evalgen("status", "--check")
        for text in result.lines:
            alarm = result.code and text.startswith(("Stale:", "Service:", "Error:"))
            self.hear("status --check" if alarm else "status", text)
        return result

    def hear(self, channel: Channel, text: str) -> None:
        self.messages.append(Message(self.clock.now, channel, text))


@contextmanager
def opened_site(world: World, start: datetime) -> Iterator[Site]:
    """The project and BentoML's home share the small disk. The webhook is on loopback."""
    with small_disk() as disk, tempfile.TemporaryDirectory() as elsewhere:
        os.environ.update(BENTOML_HOME=str(disk / "bentoml"), OMP_NUM_THREADS="1")
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        site = Site(disk, Clock(Path(elsewhere), start), world)
        site.project.logs.mkdir(parents=True)
        with _webhook(site) as address, site.service:
            site.configure("nightly.webhook", address)
            yield site


@contextmanager
def _webhook(site: Site) -> Iterator[str]:
    class Hook(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            site.hear("webhook", f"{body['outcome']}: {body['reason']}")
            self.send_response_only(204)
            self.end_headers()

    with HTTPServer((HOST, 0), Hook) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{HOST}:{server.server_port}"
        server.shutdown()


def _main(line: list[str], output: Connection, fault: Callable[[], None] | None) -> None:
    for stream in (sys.stdout, sys.stderr):
        os.dup2(output.fileno(), stream.fileno())
    if fault:
        fault()
    sys.argv = line
    cli.main()
