"""The latest artifact of each asset, and whether it is in step with those that it was made from.

An artifact is a small record. Its files, if it has any, lie in the content-addressed store.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import AfterValidator, PlainSerializer, TypeAdapter, ValidationError

from evalgen.errors import EvalgenError
from evalgen.project import Project
from evalgen.schema.columns import Strict
from evalgen.store import write_atomically

WAREHOUSE = "warehouse"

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


class Hold(Strict):
    """Stands in for the artifact of an asset that was held."""

    held: str
    reason: str


class OutOfDate(EvalgenError):
    """A step was asked for alone, and an asset before it has to be materialised first."""

    def __init__(self, asset: str, why: str) -> None:
        super().__init__(
            f"`{asset}` {why}. Materialise it and the assets after it, or materialise all."
        )


def save(project: Project, artifact: Artifact | Hold) -> None:
    asset = artifact.held if isinstance(artifact, Hold) else artifact.asset
    write_atomically(_file(project, asset), artifact.model_dump_json(context=project.root))


def latest(project: Project, asset: str) -> Artifact | Hold | None:
    """None also if it is damaged, or of another version of evalgen: it can be made again."""
    [kind] = (kind for kind in Artifact.__subclasses__() if kind.asset == asset)
    either: TypeAdapter[Artifact | Hold] = TypeAdapter(kind | Hold)  # type: ignore[arg-type]
    try:
        return either.validate_json(_file(project, asset).read_bytes(), context=project.root)
    except (FileNotFoundError, ValidationError):
        return None


def with_upstream(project: Project, assets: Iterable[str]) -> dict[str, Artifact] | Hold:
    """These assets' artifacts and all that they were made from, or the hold among them.

    Each must have been made from the others as they are now. Only the warehouse may have moved
    on, as logs never stop coming.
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
    require_in_step({asset: artifact for asset, artifact in found.items() if asset != WAREHOUSE})
    for asset, artifact in found.items():
        if not getattr(artifact, "folder", project.root).exists():
            raise OutOfDate(asset, "has been deleted, by an erasure or to make room")
    return found


def require_in_step(artifacts: Mapping[str, Artifact]) -> None:
    """None may have been made from an earlier version of another."""
    ids = {asset: artifact.id for asset, artifact in artifacts.items()}
    stale = (
        (len(artifact.inputs), asset, source)
        for asset, artifact in artifacts.items()
        for source, version in artifact.inputs.items()
        if ids.get(source, version) != version
    )
    if first := min(stale, default=None):
        raise OutOfDate(first[1], f"was made before `{first[2]}` last changed")


def _file(project: Project, asset: str) -> Path:
    return project.state / "assets" / f"{asset}.json"
