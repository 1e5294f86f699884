"""Proposers make lists within the rules, and the selector picks one."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from evalgen.inference.decoding import (
    EMPTY,
    Allow,
    Choose,
    Meaning,
    Steps,
    beam,
    decode,
    greedy,
    sampling,
)
from evalgen.inference.encoder import Array
from evalgen.inference.schema import Strict


class Search(Strict):
    """How a generator's scores become lists."""

    meaning: Meaning
    method: Literal["greedy", "sampling", "beam"]
    lists: int
    temperature: float

    def chooser(self, rng: np.random.Generator) -> Choose:
        if self.method == "greedy":
            return greedy
        if self.method == "beam":
            return beam(self.meaning)
        temperatures = np.full((self.lists, 1), self.temperature, np.float32)
        temperatures[0] = 0  # So sampling is never worse than greedy in the selector's eyes.
        return sampling(self.meaning, temperatures, rng)


class Prepared(NamedTuple):
    """A batch of requests after the once-per-request work; all that follows is on indices."""

    free: Array  # [batch, candidates], false for padding
    lengths: Array  # [batch]
    appeal: Array  # [batch, candidates], the evaluator's log-odds for each on its own
    steps: Steps
    evaluate: Callable[[Array], Array]
    """Click probabilities for lists [batch, lists, slots]; zero in empty slots."""


def propose(
    prepared: Prepared, search: Search, rng: np.random.Generator, allow: Allow | None = None
) -> Array:
    """The generator's lists [batch, lists, slots]."""
    free = prepared.free[:, None].repeat(search.lists, axis=1)
    return decode(prepared.steps, search.chooser(rng), free, prepared.lengths, allow)


def select(prepared: Prepared, pool: Array) -> tuple[Array, Array]:
    """The best of each request's longest lists [batch, slots], and its click probabilities."""
    clicks = prepared.evaluate(pool)
    lengths = (pool != EMPTY).sum(axis=-1)
    longest = lengths == lengths.max(axis=1, keepdims=True)
    best = np.where(longest, clicks.sum(axis=-1), -1).argmax(axis=1)
    requests = np.arange(len(pool))
    return pool[requests, best], clicks[requests, best]


def best_lists(prepared: Prepared, search: Search, rng: np.random.Generator) -> tuple[Array, Array]:
    return select(prepared, propose(prepared, search, rng))
