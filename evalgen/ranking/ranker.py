"""A loaded release, which searches for lists and predicts their outcomes.

Requests reach it through a `Deployment`.
"""

import math
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self
from zlib import crc32

import numpy as np

from evalgen.features.arrays import Array, Encoded, Per
from evalgen.features.encoder import Encoder
from evalgen.ranking.decoding import EMPTY, Allow, Steps
from evalgen.ranking.exploration import explore
from evalgen.ranking.networks import Networks
from evalgen.ranking.release import CATALOGUE, ENCODER, GRAPHS, Catalogue, Manifest
from evalgen.ranking.search import Prepared, Search, propose, select
from evalgen.ranking.solver import solve
from evalgen.ranking.task import Ranking, RankingTask

Propose = Callable[[Prepared, Allow | None], Array]


class Ranker:
    def __init__(self, folder: Path) -> None:
        self.folder, self.release = folder, folder.absolute().name
        self.manifest = manifest = Manifest.read(folder)
        self.features = manifest.features
        self.encoder = Encoder.model_validate_json(manifest.verified(folder, ENCODER))
        self.catalogue = Catalogue.model_validate_json(manifest.verified(folder, CATALOGUE))
        graphs = {name: manifest.verified(folder, f"{name}.onnx") for name in GRAPHS}
        self.networks = Networks(graphs, manifest.counts(folder), manifest.weights)
        self._nothing = Ranking([], [], {name: [] for name in manifest.outcomes})

    @classmethod
    def load(cls, folder: Path | str) -> Self:
        return cls(Path(folder))

    def predict(self, task: RankingTask, chosen: Array) -> Ranking:
        """The expected outcomes of a list that something else has chosen."""
        if not len(chosen):
            return self._nothing
        shown = task._replace(eligible=[task.eligible[i] for i in chosen], length=len(chosen))
        came_in = np.array(task.stated_places)[chosen] if task.stated_places else chosen
        encoded = shown.encoded(self.encoder).replace(places=came_in[None])
        return task.ranking(
            chosen, _by_name(self.networks.outcomes(encoded)[0], self.manifest.weights)
        )

    def search(self, task: RankingTask, deadline: float = math.inf) -> Ranking:
        """Past `deadline`, a `time.monotonic()`, lists are finished without the generator."""
        if not task.length:
            return self._nothing
        task, encoded = self._encode(task)
        rng = np.random.default_rng(_seed(encoded))

        def generate(prepared: Prepared, allow: Allow | None) -> Array:
            prepared = prepared._replace(steps=_until(deadline, prepared.steps))
            return propose(prepared, self.manifest.search, rng, allow)

        prepared, pool = self._pool(task, encoded, generate)
        search = self.manifest.search
        if time.monotonic() <= deadline:
            return _best(task, prepared, pool, search)
        # No time to compare: take one of the longest, and if it may be, the incoming order.
        rank = (pool[0] != EMPTY).sum(axis=-1).astype(float)
        rank[len(search.margins) - 1] += 0.5 * (search.incoming_margin is not None)
        return _best(task, prepared, pool[:, [rank.argmax()]])

    def explore(self, task: RankingTask, rng: np.random.Generator, deadline: float) -> Ranking:
        """The best list, with some slots given to chance."""
        best = self.search(task, deadline)
        if not (explored := explore(task, np.searchsorted(task.eligible, best.order), rng)):
            return best
        chosen, chances = explored
        return self.predict(task, chosen)._replace(chances=chances)

    def _encode(self, task: RankingTask) -> tuple[RankingTask, Encoded[Array]]:
        """Of many candidates, keep those that do best alone."""
        encoded, search = task.encoded(self.encoder), self.manifest.search
        count = len(task.eligible)
        size = max(search.shortlist or count, 2 * task.length)
        if count <= size:
            return task, encoded
        alone = self.networks.worth_alone(encoded)[0]
        kept = task.shortlist(alone, size, incoming=search.incoming_margin is not None)
        return task.among(kept), encoded.select(Per.CANDIDATE, kept)

    def _pool(
        self, task: RankingTask, encoded: Encoded[Array], make: Propose
    ) -> tuple[Prepared, Array]:
        """Lists to choose from. The longest of them keep every rule."""
        prepared = self.networks.prepare(encoded, np.array([task.length]))
        pool = make(prepared, task.allow())
        if task.rules is None or (pool[..., -1] != EMPTY).any():
            return prepared, pool
        rules, lists = solve(task.rules, prepared.relevance[0])
        rules.stop_if_late()
        if rules is not task.rules:
            prepared = self.networks.prepare(encoded, np.array([rules.length]))
            pool = make(prepared, rules.for_search())
        padded = [each + [EMPTY] * (rules.length - len(each)) for each in lists]
        return prepared, np.concatenate([pool, np.array([padded])], axis=1)


def _best(
    task: RankingTask, prepared: Prepared, pool: Array, search: Search | None = None
) -> Ranking:
    order, predicted = select(prepared, pool, search)
    return task.ranking(
        order[order != EMPTY], _by_name(predicted[order != EMPTY], prepared.weights)
    )


def _by_name(predicted: Array, outcomes: Iterable[str]) -> dict[str, list[float]]:
    return dict(zip(outcomes, predicted.T.tolist(), strict=True))


def _seed(request: Encoded[Array]) -> int:
    """Requests with equal features draw the same samples."""
    parts = request.context_codes, request.context_numbers, request.item_codes, request.item_numbers
    return crc32(b"".join(part.tobytes() for part in parts))


def _until(deadline: float, steps: Steps) -> Steps:
    """Past the deadline, every slot gets the last scores that there was time for."""
    latest = steps.scores

    def step(state: Array, taken: Array, slot: int) -> tuple[Array, Array]:
        nonlocal latest
        if time.monotonic() < deadline:
            latest, state = steps.step(state, taken, slot)
        return latest, state

    return steps._replace(step=step)
