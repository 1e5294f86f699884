"""Lists with some slots left to chance, which tell position from upstream relevance."""

import numpy as np

from evalgen.features.arrays import Array
from evalgen.ranking.decoding import EMPTY, Choice, decode, fixed
from evalgen.ranking.task import RankingTask

EXPLORED_SLOTS = 0.3
"""The share of an exploring list's slots that go to a random candidate."""


def explore(
    task: RankingTask, best: Array, rng: np.random.Generator
) -> tuple[Array, list[float]] | None:
    """The list `best` with random candidates put in, and the chance of each slot's item.

    A candidate is drawn in inverse proportion to its incoming place. Every doubling of the place
    then gets the same evidence, and few slots go to the hopeless. None if the rules cut it short.
    """
    if not 0 < task.length == len(best):
        return None
    places = np.arange(len(task.eligible))
    preference, chances = -places, []
    preference[best] = np.arange(len(best), 0, -1)

    def choose(scores: Array, slot: int) -> Choice:
        free = (scores[0, 0] > -np.inf) / (places + 1)
        odds = EXPLORED_SLOTS * free / (free.sum() or 1)
        odds[scores.argmax()] += 1 - odds.sum()
        taken = rng.choice(places, p=odds)
        chances.append(float(odds[taken]))
        return None, np.array([[taken]])

    free, allow = np.ones((1, 1, len(places)), bool), task.allow()
    [[order]] = decode(fixed(preference[None]), choose, free, np.array([len(best)]), allow)
    return None if EMPTY in order else (order, chances)
