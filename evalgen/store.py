"""The one way to store derived things: write aside, rename, skip if present."""

import hashlib
import os
import shutil
from collections.abc import Callable
from functools import cache
from pathlib import Path

from pydantic_core import to_json


def fingerprint(*inputs: object) -> str:
    """A short stable name for values that JSON or pydantic can spell."""
    return hashlib.sha256(to_json(inputs)).hexdigest()[:16]


@cache
def code_version() -> str:
    """A hash of the library's source, so that new code never reuses what old code derived."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:16]


def derive(parent: Path, inputs: object, build: Callable[[Path], object]) -> Path:
    """The folder under `parent` that `build` fills from `inputs`, built only if it is missing.

    A crash leaves a `.partial` folder and never a half-filled result. The caller holds the
    project's lock.
    """
    folder = parent / fingerprint(inputs, code_version())
    if not folder.exists():
        aside = folder.with_suffix(".partial")
        shutil.rmtree(aside, ignore_errors=True)
        aside.mkdir(parents=True)
        build(aside)
        for path in [*aside.rglob("*"), aside]:
            flush(path)
        aside.rename(folder)
        flush(parent)
    return folder


def write_atomically(file: Path, text: str) -> None:
    """Readers see the old text or the new, also after a crash or on a full disk."""
    file.parent.mkdir(parents=True, exist_ok=True)
    aside = file.with_name(f"{file.name}.partial")
    aside.write_text(text, encoding="utf-8")
    flush(aside)
    aside.replace(file)
    flush(file.parent)


def flush(path: Path) -> None:
    """Make a file, or the entries of a folder, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
