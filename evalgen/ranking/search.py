"""Proposers make lists within the rules, and the selector picks one."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from evalgen.features.arrays import MISSING, Array
from evalgen.ranking.decoding import (
    EMPTY,
    Allow,
    Choose,
    Meaning,
    Steps,
    beam,
    decode,
    fixed,
    greedy,
    sampling,
)
from evalgen.ranking.worth import list_worth
from evalgen.schema.columns import Strict
from evalgen.schema.outcomes import Weights


class Cap(NamedTuple):
    """A sort by relevance in which one value of a category fills at most a share of the list."""

    column: int
    share: float


class Search(Strict):
    """How a generator's scores become lists, and which plain lists compete with those."""

    meaning: Meaning
    method: Literal["greedy", "sampling", "beam"]
    lists: int
    temperature: float
    caps: list[Cap] = []
    margin: float = 0
    """How much better than a plain list the generator's must look. Some of its lead is always
    the evaluator's error, which it was trained to seek out and a plain list was not."""
    incoming_margin: float | None = None
    """The same for the incoming order, which competes in every release after format 1."""
    shortlist: int | None = None
    """A generator that weighs every pair of candidates is given only so many."""

    @property
    def margins(self) -> Array:
        """For each list that `propose` makes."""
        incoming = [] if self.incoming_margin is None else [self.incoming_margin]
        return np.array([0] * self.lists + [self.margin] * len(self.caps) + incoming)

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
    codes: Array  # [batch, candidates, columns]
    places: Array  # [batch, candidates]
    relevance: Array  # [batch, candidates], the evaluator's view of each on its own, in logarithms
    steps: Steps
    evaluate: Callable[[Array], Array]
    """Predictions [batch, lists, slots, outcomes] for lists; zero in empty slots."""
    weights: Weights

    def worth(self, lists: Array) -> Array:
        """[batch, lists]"""
        return list_worth(self.evaluate(lists), self.weights)


def propose(
    prepared: Prepared, search: Search, rng: np.random.Generator, allow: Allow | None = None
) -> Array:
    """The generator's lists and then the plain ones: [batch, lists, slots]."""
    free = prepared.free[:, None].repeat(search.lists, axis=1)
    pool = decode(prepared.steps, search.chooser(rng), free, prepared.lengths, allow)
    preferences = [_capped(prepared, search.caps)] if search.caps else []
    preferences += [-prepared.places[:, None]] * (search.incoming_margin is not None)
    if not preferences:
        return pool
    plain = _sorted(prepared, np.concatenate(preferences, axis=1), allow)
    return np.concatenate([pool, plain], axis=1)


def plain_lists(prepared: Prepared, caps: Sequence[Cap], allow: Allow | None = None) -> Array:
    """A sort by relevance for each cap, [batch, lists, slots]. Items over the cap come last."""
    return _sorted(prepared, _capped(prepared, caps), allow)


def incoming_lists(prepared: Prepared) -> Array:
    """The top of each request's incoming order, [batch, slots]."""
    return _sorted(prepared, -prepared.places[:, None], None)[:, 0]


def _capped(prepared: Prepared, caps: Sequence[Cap]) -> Array:
    columns, shares = map(list, zip(*caps, strict=True))
    relevance = np.where(prepared.free, prepared.relevance, -np.inf)[:, None]
    codes = prepared.codes[..., columns].transpose(0, 2, 1)
    alike = (codes[..., None] == codes[..., None, :]) & (codes != MISSING)[..., None]
    outranked = relevance[..., None] < relevance[..., None, :]
    ahead = (alike & outranked).sum(axis=-1)
    room: Array = prepared.lengths[:, None] * shares
    most = np.maximum(1, np.rint(room))[..., None]
    preference: Array = relevance - 100 * np.maximum(0, ahead + 1 - most)
    return preference


def _sorted(prepared: Prepared, preference: Array, allow: Allow | None) -> Array:
    preference = np.where(prepared.free[:, None], preference, -np.inf)
    if allow:
        return decode(fixed(preference), greedy, preference > -np.inf, prepared.lengths, allow)
    slots = np.arange(prepared.lengths.max())
    order = np.argsort(-preference, axis=-1, kind="stable")[..., slots]
    filled = slots < prepared.lengths[:, None, None]
    return np.where(filled, order, EMPTY)


def select(prepared: Prepared, pool: Array, search: Search | None = None) -> tuple[Array, Array]:
    """The best of each request's longest lists [batch, slots], and its predicted outcomes.

    Given the `search` that proposed the pool, its plain lists get their margin.
    """
    predicted = prepared.evaluate(pool)
    margins = np.zeros(pool.shape[1])
    if search:
        margins[: len(search.margins)] = search.margins
    worth, lengths = list_worth(predicted, prepared.weights, margins), (pool != EMPTY).sum(axis=-1)
    best = np.where(lengths == lengths.max(axis=1, keepdims=True), worth, -np.inf).argmax(axis=1)
    requests = np.arange(len(pool))
    return pool[requests, best], predicted[requests, best]


def best_lists(prepared: Prepared, search: Search, rng: np.random.Generator) -> tuple[Array, Array]:
    return select(prepared, propose(prepared, search, rng), search)
