"""The one loop that builds lists slot by slot, and the ways to choose at each slot."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from evalgen.features.arrays import Array
from evalgen.schema.columns import MAX_SLOTS

EMPTY = -1
"""A slot past the end of its list."""

Meaning = Literal["clicks", "returns", "logits"]
"""What a generator's scores are: the slot's clicks, all clicks to come, or a policy's logits."""

Choice = tuple[Array | None, Array]
"""Which lists go on (None: each goes on itself), and the candidate that each one takes."""
Choose = Callable[[Array, int], Choice]
"""Takes scores [batch, lists, candidates], minus infinity where barred, and the slot."""
Allow = Callable[[Array, int], Array]
"""Takes the lists so far [batch, lists, slots] and the slot; gives a mask over candidates."""


class Steps(NamedTuple):
    """A generator that has prepared its candidates, backed by torch or by ONNX Runtime."""

    scores: Array  # [batch, 1, candidates], for the first slot
    state: Array  # [batch, 1, ...]
    step: Callable[[Array, Array, int], tuple[Array, Array]]
    """From a state, the candidates just taken and the next slot: that slot's scores and state."""


def decode(
    steps: Steps, choose: Choose, free: Array, lengths: Array, allow: Allow | None = None
) -> Array:
    """Lists of candidate indices [batch, lists, slots].

    `free` [batch, lists, candidates] marks the real candidates, and `lengths` [batch] is the
    length wanted. A list ends early when nothing may fill its next slot.
    """
    batch, lists, _ = free.shape
    request, row = np.arange(batch)[:, None], np.arange(lists)[None]
    order = np.full((batch, lists, lengths.max()), EMPTY)
    barred = np.where(free, np.float32(0), np.float32(-np.inf))
    scores, state = steps.scores, steps.state.repeat(lists, axis=1)
    for slot in range(order.shape[-1]):
        scores = scores + barred
        if allow:
            scores = np.where(allow(order, slot), scores, -np.inf)
        parents, taken = choose(scores, slot)
        if parents is not None:
            order, barred, scores, state = (
                part[request, parents] for part in (order, barred, scores, state)
            )
        order[:, :, slot] = np.where(scores[request, row, taken] > -np.inf, taken, EMPTY)
        barred[request, row, taken] = -np.inf
        if slot + 1 < order.shape[-1]:
            scores, state = steps.step(state, taken, slot + 1)
    wanted = np.arange(order.shape[-1]) < lengths[:, None, None]
    return np.where(np.logical_and.accumulate(order != EMPTY, axis=-1) & wanted, order, EMPTY)


def fixed(scores: Array) -> Steps:
    """Steps for scores [batch, (lists,) candidates] that no choice changes: a plain sort."""
    scores = scores.reshape(len(scores), -1, scores.shape[-1]).astype(np.float32)
    return Steps(scores, scores[:, :1, :0], lambda state, taken, slot: (scores, state))


def greedy(scores: Array, slot: int) -> Choice:
    return None, scores.argmax(axis=-1)


def sampling(meaning: Meaning, temperature: Array | float, rng: np.random.Generator) -> Choose:
    """Softmax sampling. `temperature` may differ by list, as [lists, 1]; zero is greedy."""

    def choose(scores: Array, slot: int) -> Choice:
        noise = np.log(rng.standard_exponential(scores.shape, np.float32) + 1e-20)
        noise *= temperature if meaning == "logits" else temperature * _spread(scores)
        return greedy(scores - noise, slot)

    return choose


def epsilon_greedy(epsilon: float, rng: np.random.Generator) -> Choose:
    def choose(scores: Array, slot: int) -> Choice:
        explores = rng.random((*scores.shape[:-1], 1)) < epsilon
        return greedy(np.where(explores & (scores > -np.inf), rng.random(scores.shape), scores), 0)

    return choose


def beam(meaning: Meaning) -> Choose:
    """Keep the best partial lists: by their clicks, or by how little they gave up at each slot."""
    totals: Array = np.zeros(())

    def choose(scores: Array, slot: int) -> Choice:
        nonlocal totals
        batch, lists, candidates = scores.shape
        if slot == 0:  # The lists all start alike; only one may branch, unless too few choices.
            totals = np.where(np.arange(lists) == 0, 0.0, -1e6)[None]
        if meaning != "clicks":
            scores = scores - scores.max(axis=-1, keepdims=True, initial=-1e30)
        # A list that cannot go on is worth less than any that can, and the less the earlier.
        floor = np.float64(1e7 * (slot - MAX_SLOTS))
        extended = (totals[..., None] + np.maximum(scores, floor)).reshape(batch, -1)
        best = extended.argpartition(-lists, axis=1)[:, -lists:]
        totals = extended[np.arange(batch)[:, None], best]
        return best // candidates, best % candidates

    return choose


def _spread(scores: Array) -> Array:
    """The L2 norm of the free candidates' centred scores, which makes temperature scale-free."""
    free = scores > -np.inf
    values = np.where(free, scores, 0)
    count = np.maximum(free.sum(axis=-1, keepdims=True), 1)
    mean = values.sum(axis=-1, keepdims=True) / count
    centred = (values - mean.astype(np.float32)) * free
    norm: Array = np.sqrt((centred * centred).sum(axis=-1, keepdims=True)) + 1e-9
    return norm
