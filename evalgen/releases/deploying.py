"""What a project should serve, from its settings, its record and its kept releases."""

import json
from contextlib import suppress
from functools import reduce
from operator import or_
from pathlib import Path

from evalgen.errors import EvalgenError
from evalgen.features.encoder import Encoder
from evalgen.features.kinds import KINDS
from evalgen.project import SETTINGS_FILE, Project
from evalgen.ranking.release import ENCODER, Manifest
from evalgen.ranking.request import COLUMNS, Fields
from evalgen.ranking.spec import DeploymentSpec
from evalgen.releases.record import Record
from evalgen.settings.serving import Arm, Experiment, SpacingRules, today
from evalgen.store import fingerprint


def spec_of(project: Project) -> DeploymentSpec:
    settings = project.settings
    fields = reduce(or_, _kept_fields(project.releases), Fields.of(settings.features))
    fields = fields.with_columns(project.state)
    _check(project, fields)
    spec = DeploymentSpec(settings=settings.serving, fields=fields, outcomes=settings.outcomes)
    return with_live_release(spec, project)


def with_live_release(spec: DeploymentSpec, project: Project) -> DeploymentSpec:
    """The same, for the release that the project's record names now."""
    record = Record.read(project)
    live, previous = (folder and Path(folder).name for folder in (record.live, record.previous))
    trial = record.trial if spec.settings.trial < 1 else None
    changed = {"live": live, "previous": None if live else previous, "trial": trial}
    return spec.model_copy(update=changed)


def changes(project: Project) -> list[tuple[int, int, int] | None]:
    """A cheap value that differs whenever `spec_of` may."""
    files = (project.state / name for name in ("record.json", COLUMNS))
    paths = (project.root / SETTINGS_FILE, *files, project.releases)
    stats = (path.stat() if path.exists() else None for path in paths)
    return [stat and (stat.st_ino, stat.st_mtime_ns, stat.st_size) for stat in stats]


def fix_arms(spec: DeploymentSpec, project: Project) -> None:
    """Note the arms of the tests about to be served, so that no name comes to mean two tests."""
    for name, test in spec.settings.tests.items():
        note = _note(project, name, test)
        note.parent.mkdir(parents=True, exist_ok=True)
        note.touch()


def _note(project: Project, name: str, test: Experiment) -> Path:
    """An empty file, which any number of workers can make at once."""
    arms = json.dumps(test.model_dump(exclude_defaults=True)["arms"], sort_keys=True)
    return project.state / "tests" / fingerprint(name) / fingerprint(arms)


def _kept_fields(releases: Path) -> list[Fields]:
    kept = []
    for folder in sorted(folder for folder in releases.glob("*") if not folder.suffix):
        with suppress(EvalgenError):  # A damaged release is refused when it is to be served.
            manifest, encoder = Manifest.read(folder), None
            if any(KINDS[kind].fixed_length for kind in manifest.features.kinds.values()):
                encoder = Encoder.model_validate_json(manifest.verified(folder, ENCODER))
            kept.append(Fields.of(manifest.features, encoder))
    return kept


def _check(project: Project, fields: Fields) -> None:
    """What `[serving]` names in other tables, or on disk, has to be there."""

    def require(found: object, key: str, fault: str) -> None:
        if not found:
            raise EvalgenError(f"{project.root / SETTINGS_FILE}: serving.{key}: {fault}")

    def check_spacing(rules: SpacingRules, key: str) -> None:
        for name in rules.max_per | rules.min_gap:
            require(name in fields.comparable, key, f"{name!r} is not an item feature to go by")

    def check_arm(arm: Arm, key: str) -> None:
        check_spacing(arm, key)
        if arm.release:
            kept = (project.releases / arm.release).is_dir()
            require(kept, key, f"{arm.release} is not a kept release; see `evalgen status`")
        if arm.by is not None:
            kind = "category" if arm.order == "grouped" else "number"
            declared = arm.by in fields.item and fields.item[arm.by][0].kind == kind
            require(declared, key, f"`by` should be an item feature of kind {kind}")

    serving, control = project.settings.serving, project.settings.gate.control
    check_spacing(serving.rules, "rules")
    for name, test in serving.tests.items():
        require(control in test.arms, f"tests.{name}", f"name its baseline arm {control!r}")
        for label, arm in test.arms.items():
            check_arm(arm, f"tests.{name}.arms.{label}")
        note = _note(project, name, test)
        require(
            note.exists() or not any(note.parent.glob("*")) or today() < test.start,
            f"tests.{name}",
            "its arms have changed since it began, which would mix two tests' results. "
            "Give the changed test a new name.",
        )
