"""One list within the rules, in little time whatever the request: the way out of a late search."""

from collections import Counter
from functools import reduce
from operator import or_

import numpy as np

from evalgen.features.arrays import Array
from evalgen.ranking.decoding import EMPTY
from evalgen.ranking.rules import Rules, Spacing


def first_fit(rules: Rules, preference: Array) -> Array:
    """In each slot, the most preferred candidate that the rules allow.

    A set of candidates is a whole number with a bit for each, and the most preferred is the lowest.
    """
    ranked = np.argsort(-preference, kind="stable").tolist()
    bits = {candidate: 1 << rank for rank, candidate in enumerate(ranked)}
    indexes = [_Index(spacing, bits) for spacing in rules.spacings]

    def fill(rules: Rules) -> Array:
        order, barred = rules.pins.tolist(), [0] * rules.length
        left = (1 << len(ranked)) - 1
        counts: list[Counter[int]] = [Counter() for _ in indexes]
        for slot in np.argsort(rules.pins == EMPTY, kind="stable").tolist():  # The pins first.
            if order[slot] == EMPTY:
                if not (allowed := left & ~barred[slot]):
                    order[slot:] = [EMPTY] * (rules.length - slot)
                    break
                order[slot] = ranked[(allowed & -allowed).bit_length() - 1]
            left ^= bits[order[slot]]
            for index, count in zip(indexes, counts, strict=True):
                index.place(order[slot], slot, count, barred)
        return np.array([[order]])

    _, lists = rules.settle(fill)
    return np.extract(lists != EMPTY, lists)


class _Index:
    """For one cap or gap, each candidate's values and each value's candidates."""

    def __init__(self, spacing: Spacing, bits: dict[int, int]) -> None:
        self.limit, self.reach = spacing.limit, spacing.reach
        self.values = [[*filter(None, row)] for row in spacing.codes.tolist()]
        self.holders = [0] * spacing.values
        for candidate, bit in bits.items():
            for value in self.values[candidate]:
                self.holders[value] |= bit

    def place(self, candidate: int, slot: int, count: Counter[int], barred: list[int]) -> None:
        """Count the candidate's values, and bar those that are used up from the slots in reach."""
        count.update(mine := self.values[candidate])
        if rivals := reduce(or_, (self.holders[v] for v in mine if count[v] >= self.limit), 0):
            near = slice(max(slot - self.reach, 0), slot + self.reach + 1)
            barred[near] = [others | rivals for others in barred[near]]
