"""Which stored models still know an erased user."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from evalgen.errors import EvalgenError
from evalgen.features.counts import COUNTS, CountTables
from evalgen.features.encoder import Encoder
from evalgen.features.facts import FACTS, USERS
from evalgen.features.hashes import CategoryHash
from evalgen.features.spelling import spelled
from evalgen.models.cards import CARD, read_card
from evalgen.project import Project
from evalgen.ranking.release import ENCODER, MANIFEST, Manifest

HASHING = ("wide", "wide_deep")


def models_that_know(project: Project, users: set[str]) -> Iterator[Path]:
    """The folders of the stored models that hold, or may hold, something of one of these users."""
    users = users | {*filter(None, map(spelled, users))}
    for file in sorted([*project.state.rglob(ENCODER), *project.state.rglob(CARD)]):
        is_whole = not any(folder.suffix == ".partial" for folder in file.parents)
        if is_whole and _may_know(file, users):
            yield file.parent.relative_to(project.root)


def _may_know(file: Path, users: set[str]) -> bool:
    try:
        embedded = _encoder(file).context.coded[0].vocabulary
        counted = _has_counted(file.with_name(COUNTS), users)
        packed = _has_facts(file.parent.with_name(FACTS) / USERS, users)
        return counted or packed or not users.isdisjoint(embedded) or _has_buckets(file.parent)
    except EvalgenError, OSError, ValueError, KeyError, sqlite3.Error:
        return True  # A damaged model cannot be cleared.


def _has_counted(counts: Path, users: set[str]) -> bool:
    tables = CountTables.from_bytes(counts.read_bytes()).values() if counts.exists() else ()
    keys = CategoryHash(name="user_id").encode([*users])
    return any((table.rows_of(keys) < len(table.keys)).any() for table in tables)


def _has_facts(table: Path, users: set[str]) -> bool:
    """MLflow's copy of a release has the table of users beside it."""
    if not table.exists():
        return False
    with closing(sqlite3.connect(table)) as db:
        return any(db.execute("SELECT 1 FROM facts WHERE id = ?", [u]).fetchone() for u in users)


def _has_buckets(folder: Path) -> bool:
    """Whether it hashes users into shared buckets, which do not tell who fell into them."""
    if (folder / MANIFEST).exists():
        manifest = Manifest.read(folder)
        return manifest.format == 1 or manifest.evaluator in HASHING
    if (folder / CARD).exists():
        card = read_card(folder)
        return bool(card["format"] == 1 or card["settings"]["name"] in HASHING)
    return False


def _encoder(file: Path) -> Encoder:
    if file.name == CARD:
        return Encoder.model_validate(read_card(file.parent)["data_info"]["encoder"])
    return Encoder.model_validate_json(file.read_bytes())
