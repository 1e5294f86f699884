"""Notifications, to real servers on loopback."""

import json
from base64 import b64encode
from contextlib import ExitStack
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from evalgen.project import Project
from evalgen.releases import notify as notifying
from evalgen.releases.notify import notify
from evalgen.schema.columns import Features
from harness.servers import HOST, write_project
from orchestration.cli import app

LOGIN = "Basic " + b64encode(b"me:s3cret@/").decode()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append((self.path, self.headers["Authorization"], body))
        status, headers = self.server.answers.pop(0) if self.server.answers else (204, {})
        if status:
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook():
    """Starts a server that gives these answers, and then 204. The status 0 hangs up."""

    def start(*answers):
        server = stack.enter_context(HTTPServer((HOST, 0), Handler))
        server.answers, server.calls = [*answers], []
        server.place = f"{HOST}:{server.server_port}"
        Thread(target=server.serve_forever, args=[0.01]).start()
        stack.callback(server.shutdown)
        return server

    with ExitStack() as stack:
        yield start


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(notifying, "time", SimpleNamespace(sleep=taken.append), raising=False)
    return taken


@pytest.fixture
def send(tmp_path):
    def send(server, reason="why", login=""):
        nightly = {"webhook": f"http://{login}{server.place}/s3cret-path"}
        write_project(tmp_path, Features(), None, nightly=nightly)
        notify(Project(tmp_path), "held", reason)
        return Project(tmp_path)

    return send


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_redirect_is_followed_with_the_message(hook, send, status):
    server = hook((status, {"Location": "/moved"}))
    send(server)
    path, _, body = server.calls[-1]
    assert (path, body["outcome"], body["reason"]) == ("/moved", "held", "why")


def test_a_busy_webhook_is_tried_again_when_it_asks_within_reason(hook, send, pauses):
    server = hook((429, {"Retry-After": "9"}), (0, {}), (503, {"Retry-After": "86400"}))
    project = send(server)
    assert (len(server.calls), pauses) == (4, [9, 2, 30])
    assert notifying.undelivered(project) == []


def test_a_password_goes_to_its_own_server_only(hook, send):
    other = hook()
    own = hook((301, {"Location": "/next"}), (308, {"Location": f"http://{other.place}/"}))
    send(own, login="me:s3cret%40%2F@")
    assert [login for _, login, _ in own.calls + other.calls] == [LOGIN, LOGIN, None]


@pytest.mark.parametrize(
    ("answer", "calls", "cause"),
    [
        ((503, {}), 4, "answered 503"),
        ((0, {}), 4, "closed connection"),
        ((404, {}), 1, "answered 404"),
        ((301, {}), 1, "answered 301"),
        ((302, {"Location": "/s3cret-path"}), 6, "more than 5 times"),
        ((302, {"Location": "mailto:s3cret"}), 1, "no HTTP address"),
    ],
)
def test_a_failure_is_reported_without_the_secrets(hook, send, capsys, answer, calls, cause):
    server = hook(*[answer] * 9)
    project = send(server, login="me:s3cret@")
    [lost], said = notifying.undelivered(project), capsys.readouterr().err
    assert (len(server.calls), cause in lost.cause, cause in said) == (calls, True, True)
    assert "s3cret" not in f"{lost} {said} {project.settings!r}"


def test_status_shows_what_was_lost(hook, send):
    status = ["status", "--project", str(send(hook((404, {}))).root)]
    text, fields = (CliRunner().invoke(app, [*status, *how]).stdout for how in ([], ["--json"]))
    assert "(it answered 404): held. why" in text
    assert [each["reason"] for each in json.loads(fields)["undelivered"]] == ["why"]


def test_what_was_lost_goes_with_the_next_message(hook, send):
    server = hook((404, {}))
    send(server, "The first.")
    project = send(server, "The second.")
    body = server.calls[-1][2]
    assert (body["reason"], "The first." in body["text"]) == ("The second.", True)
    assert notifying.undelivered(project) == []


def test_what_was_lost_is_forgotten_after_a_week(hook, send, monkeypatch):
    project, later = send(hook((404, {}))), notifying.now() + timedelta(days=8)
    assert notifying.undelivered(project)
    monkeypatch.setattr(notifying, "now", lambda: later)
    assert notifying.undelivered(project) == []
