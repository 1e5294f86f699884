"""Pins, caps and gaps over candidate indices: a mask for each slot, and lists that keep them."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from evalgen.features.arrays import Array
from evalgen.ranking.decoding import EMPTY, Choice, decode, fixed, greedy

FALLBACKS = 6
"""How many lists are made without a model, when the proposed ones came out short."""
EVERYWHERE = 2**31


class OutOfTime(Exception):
    """A search under rules ran past their deadline."""


class Spacing:
    """At most `limit` items within `reach` slots of each other may share a value.

    A cap reaches everywhere, and a gap has a limit of one. A missing value matches nothing, and
    each of an item's tags counts as a value.
    """

    def __init__(self, name: str, values: Sequence[Any], limit: int, reach: int) -> None:
        self.name, self.limit, self.reach = name, limit, reach
        owned = [{*value} if isinstance(value, list) else {value} - {None} for value in values]
        counts = Counter(value for mine in owned for value in mine)
        crowded = [value for value, count in counts.items() if count > limit]
        code = {value: number for number, value in enumerate(crowded, 1)}
        rows = [[code[value] for value in mine if value in code] for mine in owned]
        width = max([1, *map(len, rows)])
        self.values = len(code) + 1
        self.codes = np.array([row + [0] * (width - len(row)) for row in [*rows, []]])
        """[candidates + 1, width]. Zero matches nothing, and the last row stands for `EMPTY`."""

    def among(self, kept: Array) -> "Spacing":
        fewer = copy(self)
        fewer.codes = self.codes[[*kept, EMPTY]]
        return fewer

    def alike(self, candidate: int, others: Array) -> Array:
        """Which of the `others` share a value with the candidate."""
        mine = np.zeros(self.values, bool)
        mine[self.codes[candidate]] = True
        mine[0] = False
        return np.asarray(mine[self.codes[others]].any(axis=-1))

    def sharing(self, items: Array) -> Array:
        """For each candidate [lists, candidates], how many of `items` [lists, n] share a value."""
        offsets = np.arange(0, len(items) * self.values, self.values)[:, None, None]
        counts = np.bincount((self.codes[items] + offsets).ravel(), None, len(items) * self.values)
        counts = counts.reshape(len(items), -1)
        counts[:, 0] = 0
        shared: Array = counts[:, self.codes[:-1]].max(axis=-1)
        return shared

    def allow(self, lists: Array, slot: int) -> Array:
        return (
            self.sharing(lists[:, max(slot - self.reach, 0) : slot + self.reach + 1]) < self.limit
        )

    def holds(self, items: Array, slots: Array) -> Array:
        """Whether `items` [..., n], standing in `slots` [n], keep the rule."""
        stride = 4 * EVERYWHERE  # Sorts by value, then slot, with values out of each other's reach.
        keys = self.codes[items] * stride + slots[:, None]
        keys = np.sort(keys.reshape(*items.shape[:-1], -1))
        first, last = keys[..., : -self.limit], keys[..., self.limit :]
        kept: Array = ~((first >= stride) & (last - first <= self.reach)).any(axis=-1)
        return kept


@dataclass(frozen=True)
class Rules:
    """One request's rules for a list of `length`. `wanted` gives each pinned candidate's slot."""

    spacings: list[Spacing]
    wanted: dict[int, int]
    length: int
    candidates: int
    deadline: float = math.inf
    """A `time.monotonic()`. Every search asks `allow` at each slot, so that is where it ends."""

    @cached_property
    def pins(self) -> Array:
        """The candidate pinned to each slot. A pin past the end takes the last slot that it may."""
        pins = np.full(self.length, EMPTY)
        for candidate, slot in self.wanted.items():
            if slot < self.length:
                pins[slot] = candidate
        late = [candidate for candidate, slot in self.wanted.items() if slot >= self.length]
        for candidate in sorted(late, key=self.wanted.__getitem__, reverse=True):
            free, taken = np.flatnonzero(pins == EMPTY), np.flatnonzero(pins != EMPTY)
            for spacing in self.spacings:
                if spacing.reach < EVERYWHERE:
                    rivals = taken[spacing.alike(candidate, pins[taken])]
                    free = free[(abs(free[:, None] - rivals) > spacing.reach).all(axis=1)]
            pins[free[-1:]] = candidate
        return pins

    @cached_property
    def _unpinned(self) -> Array:
        unpinned = np.ones(self.candidates, bool)
        unpinned[self.pins[self.pins != EMPTY]] = False
        return unpinned

    def among(self, kept: Array) -> "Rules":
        """The same rules for the candidates `kept`, which are in order and include the pinned."""
        wanted = {int(kept.searchsorted(pinned)): slot for pinned, slot in self.wanted.items()}
        spacings = [each.among(kept) for each in self.spacings]
        return replace(self, spacings=spacings, wanted=wanted, candidates=len(kept))

    def allow(self, order: Array, slot: int) -> Array:
        """Which candidates may fill `slot` of the lists `order` [1, lists, slots]."""
        if time.monotonic() > self.deadline:
            raise OutOfTime
        if (pinned := self.pins[slot]) != EMPTY:
            only: Array = np.arange(self.candidates) == pinned
            return only
        # The pins to come count as if they stood there already.
        known, allowed = np.maximum(order[0], self.pins), self._unpinned
        for spacing in self.spacings:
            allowed = allowed & spacing.allow(known, slot)
        return allowed

    def fit(self, preference: Array) -> tuple["Rules", Array]:
        """Long lists [1, lists, slots] that keep the rules, the nearest to `preference` first."""
        return self.settle(lambda rules: rules._fill(preference))

    def settle(self, fill: Callable[["Rules"], Array]) -> tuple["Rules", Array]:
        """The longest of the lists that `fill` makes under the rules.

        If no list gets as far as the last pin, the rules that come back are for a shorter list.
        """
        rules = self
        while True:
            lists = fill(rules)
            lengths = (lists[0] != EMPTY).sum(axis=-1)
            stranded = int((rules.pins[lengths.max() :] != EMPTY).sum())
            if not stranded:
                return rules, lists[:, lengths == lengths.max()]
            cut = 1 if time.monotonic() < self.deadline else 1 + rules.length // 8
            rules = replace(self, length=min(int(lengths.max()) + stranded, rules.length - cut))

    def _fill(self, preference: Array) -> Array:
        """Each list follows the preference for a while, and then does what keeps it going.

        Under a gap that is to place the commonest value left, before the spacers run out. Under
        a cap it is to take the item that shuts out the fewest others.
        """
        turns = np.linspace(self.length, 0, FALLBACKS)[:, None]
        left = np.tile(np.arange(self.candidates), (FALLBACKS, 1))

        def choose(scores: Array, slot: int) -> Choice:
            urgency = np.zeros(left.shape)
            for spacing in self.spacings:
                weight = 1 if spacing.reach < EVERYWHERE else -1 / self.candidates
                urgency += weight * spacing.sharing(left)
            urgency = np.where(scores > -np.inf, urgency * (slot >= turns), -np.inf)
            pressing = urgency == urgency.max(axis=-1, keepdims=True)
            _, taken = greedy(np.where(pressing, scores, -np.inf), slot)
            left[np.arange(FALLBACKS), taken[0]] = EMPTY
            return None, taken

        free = np.ones((1, *left.shape), bool)
        return decode(fixed(preference[None]), choose, free, np.array([self.length]), self.allow)
