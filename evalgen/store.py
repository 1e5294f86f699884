"""The one way to store things: write aside and rename, and derive only what is missing."""

import hashlib
import os
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from evalgen.errors import EvalgenError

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

    The caller holds the lock that guards `parent`.
    """
    folder = parent / fingerprint(inputs, code_version())
    if not folder.exists():
        with written_aside(folder) as aside:
            aside.mkdir()
            build(aside)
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

    def stored() -> Result:
        folder = derive_latest(parent, inputs, build)
        return kind.model_validate_json((folder / "result.json").read_bytes())

    try:
        return stored()
    except (ValidationError, FileNotFoundError):  # It was damaged, and can be worked out again.
        sweep(parent, keep=[])
        return stored()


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


@contextmanager
def written_aside(path: Path) -> Iterator[Path]:
    """Where to make a file or a folder, which takes the name `path` when the block ends well.

    Readers see all of it or none, also after a power cut or on a full disk. A file replaces an
    older one; a folder must be new. A crash leaves a hidden `.partial`, which the next try clears.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{path.name}.partial")
    _remove(aside)
    try:
        yield aside
        for written in [*aside.rglob("*"), aside]:
            flush(written)
        aside.replace(path)
    finally:
        _remove(aside)
    flush(path.parent)


def write_atomically(file: Path, text: str) -> None:
    with written_aside(file) as aside:
        aside.write_text(text, encoding="utf-8")


def refuse_newer(what: object, found: int, supported: int) -> None:
    """Stop before reading something that a later evalgen stored, whose meaning may differ."""
    if found > supported:
        raise EvalgenError(
            f"{what} has format {found}, and this evalgen reads up to format {supported}. "
            "Upgrade evalgen; nothing in it has been changed."
        )


def flush(path: Path) -> None:
    """Make a file, or the entries of a folder, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
