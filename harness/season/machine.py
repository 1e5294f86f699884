"""What the product runs on: a wall clock that we set, and a small disk that can really fill up."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

DISK_MB = 1024
UNSHARE = ("unshare", "--map-root-user", "--mount")
INSIDE = "SEASON_HAS_OWN_MOUNTS"
SLEEP = "import select, time\ntime.sleep = lambda seconds: select.select([], [], [], seconds)\n"
"""libfaketime 0.9.10 shifts the monotonic deadline of `time.sleep`, which then raises EINVAL."""


def libfaketime() -> Path | None:
    return next(Path("/usr").glob("lib*/**/faketime/libfaketimeMT.so.1"), None)


def lacking() -> str | None:
    """Why this machine cannot hold a season, if it cannot."""
    if not libfaketime():
        return "The season needs libfaketime. On Debian: apt-get install libfaketime"
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"]).returncode:
        return f"The season mounts a disk of its own, for which `{' '.join(UNSHARE)}` must work."
    return None


def restart_with_own_mounts() -> None:
    """Such mounts need no privileges, and vanish with the process however it ends."""
    if INSIDE not in os.environ:
        if why := lacking():
            sys.exit(why)
        command = [*UNSHARE, sys.executable, *sys.orig_argv[1:]]
        os.execvpe(command[0], command, os.environ | {INSIDE: "true"})


@contextmanager
def small_disk() -> Iterator[Path]:
    assert INSIDE in os.environ, "call `restart_with_own_mounts` first"
    _mount("/dev/shm")  # libfaketime leaves files there when a process is killed.
    with tempfile.TemporaryDirectory() as folder:
        _mount(folder)
        try:
            yield Path(folder)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)


def _mount(folder: str) -> None:
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={DISK_MB}m", "tmpfs", folder], check=True)


class Clock:
    """The wall clock of every process that is started from now on. It runs, and can jump ahead."""

    def __init__(self, folder: Path, start: datetime) -> None:
        self.file, self.start, self.offset = folder / "offset", start, 0.0
        self.advance_to(start)
        assert self.offset > 0, "a season lies in the future, so that `stamp` can tell new files"
        (folder / "sitecustomize.py").write_text(SLEEP)
        os.environ.update(
            LD_PRELOAD=str(libfaketime()),
            FAKETIME_TIMESTAMP_FILE=str(self.file),
            FAKETIME_NO_CACHE="1",
            FAKETIME_DONT_FAKE_MONOTONIC="1",
            FAKETIME_FORCE_MONOTONIC_FIX="0",  # or timed waits end at once, and idle threads spin
            NO_FAKE_STAT="1",  # or every file would seem to change with each jump
            PYTHONPATH=os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")])),
        )

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(time.time() + self.offset, UTC).replace(tzinfo=None)

    def advance_to(self, moment: datetime) -> None:
        self.offset = max(self.offset, moment.replace(tzinfo=UTC).timestamp() - time.time())
        self.file.with_suffix(".new").write_text(f"+{self.offset:.3f}")
        self.file.with_suffix(".new").replace(self.file)

    def stamp(self, folder: Path) -> None:
        """The kernel dates files by the real time. Give the newly written ones the simulated."""
        for file in folder.rglob("*"):
            if (written := file.stat().st_mtime) <= time.time():
                os.utime(file, (written + self.offset,) * 2)
