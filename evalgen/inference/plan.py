"""What to serve: the live release, the fields that callers may send, and `[serving]`.

A project's plan is read from its files, and changes with them. A bento holds a fixed one.
"""

import json
import os
import tomllib
from contextlib import suppress
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationError

from evalgen.errors import EvalgenError
from evalgen.inference.encoder import Encoder
from evalgen.inference.release import ENCODER, Manifest
from evalgen.inference.request import Fields
from evalgen.inference.schema import Features, Strict, explain
from evalgen.inference.serving_settings import ServingSettings, SpacingRules

SETTINGS, RECORD, RELEASES = "evalgen.toml", "state/record.json", "state/releases"
RECORD_FORMAT = 1


class Plan(Strict):
    settings: ServingSettings = ServingSettings()
    fields: Fields = Fields()
    live: str | None = None
    previous: str | None = None
    """With nothing live, the release whose catalogue and list length still apply."""

    @classmethod
    def of_project(cls, root: Path) -> Self:
        tables = _read_settings(root / SETTINGS)
        fields = reduce(or_, _kept_fields(root / RELEASES), Fields.of(tables.features))
        _check(tables.serving, fields, tables.gate.get("control", "control"), root)
        return cls(settings=tables.serving, fields=fields).following(root)

    def following(self, root: Path) -> Self:
        """The same plan, for the release that the project's record names now."""
        live, previous = _read_record(root / RECORD)
        return self.model_copy(update={"live": live, "previous": None if live else previous})

    @property
    def releases(self) -> set[str]:
        """Those that rank some traffic."""
        return self.settings.named_releases | ({self.live} if self.live else set())


def project_root(folder: Path | str | None = None) -> Path:
    """`folder`, else `EVALGEN_PROJECT`, else the current folder."""
    return Path(folder or os.environ.get("EVALGEN_PROJECT") or ".").resolve()


def changes(root: Path) -> list[tuple[int, int, int] | None]:
    """A cheap value that differs whenever the project's plan may."""
    paths = (root / name for name in (SETTINGS, RECORD, RELEASES))
    stats = (path.stat() if path.exists() else None for path in paths)
    return [stat and (stat.st_ino, stat.st_mtime_ns, stat.st_size) for stat in stats]


class _Tables(Strict, extra="ignore"):
    features: Features = Features()
    serving: ServingSettings = ServingSettings()
    gate: dict[str, Any] = Field({})


def _read_settings(file: Path) -> _Tables:
    if not file.is_file():
        raise EvalgenError(
            f"{file.parent} has no {SETTINGS}. Name a project in EVALGEN_PROJECT, or make one "
            "with `evalgen init` or `evalgen demo`."
        )
    try:
        return _Tables.model_validate(tomllib.loads(file.read_text(encoding="utf-8-sig")))
    except ValueError as error:
        cause = explain(error) if isinstance(error, ValidationError) else error
        raise EvalgenError(f"{file}: {cause}") from error


def _read_record(file: Path) -> list[str | None]:
    """The names of the live and the previous release."""
    if not file.exists():
        return [None, None]
    try:
        record = json.loads(file.read_bytes())
        if record["format"] > RECORD_FORMAT:
            raise EvalgenError(f"{file} was written by a newer evalgen. Upgrade evalgen.")
        return [path and Path(path).name for path in (record["live"], record.get("previous"))]
    except (ValueError, KeyError, TypeError) as error:
        raise EvalgenError(f"{file} is damaged. Restore it from a backup.") from error


def _kept_fields(releases: Path) -> list[Fields]:
    kept = []
    for folder in sorted(folder for folder in releases.glob("*") if not folder.suffix):
        with suppress(EvalgenError):  # A damaged release is refused when it is to be served.
            manifest, encoder = Manifest.read(folder), None
            if "vector" in manifest.features.kinds.values():
                encoder = Encoder.model_validate_json(manifest.verified(folder, ENCODER))
            kept.append(Fields.of(manifest.features, encoder))
    return kept


def _check(settings: ServingSettings, fields: Fields, control: str, root: Path) -> None:
    """What `[serving]` names in other tables, or on disk, has to be there."""

    def require(found: object, key: str, fault: str) -> None:
        if not found:
            raise EvalgenError(f"{root / SETTINGS}: serving.{key}: {fault}")

    def check_spacing(rules: SpacingRules, key: str) -> None:
        for name in rules.max_per | rules.min_gap:
            require(name in fields.comparable, key, f"{name!r} is not an item feature to go by")

    check_spacing(settings.rules, "rules")
    for name, test in settings.tests.items():
        require(control in test.arms, f"tests.{name}", f"name its baseline arm {control!r}")
        for label, arm in test.arms.items():
            check_spacing(arm, key := f"tests.{name}.arms.{label}")
            if arm.release:
                kept = (root / RELEASES / arm.release).is_dir()
                require(kept, key, f"{arm.release} is not a kept release; see `evalgen status`")
            if arm.by is not None:
                kind = "category" if arm.order == "grouped" else "number"
                declared = arm.by in fields.item and fields.item[arm.by][0].kind == kind
                require(declared, key, f"`by` should be an item feature of kind {kind}")
