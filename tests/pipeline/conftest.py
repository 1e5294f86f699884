import json
import os
import shutil
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

import pytest
from filelock import FileLock

from evalgen.project import Project
from harness.projects import small_project
from tests.pipeline.helpers import evalgen


@pytest.fixture(scope="session")
def origins(tmp_path_factory):
    """One small project, after a run that was held and after one that released it unvalidated.

    The first of pytest's workers to need it makes it for all.
    """
    own, bentos = tmp_path_factory.getbasetemp(), Path(os.environ["BENTOML_HOME"], "bentos")
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "origins"
    with FileLock(folder.with_suffix(".lock")):
        if not (said := folder / "runs.json").exists():
            shutil.rmtree(folder, ignore_errors=True)  # Another worker has tried and failed.
            runs = _hold_and_release(folder)
            shutil.copytree(bentos, folder / "bentos")
            said.write_text(json.dumps(runs))
    shutil.copytree(folder / "bentos", bentos, dirs_exist_ok=True)
    runs = json.loads(said.read_text())
    return folder, {name: SimpleNamespace(**run) for name, run in runs.items()}


def _hold_and_release(folder):
    project = small_project(folder / "released")
    runs = {"held": evalgen(project, "run")}
    shutil.copytree(project.root, folder / "held")
    runs["released"] = evalgen(project, "run", "--allow-unvalidated")
    parts = ("exit_code", "stdout", "stderr")
    return {name: {part: getattr(run, part) for part in parts} for name, run in runs.items()}


@pytest.fixture
def held(origins, tmp_path):
    return Project(shutil.copytree(origins[0] / "held", tmp_path / "project"))


@pytest.fixture
def prepared(held, origins):
    """Held, but with what the steps after the gate would train and derive already stored."""
    for kind in ("generators", "rankers", "judges", "release_checks"):
        shutil.copytree(origins[0] / "released/state" / kind, held.state / kind)
    return held


@pytest.fixture
def released(origins, tmp_path):
    return Project(shutil.copytree(origins[0] / "released", tmp_path / "project"))


@pytest.fixture
def webhook():
    """A server on loopback with its `address` and the `messages` that it got."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.address, server.messages = f"http://127.0.0.1:{server.server_port}/hook", []
        Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()
