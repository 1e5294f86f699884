"""Room that is set aside in `state/`, so that a full disk does not stop a rollback."""

import errno
import os
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from evalgen.store import write_atomically, written_aside

SPARES, LEAST_BYTES = 4, 2**16


def write_with_reserve(file: Path, text: str) -> None:
    """As `write_atomically`. On a full disk, a spare file in the same folder becomes the file."""
    with _lock(file.parent):
        try:
            write_atomically(file, text)
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            if not (is_full and any(_use(spare, file, text) for spare in _spares(file.parent))):
                raise
    keep_reserve(file)


def keep_reserve(file: Path) -> None:
    """Make the spares large enough for `file` to double, as far as there is room."""
    with suppress(OSError), _lock(file.parent):
        size = max(LEAST_BYTES, 2 * file.stat().st_size)
        for spare in _spares(file.parent):
            with spare.open("ab", buffering=0) as end:
                end.write(os.urandom(max(0, size - end.tell())))  # Zeros may take up no room.


def _use(spare: Path, file: Path, text: str) -> bool:
    """Write over it, as room that was freed could go to whatever is filling the disk.

    A file system that copies on write refuses that. The spare then makes room for the next.
    """
    try:
        with written_aside(file) as aside, spare.rename(aside).open("r+b") as content:
            content.write(text.encode())
            content.truncate()
    except OSError:
        return False
    return True


def _spares(folder: Path) -> list[Path]:
    return [folder / f".reserve-{number}" for number in range(SPARES)]


def _lock(folder: Path) -> FileLock:
    return FileLock(folder / "reserve.lock")
