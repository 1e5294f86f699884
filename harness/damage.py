"""Deleting, emptying and corrupting the files under `state/`, to see what a night does."""

import json
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from typer.testing import CliRunner

import evalgen
from evalgen.errors import EvalgenError
from evalgen.project import Project
from evalgen.releases.record import Record, read_evidence
from evalgen.releases.tracking.connection import Tracker
from evalgen.releases.tracking.registry import model_name
from evalgen.simulation.truth import fresh_requests
from evalgen.store import checksums
from harness.projects import WORLD
from orchestration.cli import app

KEPT = ("record.json", "releases", "evaluators", "warehouse/copies")
CURES = re.compile("Restore|rollback|delete that file|move .* (away|out)|ingest")


def corrupt(file: Path) -> None:
    """JSON stays valid, with another number in it. Any other file is overwritten in the middle."""
    content = bytearray(file.read_bytes())
    if file.suffix == ".json" and (digits := [*re.finditer(rb"[1-9]", content)]):
        at = digits[len(digits) // 2].start()
        content[at] = ord("7") if content[at] != ord("7") else ord("3")
    else:
        third = len(content) // 3
        content[third : 2 * third] = b"\xa5" * max(third, 1)
    file.write_bytes(content)


DAMAGES: dict[str, Callable[[Path], object]] = {
    "deleted": Path.unlink,
    "emptied": lambda file: file.write_bytes(b""),
    "corrupted": corrupt,
}


def files_of(project: Project) -> list[Path]:
    return sorted(file for file in project.state.rglob("*") if file.is_file())


def one_of_each_kind(project: Project) -> dict[str, Path]:
    """By its path without generated names. A folder with a generated name counts as one kind."""
    kinds = {}
    for file in files_of(project):
        path = re.sub(r"[0-9a-f][0-9a-f-]{15,}", "*", file.relative_to(project.state).as_posix())
        kinds[re.sub(r"(\*|^assets)/[^*]+$", r"\1/*", path)] = file
    return kinds


@contextmanager
def restored(project: Project) -> Iterator[None]:
    """Afterwards `state/` is as it was."""
    with TemporaryDirectory() as scratch:
        saved = shutil.copytree(project.state, Path(scratch, "state"))
        try:
            yield
        finally:
            shutil.rmtree(project.state)
            shutil.move(saved, project.state)


def behaviour(project: Project) -> dict[str, object]:
    """What the last night found, how the live release ranks, and what MLflow holds of it."""
    live, tracker = Record.read(project).live_release, Tracker(project)
    assert live and tracker.artifacts
    version = tracker.client.get_model_version_by_alias(model_name(tracker, "release"), "live")
    [logged] = tracker.artifacts.glob(f"{version.run_id}/artifacts/release-*/data/*/{live.name}")
    assert checksums(logged) == checksums(project.root / live.folder)
    found = {"health", "ab", "split", "assessment", "release_check", "release"}
    night = read_evidence(project).model_dump_json(include=found)
    [request] = WORLD.bodies(fresh_requests(WORLD, 1))
    return {
        "night": json.loads(night, parse_float=lambda text: round(float(text), 6)),
        "ranking": evalgen.load(project.root).rank(request)["items"],
    }


def night_after(project: Project, damage: Callable[[Path], object], *files: Path) -> str:
    """`healed`, or the message that the night stopped with. Anything else is an AssertionError."""
    before = behaviour(project)
    kept = {f for f in files_of(project) if str(f.relative_to(project.state)).startswith(KEPT)}
    for file in files:
        damage(file)
    try:
        run = ["run", "--allow-unvalidated", "--project", str(project.root)]
        result = CliRunner().invoke(app, run, catch_exceptions=False)
    except EvalgenError as error:
        said = str(error)
        assert any(file.name in said for file in files) and CURES.search(said), said
    else:
        said = "healed"
        assert result.exit_code == 0 and "try again" not in result.stderr, result.stderr
        assert behaviour(project) == before
    assert not [file for file in kept - {*files} if not file.exists()]
    return said
