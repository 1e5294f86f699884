"""A loaded release, which ranks and scores requests."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from evalgen.inference.decoding import EMPTY
from evalgen.inference.encoder import Encoder
from evalgen.inference.networks import Networks
from evalgen.inference.release import CATALOGUE, ENCODER, GRAPHS, Catalogue, Manifest
from evalgen.inference.search import best_lists


class Ranking(NamedTuple):
    order: list[int]
    """Indices into the request's candidates."""
    item_ids: list[str]
    click_probabilities: list[float]

    @property
    def expected_clicks(self) -> float:
        return sum(self.click_probabilities)


class Ranker:
    def __init__(self, folder: Path, threads: int = 1) -> None:
        self.release = folder.name
        self.manifest = manifest = Manifest.read(folder)
        self.features = manifest.features
        self.encoder = Encoder.model_validate_json(manifest.verified(folder, ENCODER))
        self.catalogue = Catalogue.model_validate_json(manifest.verified(folder, CATALOGUE))
        graphs = {name: manifest.verified(folder, f"{name}.onnx") for name in GRAPHS}
        self.networks = Networks(graphs, threads)

    @classmethod
    def load(cls, folder: Path | str, threads: int = 1) -> Self:
        return cls(Path(folder), threads)

    def rank(self, request: Mapping[str, Any]) -> Ranking:
        candidates = list(map(self.catalogue.complete, request["candidates"]))
        context = {"user_id": request.get("user_id"), **request.get("context", {})}
        length = min(request.get("k") or self.manifest.usual_length, len(candidates))
        prepared = self.networks.prepare(
            self.encoder.encode(context, candidates), np.array([length])
        )
        lists, clicks = best_lists(prepared, self.manifest.search, np.random.default_rng(0))
        order = lists[lists != EMPTY].tolist()
        return Ranking(order, [candidates[i]["item_id"] for i in order], clicks[0].tolist())
