"""Which stored models still know an erased user."""

from collections.abc import Iterator
from pathlib import Path

from evalgen.features.encoder import Encoder
from evalgen.models.saving import CARD, read_card
from evalgen.project import Project
from evalgen.ranking.release import ENCODER


def models_that_know(project: Project, users: set[str]) -> Iterator[Path]:
    """The folders of the stored models that have an embedding for one of these users."""
    for file in sorted([*project.state.rglob(ENCODER), *project.state.rglob(CARD)]):
        is_whole = not any(folder.suffix == ".partial" for folder in file.parents)
        if is_whole and not users.isdisjoint(_encoder(file).context.coded[0].vocabulary):
            yield file.parent.relative_to(project.root)


def _encoder(file: Path) -> Encoder:
    if file.name == CARD:
        return Encoder.model_validate(read_card(file.parent)["data_info"]["encoder"])
    return Encoder.model_validate_json(file.read_bytes())
