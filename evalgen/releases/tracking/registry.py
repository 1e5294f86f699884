"""MLflow's registry: `<project>-evaluator@champion`, and `<project>-release@live`, which ranks."""

import shutil
from collections.abc import Callable
from importlib.metadata import version as installed
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Literal

from evalgen.errors import EvalgenError
from evalgen.features.facts import ERASED, FACTS
from evalgen.project import Project
from evalgen.ranking import pyfunc
from evalgen.releases.evaluators import CURE
from evalgen.releases.record import Release
from evalgen.releases.tracking.connection import Tracker
from evalgen.settings.serving import DefaultRules
from evalgen.store import checksums, fingerprint, require_intact

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

ModelKind = Literal["evaluator", "release"]


def model_name(tracker: Tracker, kind: ModelKind) -> str:
    return f"{tracker.record.name}-{kind}"


def copies(artifacts: Path, name: str = "*-*") -> list[Path]:
    """The folders of the models in the project's own store."""
    return sorted(artifacts.glob(f"*/artifacts/{name}/"))


def erasures(project: Project) -> str | None:
    """A hash of who has been erased, if anyone has."""
    return checksums(project.state / FACTS, ERASED).get(ERASED)


def default_rules(project: Project) -> DefaultRules | None:
    """None if the settings cannot be read, which must not keep a rollback from MLflow."""
    try:
        return project.settings.serving.rules
    except EvalgenError:
        return None


def mirror(tracker: Tracker) -> None:
    """Make the registry say what the record says."""
    champion, live = tracker.record.champion, tracker.record.live_release
    _point(tracker, "release", "live", _release_version(tracker, live) if live else None)
    promoted = evaluator_version(tracker, champion.name) if champion else None
    _point(tracker, "evaluator", "champion", promoted)
    if tracker.artifacts:
        _prune(tracker, "evaluator", tracker.artifacts)
        _prune(tracker, "release", tracker.artifacts)


def evaluator_version(tracker: Tracker, name: str) -> str | None:
    """None if the evaluator was pruned before MLflow heard of it."""
    folder = tracker.project.state / "evaluators" / name / "model"
    if not folder.exists():
        return None

    def intact(_: Path) -> Path:
        require_intact(folder.parent, CURE)
        return folder

    return _version(
        tracker, "evaluator", {"id": name}, _run_of(tracker, {"evaluator": name}), intact
    )


def _release_version(tracker: Tracker, release: Release) -> str:
    """It ranks within `[serving.rules]`, so other rules or an erasure make another version."""
    project, rules = tracker.project, default_rules(tracker.project)

    def as_pyfunc(scratch: Path) -> Path:
        import mlflow.pyfunc

        rules = project.settings.serving.rules
        pyfunc.write_data(scratch / "release", project.root / release.folder, rules)
        mlflow.pyfunc.save_model(
            str(scratch / "model"),
            loader_module=pyfunc.__name__,
            data_path=str(scratch / "release"),
            pip_requirements=[f"{each}=={installed(each)}" for each in pyfunc.REQUIREMENTS],
        )
        return scratch / "model"

    tags = {"id": release.name} | ({"rules": fingerprint(rules)} if rules else {})
    if erased := erasures(project):
        tags["erasures"] = erased[:16]
    run = _run_of(tracker, {"release": release.name, "evaluator": release.champion.name})
    return _version(tracker, "release", tags, run, as_pyfunc)


def _run_of(tracker: Tracker, tags: dict[str, str]) -> str:
    """The first run with one of these tags. An MLflow that missed that night gets a bare one."""
    for tag, value in tags.items():
        if found := tracker.first_run(tag, value):
            return found
    run = tracker.client.create_run(tracker.experiment, None, tags, next(iter(tags.values())))
    tracker.client.set_terminated(run.info.run_id)
    return str(run.info.run_id)


def _version(
    tracker: Tracker, kind: ModelKind, tags: dict[str, str], run: str, files: Callable[[Path], Path]
) -> str:
    """The latest version with these tags. If none is intact, `files` gives the folder to upload."""
    client, model = tracker.client, model_name(tracker, kind)
    wanted = " AND ".join([f"name = '{model}'", *(f"tags.{k} = '{v}'" for k, v in tags.items())])
    for found in client.search_model_versions(wanted, order_by=["version_number DESC"])[:1]:
        if not _has_changed(tracker, found):
            return str(found.version)
    if not client.search_registered_models(f"name = '{model}'"):
        client.create_registered_model(model)
    path = "-".join([kind, *tags.values()])
    with TemporaryDirectory() as scratch:
        folder = files(Path(scratch))
        client.log_artifacts(run, str(folder), path)
        tags = tags | {"checksum": _checksum(folder)}
    source = f"{client.get_run(run).info.artifact_uri}/{path}"
    return str(client.create_model_version(model, source, run, tags).version)


def _has_changed(tracker: Tracker, version: ModelVersion) -> bool:
    """Whether its files in the project's own store are not those that were uploaded."""
    if not (tracker.artifacts and (uploaded := version.tags.get("checksum"))):
        return False
    path = str(version.source).rpartition("/")[2]
    return bool(uploaded != _checksum(tracker.artifacts / str(version.run_id) / "artifacts" / path))


def _checksum(model: Path) -> str:
    files = checksums(model)
    files.pop("registered_model_meta", None)  # MLflow adds it when the model is loaded.
    return fingerprint(files)


def _point(tracker: Tracker, kind: ModelKind, alias: str, version: str | None) -> None:
    client, model = tracker.client, model_name(tracker, kind)
    if version:
        client.set_registered_model_alias(model, alias, version)
    elif client.search_registered_models(f"name = '{model}'"):
        client.delete_registered_model_alias(model, alias)


def _prune(tracker: Tracker, kind: ModelKind, artifacts: Path) -> None:
    """Runs and their figures stay for good; the copies of pruned models go."""
    kept = tracker.project.state / f"{kind}s"
    for version in tracker.client.search_model_versions(f"name = '{model_name(tracker, kind)}'"):
        if (name := version.tags.get("id")) and not (kept / name).exists():
            for copy in copies(artifacts, f"{kind}-{name}*"):
                shutil.rmtree(copy)
            tracker.client.delete_model_version(version.name, version.version)
