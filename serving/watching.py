"""Running `evalgen watch` every minute, beside a service or the UI."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import evalgen
from evalgen.progress import say

WATCH = (sys.executable, "-m", "orchestration.cli", "watch", "--if-due")
FIRST_SECONDS, EVERY_SECONDS, STOP_SECONDS, NICENESS = 5, 60, 2, 10


class Watcher:
    """One look at a time, each in a process that prints where this one does."""

    def __init__(self, root: Path, command: Sequence[str] = WATCH) -> None:
        self.command = [*command, "--project", str(root)]
        self.stopping = threading.Event()
        self.thread = threading.Thread(target=self._keep_looking, daemon=True)

    def start(self) -> Self:
        self.thread.start()
        return self

    def close(self) -> None:
        """A look that is under way is cut short."""
        self.stopping.set()
        self.thread.join()

    def _keep_looking(self) -> None:
        pause = FIRST_SECONDS
        while not self.stopping.wait(pause):
            pause = EVERY_SECONDS
            try:
                self._look()
            except OSError as error:
                with suppress(OSError):  # The messages may go to a full disk.
                    say(f"Warning: `evalgen watch` could not be started: {error}")

    def _look(self) -> None:
        """From the folder of our packages, so that no file of the user's can shadow them."""
        folder = Path(evalgen.__file__).parent.parent
        look = subprocess.Popen(self.command, cwd=folder, stdin=subprocess.DEVNULL, process_group=0)
        with suppress(OSError):  # It has ended already, or has a lower priority still.
            os.setpriority(os.PRIO_PGRP, look.pid, NICENESS)
        while look.poll() is None:
            if self.stopping.wait(0.25):
                _stop(look)


def _stop(look: subprocess.Popen[bytes]) -> None:
    for stop in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(look.pid, stop)
            look.wait(STOP_SECONDS)
