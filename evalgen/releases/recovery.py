"""Whether a release is intact, and a new record from those that are, if it was lost."""

from contextlib import suppress
from pathlib import Path

from evalgen.errors import EvalgenError
from evalgen.project import Project
from evalgen.ranking.ranker import Ranker
from evalgen.ranking.release import MANIFEST, checksum
from evalgen.releases.record import Champion, Record, Release, read_evidence, released_names
from evalgen.schema.evidence import Evidence


def require_as_released(project: Project, release: Release) -> None:
    """The record vouches for the manifest, and the manifest for the other files."""
    manifest = project.root / release.folder / MANIFEST
    if not manifest.is_file() or checksum(manifest.read_bytes()) != release.ranker:
        raise EvalgenError(
            f"Release {release.name} is damaged: {MANIFEST} is missing or has changed. Restore it "
            "from a backup, or roll back to another release."
        )
    Ranker.load(manifest.parent)


def is_intact(project: Project, release: Release) -> bool:
    with suppress(EvalgenError):
        require_as_released(project, release)
        return True
    return False


def recovered_record(project: Project) -> Record:
    """Nothing is live in it. What was live, or rolled back, only a person can say."""
    record = Record.new(project)
    for name in released_names(project):
        with suppress(EvalgenError, ValueError):  # One that is damaged is left out.
            folder, night = (
                Ranker.load(project.releases / name).folder,
                read_evidence(project, name),
            )
            record.name = night.project or record.name
            record.releases.append(_release(folder, night))
    record.releases.sort(key=lambda release: release.created)
    return record


def _release(folder: Path, night: Evidence) -> Release:
    assert night.assessment and night.release_check
    bento = night.bento or "unknown"  # to a night of version 0.1.0
    return Release(
        name=folder.name,
        created=night.finished,
        bento=bento,
        series=bento.removeprefix("evalgen-").partition(":")[0],
        ranker=checksum((folder / MANIFEST).read_bytes()),
        champion=Champion(
            folder=f"state/evaluators/{night.evaluator}",
            gate=night.gate.summary(),
            measures=night.assessment.measures,
            clicked_only=night.health.clicked_only,
        ),
        judged_gain=night.release_check.over_logged,
        judged=night.release_check.outcomes,
        on_stand_ins=not night.release_check.whole_sets,
    )
