"""The one way to store derived things: write aside, rename, skip if present."""

import hashlib
import os
import shutil
from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel
from pydantic_core import to_json

Result = TypeVar("Result", bound=BaseModel)


def fingerprint(*inputs: object) -> str:
    """A short stable name for values that JSON or pydantic can spell."""
    return hashlib.sha256(to_json(inputs)).hexdigest()[:16]


@cache
def code_version() -> str:
    """A hash of the library's source, so that new code never reuses what old code derived."""
    sources = sorted(f for f in Path(__file__).parent.rglob("*") if f.suffix in (".py", ".sql"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:16]


def derive(parent: Path, inputs: object, build: Callable[[Path], object]) -> Path:
    """The folder under `parent` that `build` fills from `inputs`, built only if it is missing.

    A crash leaves a `.partial` folder and never a half-filled result. The caller holds the
    lock that guards `parent`.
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


def derive_latest(parent: Path, inputs: object, build: Callable[[Path], object]) -> Path:
    """As `derive`, and what was derived under `parent` from other inputs is deleted."""
    return keep_only(derive(parent, inputs, build))


def remember(
    parent: Path, inputs: object, kind: type[Result], compute: Callable[[], Result]
) -> Result:
    """As `derive_latest`, for a result that is a record and not files."""

    def build(folder: Path) -> None:
        (folder / "result.json").write_text(compute().model_dump_json(), encoding="utf-8")

    stored = derive_latest(parent, inputs, build) / "result.json"
    return kind.model_validate_json(stored.read_bytes())


def keep_only(folder: Path) -> Path:
    sweep(folder.parent, [folder.name])
    return folder


def sweep(parent: Path, keep: Collection[str | None]) -> None:
    """Delete every folder in `parent` but those named, starting with the half-written."""
    for folder in sorted(parent.glob("*"), key=lambda folder: not folder.suffix):
        if folder.is_dir() and folder.name not in keep:
            discard(folder)


def discard(folder: Path) -> None:
    """Rename before deleting, so that a crash never leaves half a folder under its name."""
    shutil.rmtree(folder.rename(folder.with_suffix(".partial")))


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
