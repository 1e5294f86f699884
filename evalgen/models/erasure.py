"""Which stored models still know an erased user."""

from collections.abc import Iterator
from pathlib import Path

from evalgen.features.counts import COUNTS, CountTables
from evalgen.features.encoder import Encoder
from evalgen.features.hashes import CategoryHash
from evalgen.models.cards import CARD, read_card
from evalgen.project import Project
from evalgen.ranking.release import ENCODER


def models_that_know(project: Project, users: set[str]) -> Iterator[Path]:
    """The folders of the stored models that have an embedding or counts of one of these users."""
    for file in sorted([*project.state.rglob(ENCODER), *project.state.rglob(CARD)]):
        if any(folder.suffix == ".partial" for folder in file.parents):
            continue
        embedded = _encoder(file).context.coded[0].vocabulary
        if not users.isdisjoint(embedded) or _has_counted(file.with_name(COUNTS), users):
            yield file.parent.relative_to(project.root)


def _has_counted(counts: Path, users: set[str]) -> bool:
    tables = CountTables.from_bytes(counts.read_bytes()).values() if counts.exists() else ()
    keys = CategoryHash(name="user_id").encode([*users])
    return any((table.rows_of(keys) < len(table.keys)).any() for table in tables)


def _encoder(file: Path) -> Encoder:
    if file.name == CARD:
        return Encoder.model_validate(read_card(file.parent)["data_info"]["encoder"])
    return Encoder.model_validate_json(file.read_bytes())
