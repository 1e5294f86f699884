"""A release on disk: an immutable folder of ONNX graphs, JSON and counts, with a manifest."""

import hashlib
import json
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import field_validator

from evalgen.errors import EvalgenError
from evalgen.features.counts import COUNTS, CountTables
from evalgen.ranking.search import Search
from evalgen.schema.columns import Features, Strict
from evalgen.schema.outcomes import Goal, TradeOff, Weights
from evalgen.schema.spelling import spelled, spelled_category
from evalgen.store import refuse_newer

FORMAT = 2
MANIFEST, ENCODER, CATALOGUE = "manifest.json", "encoder.json", "catalogue.json"
GRAPHS = ("embed", "plan", "step", "evaluate")


class Manifest(Strict):
    format: int = FORMAT
    evaluator: str
    generator: str
    features: Features
    goal: Goal = Goal()
    weights: Weights = {"click": 1}
    trade_off: TradeOff | None = None
    usual_length: int
    usual_lengths: dict[str, int] = {}
    """Of the surfaces that have their own."""
    search: Search
    checksums: dict[str, str]

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            fields = json.loads((folder / MANIFEST).read_bytes())
            refuse_newer(f"Release {folder.name}", fields["format"], FORMAT)
            return cls.model_validate(fields)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise _damaged(folder, MANIFEST) from error

    @property
    def outcomes(self) -> tuple[str, ...]:
        return (*self.weights,)

    def length_on(self, surface: str | None) -> int:
        return self.usual_lengths.get(surface or "", self.usual_length)

    def verified(self, folder: Path, name: str) -> bytes:
        """The bytes of one of the release's files, if they are what was released."""
        content = (folder / name).read_bytes() if (folder / name).is_file() else b""
        if checksum(content) != self.checksums.get(name):
            raise _damaged(folder, name)
        return content

    def counts(self, folder: Path) -> CountTables:
        """Not every evaluator reads any."""
        if COUNTS not in self.checksums:
            return CountTables()
        return CountTables.from_bytes(self.verified(folder, COUNTS))


class Catalogue(Strict):
    """The last logged values of the features that are properties of an item."""

    item_ids: list[str] = []
    columns: dict[str, list[Any]] = {}

    @field_validator("columns")
    @classmethod
    def _respell(cls, columns: dict[str, list[Any]]) -> dict[str, list[Any]]:
        """Format 1 kept ids and categories as they were logged, such as `2.0` and `False`."""
        return {name: [*map(_respelt, values)] for name, values in columns.items()}

    @cached_property
    def index(self) -> dict[str | None, int]:
        return {spelled(item_id): row for row, item_id in enumerate(self.item_ids)}

    def complete(self, candidate: dict[str, Any]) -> dict[str, Any]:
        """Fill in what a candidate leaves out. An explicit null stays missing."""
        if self.columns.keys() <= candidate.keys():
            return candidate
        if (row := self.index.get(candidate["item_id"])) is None:
            return candidate
        return {name: values[row] for name, values in self.columns.items()} | candidate


def _respelt(value: Any) -> Any:
    if isinstance(value, list) and value and isinstance(value[0], str):
        return [*filter(None, map(spelled_category, value))]
    return spelled_category(value) if isinstance(value, str) else value


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _damaged(folder: Path, name: str) -> EvalgenError:
    return EvalgenError(
        f"Release {folder.name} is damaged: {name} is missing or has changed. Restore it from a "
        "backup, or roll back to another release."
    )
