"""The servers that commands start: is the port free, is it up, and stopping all of it."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from evalgen.errors import EvalgenError
from evalgen.progress import say

LOOPBACK = "127.0.0.1"
STOPS, STOP_SECONDS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP), 30


def check_free(host: str, port: int, options: str) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise EvalgenError(
            f"{os.strerror(error.errno or 0)}: {host}, port {port}. Choose another with {options}."
        ) from error


class Server:
    """A Python module that serves on loopback, with the processes that it starts."""

    def __init__(
        self, command: Sequence[str], port: int, folder: Path, environment: Mapping[str, str]
    ) -> None:
        """It runs from `folder`, where no file of the user's can shadow our packages."""
        self.name, self.port, self.log = command[0], port, folder / f"{command[0]}.log"
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", *command, "--host", LOOPBACK, "--port", str(port)],
                cwd=folder,
                env={**os.environ, **environment},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )

    def check_running(self) -> None:
        if (code := self.process.poll()) is not None:
            last = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
            cause = signal.strsignal(-code) if code < 0 else last
            raise EvalgenError(f"{self.name} stopped: {cause}\nIts messages are in {self.log}.")

    def answers(self) -> bool:
        self.check_running()
        connection = HTTPConnection(LOOPBACK, self.port, timeout=5)
        try:
            connection.request("GET", "/")
            return connection.getresponse().status == 200
        except OSError, HTTPException:
            return False
        finally:
            connection.close()

    def stop(self) -> None:
        for stop in (signal.SIGTERM, signal.SIGKILL):  # Dagster does not always heed the first.
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(self.process.pid, stop)
                self.process.wait(STOP_SECONDS)


@contextmanager
def running(
    commands: Mapping[int, Sequence[str]], folder: Path, environment: Mapping[str, str]
) -> Iterator[list[Server]]:
    """A server on each port, once all answer. Any signal to stop arrives as KeyboardInterrupt."""
    for stop in STOPS:
        signal.signal(stop, signal.default_int_handler)
    with ExitStack() as stack:
        servers = []
        for port, command in commands.items():
            servers.append(Server(command, port, folder, environment))
            stack.callback(servers[-1].stop)
        stack.callback(_begin_stopping)
        while not all(server.answers() for server in servers):
            time.sleep(0.25)
        yield servers


def _begin_stopping() -> None:
    """A second Ctrl-C would otherwise leave the servers running."""
    for stop in STOPS:
        signal.signal(stop, signal.SIG_IGN)
    say("Stopping.")
