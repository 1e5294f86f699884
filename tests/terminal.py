"""A command in a real terminal, to be stopped with Ctrl-C."""

import os
import pty
import subprocess
import time
from contextlib import contextmanager, suppress
from threading import Thread
from uuid import uuid4

import httpx
import psutil

MARK = "TERMINAL_OF_TEST"
"""In the environment of all that the command starts, so that orphans can be found too."""


class Terminal:
    def __init__(self, command, cwd, env):
        self.mark, self.output = uuid4().hex, ""
        self.keyboard, screen = pty.openpty()
        self.process = subprocess.Popen(
            [*map(str, command)],
            cwd=cwd,
            env={**env, MARK: self.mark},
            stdin=screen,
            preexec_fn=lambda: os.login_tty(0),
        )
        os.close(screen)
        self.reader = Thread(target=self._read, daemon=True)
        self.reader.start()

    def _read(self):
        with suppress(OSError):  # The last process has closed the terminal.
            while chunk := os.read(self.keyboard, 4096):
                self.output += chunk.decode(errors="replace")

    def wait_until(self, condition, seconds=180):
        patience = time.monotonic() + seconds
        while not condition():
            assert self.process.poll() is None and time.monotonic() < patience, self.output
            time.sleep(0.2)

    def link(self, part):
        [link] = [word for word in self.output.split() if part in word]
        return link

    def press_ctrl_c(self):
        os.write(self.keyboard, b"\x03")

    def ended(self):
        """The exit code, and the command lines of what is still running."""
        code = self.process.wait(120)
        psutil.wait_procs(self.processes(), timeout=5)
        self.reader.join(1)
        return code, [each.info["cmdline"] for each in self.processes()]

    def processes(self):
        found = psutil.process_iter(["environ", "cmdline"])
        return [each for each in found if (each.info["environ"] or {}).get(MARK) == self.mark]


def answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success


@contextmanager
def terminal(command, cwd, env):
    opened = Terminal(command, cwd, env)
    try:
        yield opened
    finally:
        for process in opened.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        opened.process.wait()
        os.close(opened.keyboard)
