"""Deleting what no run, rollback or A/B test can need again."""

from evalgen.project import Project
from evalgen.releases.looks import last_look
from evalgen.releases.record import Record, Release, evidence_file, read_evidence
from evalgen.store import fingerprint, sweep


def releases_to_keep(project: Project, record: Record) -> list[Release]:
    """One that is still serving stays, as a worker cannot start again without its bento."""
    settings, look = project.settings, last_look(project)
    latest = record.releases[-settings.nightly.keep_releases :]
    return [
        release
        for release in record.releases
        if release in latest
        or release.folder in (record.live, record.previous)
        or (record.trial and release.name == record.trial.against)
        or (look and release.name in look.serving)
        or release.name in settings.serving.named_releases
    ]


def bento_series(project: Project, record: Record) -> str:
    """The name of new bentos. A copy of the project gets another, and so prunes only its own."""
    return f"{record.name}-{fingerprint(str(project.root))[:4]}"


def prune(project: Project, record: Record) -> None:
    """Delete the releases and evaluators that the record and the latest night no longer name."""
    releases = {release.name for release in record.releases}
    sweep(project.state / "releases", releases | set(project.settings.serving.named_releases))
    champions = [record.champion, *(release.champion for release in record.releases)]
    evaluators = {champion.name for champion in champions if champion}
    sweep(project.state / "evaluators", {*evaluators, read_evidence(project).evaluator})
    for file in evidence_file(project).parent.iterdir():
        if file.stem not in {*releases, "latest"}:
            file.unlink()
