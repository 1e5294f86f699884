"""The one way to store things: write aside and rename, and derive what is missing or damaged."""

import fcntl
import hashlib
import json
import os
import shutil
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path

from pydantic import BaseModel
from pydantic_core import to_json

from evalgen.errors import EvalgenError

SEAL = ".checksums"
"""The suffix of the file beside a derived folder that says what was written there."""


def fingerprint(*inputs: object) -> str:
    """A short stable name for values that JSON or pydantic can spell."""
    return hashlib.sha256(to_json(inputs)).hexdigest()[:16]


@cache
def code_version() -> str:
    """A hash of the library's source, so that new code never reuses what old code derived."""
    sources = sorted(f for f in Path(__file__).parent.rglob("*") if f.suffix in (".py", ".sql"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:16]


def derive(parent: Path, inputs: object, build: Callable[[Path], object]) -> Path:
    """The folder under `parent` that `build` fills from `inputs`, built unless it is there intact.

    A damaged one stays until its replacement is made. The caller holds the lock on `parent`.
    """
    folder = parent / fingerprint(inputs, code_version())
    if folder.exists():
        damaged = damaged_file(folder) if read_checked(_seal(folder)) else _seal(folder)
        if not damaged:
            return folder
        print(f"Warning: {damaged} is missing or has changed; making it again.", file=sys.stderr)
    with written_aside(folder) as aside:
        aside.mkdir()
        build(aside)
        if folder.exists():
            discard(folder)
        write_checked(_seal(folder), json.dumps(checksums(aside)))
    return folder


def derive_latest(parent: Path, inputs: object, build: Callable[[Path], object]) -> Path:
    """As `derive`, and what was derived under `parent` from other inputs is deleted."""
    return keep_only(derive(parent, inputs, build))


def remember[Result: BaseModel](
    parent: Path, inputs: object, kind: type[Result], compute: Callable[[], Result]
) -> Result:
    """As `derive_latest`, for a result that is a record and not files."""

    def build(folder: Path) -> None:
        (folder / "result.json").write_text(compute().model_dump_json(), encoding="utf-8")

    folder = derive_latest(parent, inputs, build)
    return kind.model_validate_json((folder / "result.json").read_bytes())


def damaged_file(folder: Path) -> Path | None:
    """A file of a sealed folder that is not as it was written.

    Releases and older versions' evaluators have no seal, so the lack of one is no damage.
    """
    written = json.loads(read_checked(_seal(folder)) or "{}").items()
    return next((folder / name for name, was in written if _checksum(folder / name) != was), None)


def require_intact(folder: Path, cure: str) -> None:
    if damaged := damaged_file(folder):
        raise EvalgenError(f"{damaged} is missing or has changed. {cure}")


def checksums(folder: Path, pattern: str = "*") -> dict[str, str | None]:
    files = (file for file in sorted(folder.rglob(pattern)) if file.is_file())
    return {file.relative_to(folder).as_posix(): _checksum(file) for file in files}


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
    _seal(folder).unlink(missing_ok=True)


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


def write_checked(file: Path, text: str) -> None:
    """Store JSON with its checksum, for `read_checked`."""
    write_atomically(file, _checked(text))


def read_checked(file: Path) -> str | None:
    """None if the file is missing, or is not as it was written."""
    try:
        stored = file.read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:
        return None
    text = stored.partition(",")[2][:-1]
    return text if stored == _checked(text) else None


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


def hold(file: Path) -> int:
    """A new empty file, locked until its descriptor is closed. Nobody finds it before it is."""
    aside = file.with_name(f".{file.name}.partial")
    descriptor = os.open(aside, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    aside.replace(file)
    return descriptor


def is_held(path: Path) -> bool:
    """Whether a process has locked it. The system lets go of an `flock` when the process ends."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def _seal(folder: Path) -> Path:
    return folder.with_name(folder.name + SEAL)


def _checked(text: str) -> str:
    return f'["{fingerprint(text)}",{text}]'


def _checksum(file: Path) -> str | None:
    """A night asks many times, and reads each file once."""
    if not file.is_file():
        return None
    status = file.stat()
    return _hash(file, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(2**14)
def _hash(file: Path, version: object) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
