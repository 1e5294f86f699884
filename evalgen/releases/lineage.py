"""The latest artifact of each asset, and whether it is in step with those that it was made from.

An artifact is a small record. Its files, if it has any, lie in the content-addressed store.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, ClassVar, Literal, TypedDict

from pydantic import AfterValidator, PlainSerializer, TypeAdapter, ValidationError

from evalgen.errors import EvalgenError
from evalgen.project import Project
from evalgen.schema.columns import Strict
from evalgen.store import damaged_file, fingerprint, read_checked, write_checked

WAREHOUSE = "warehouse"

WayOn = Literal["release_unvalidated", "resume", "rollback"]

Folder = Annotated[
    Path,
    AfterValidator(lambda path, info: (info.context or Path()) / path),
    PlainSerializer(lambda path, info: path.relative_to(info.context) if info.context else path),
]
"""It is stored relative to the project, which may move."""


class Artifact(Strict):
    asset: ClassVar[str]
    id: str
    """The same for the same content. It is the asset's data version."""
    inputs: dict[str, str] = {}
    """By asset, the id of each artifact that this one was made from."""
    made_under: str = ""
    """A hash of its `conditions` at the time."""

    @classmethod
    def conditions(cls, project: Project) -> object:
        """All that its step reads besides artifacts. When that changes, it must be made again."""
        return None


class Hold(Strict):
    """Stands in for the artifact of an asset that was held."""

    held: str
    reason: str
    ways_on: tuple[WayOn, ...]


class Origin(TypedDict):
    inputs: dict[str, str]
    made_under: str


class OutOfDate(EvalgenError):
    """A step was asked for alone, and an asset before it has to be materialised first."""

    def __init__(self, asset: str, why: str) -> None:
        super().__init__(
            f"`{asset}` {why}. Materialise it and the assets after it, or materialise all."
        )


def save(project: Project, artifact: Artifact | Hold) -> None:
    asset = artifact.held if isinstance(artifact, Hold) else artifact.asset
    write_checked(_file(project, asset), artifact.model_dump_json(context=project.root))


def latest(project: Project, asset: str) -> Artifact | Hold | None:
    """None also if it is damaged, or of another version of evalgen: it can be made again."""
    try:
        stored = read_checked(_file(project, asset)) or ""
        return _reader(asset).validate_json(stored, context=project.root)
    except ValidationError:
        return None


def origin(project: Project, kind: type[Artifact], *inputs: Artifact) -> Origin:
    """What an artifact that is made now will stem from. The inputs must agree with each other."""
    ids = {each.asset: each.id for each in inputs}
    for each in inputs:
        _require_made_from(each, ids)
    return Origin(inputs=ids, made_under=fingerprint(kind.conditions(project)))


def with_upstream(project: Project, assets: Iterable[str]) -> dict[str, Artifact] | Hold:
    """These assets' artifacts and all that they were made from, or the hold among them.

    Each must be what its step would still make, but for newer logs, which never stop coming.
    """
    found: dict[str, Artifact] = {}
    pending = [*assets]
    while pending:
        if (asset := pending.pop(0)) in found:
            continue
        match latest(project, asset):
            case None:
                raise OutOfDate(asset, "has not been materialised")
            case Hold() as hold:
                return hold
            case Artifact() as artifact:
                found[asset] = artifact
                pending += artifact.inputs
    ids = {asset: artifact.id for asset, artifact in found.items() if asset != WAREHOUSE}
    for asset in filter(found.__contains__, _kinds()):
        _require_made_from(found[asset], ids)
        _require_current(found[asset], project)
    return found


def _require_made_from(artifact: Artifact, ids: Mapping[str, str]) -> None:
    for source, version in artifact.inputs.items():
        if ids.get(source, version) != version:
            raise OutOfDate(artifact.asset, f"was made before `{source}` last changed")


def _require_current(artifact: Artifact, project: Project) -> None:
    if artifact.made_under != fingerprint(artifact.conditions(project)):
        why = "was made before a change of settings, a withdrawal, an erasure or a resume"
        raise OutOfDate(artifact.asset, why)
    if folder := getattr(artifact, "folder", None):
        if not folder.exists():
            raise OutOfDate(artifact.asset, "has since been deleted")
        if damaged := damaged_file(folder):
            raise OutOfDate(artifact.asset, f"has lost {damaged}, or that has changed")


def _kinds() -> dict[str, type[Artifact]]:
    """By asset, in the order of their definition, which is that of the graph."""
    return {kind.asset: kind for kind in Artifact.__subclasses__()}


@cache
def _reader(asset: str) -> TypeAdapter[Artifact | Hold]:
    return TypeAdapter(_kinds()[asset] | Hold)  # type: ignore[arg-type]


def _file(project: Project, asset: str) -> Path:
    return project.state / "assets" / f"{asset}.json"
