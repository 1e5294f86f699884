import json
import shutil
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from evalgen.project import Project
from harness.projects import small_project
from tests.pipeline.helpers import evalgen


@pytest.fixture(scope="session")
def origins(tmp_path_factory):
    """One small project, after a run that was held and after one that released it unvalidated."""
    folder = tmp_path_factory.mktemp("origins")
    project = small_project(folder / "released")
    runs = {"held": evalgen(project, "run")}
    shutil.copytree(project.root, folder / "held")
    runs["released"] = evalgen(project, "run", "--allow-unvalidated")
    return folder, runs


@pytest.fixture
def held(origins, tmp_path):
    return Project(shutil.copytree(origins[0] / "held", tmp_path / "project"))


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
