"""Pins, caps and gaps over candidate indices: which candidates may fill a slot of a list."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from evalgen.features.arrays import Array
from evalgen.ranking.decoding import EMPTY, Allow

EVERYWHERE = 2**31

Bits = int
"""A set of candidates, with a bit for each. It keeps thousands of them with many tags cheap."""


class OutOfTime(Exception):
    """A search under rules ran past their deadline."""


@dataclass(frozen=True)
class Spacing:
    """At most `limit` items within `reach` slots of each other may share a value.

    A cap reaches everywhere, and a gap has a limit of one. A missing value matches nothing, and
    each of an item's tags counts as a value.
    """

    name: str
    limit: int
    reach: int
    codes: list[list[int]]
    """Each candidate's values, numbered from 1, less those too rare to break the rule."""

    @classmethod
    def of(cls, name: str, limit: int, reach: int, values: Sequence[Any]) -> Self:
        owned = [{*value} if isinstance(value, list) else {value} - {None} for value in values]
        counts = Counter(value for mine in owned for value in mine)
        crowded = [value for value, count in counts.items() if count > limit]
        code = {value: number for number, value in enumerate(crowded, 1)}
        return cls(name, limit, reach, [[code[v] for v in mine if v in code] for mine in owned])

    @cached_property
    def padded_codes(self) -> Array:
        width = max([1, *map(len, self.codes)])
        return np.array([codes + [0] * (width - len(codes)) for codes in self.codes])

    @cached_property
    def holders(self) -> dict[int, Bits]:
        """The candidates that have each value."""
        holders: dict[int, Bits] = {}
        for candidate, codes in enumerate(self.codes):
            bit = 1 << candidate
            for code in codes:
                holders[code] = holders.get(code, 0) | bit
        return holders

    def used_up(self, candidate: int, placed: Bits) -> Bits:
        """The holders of those of the candidate's values that are at their limit in `placed`."""
        barred = 0
        for code in self.codes[candidate]:
            if ((holders := self.holders[code]) & placed).bit_count() >= self.limit:
                barred |= holders
        return barred

    def admits(self, slots: dict[int, int]) -> bool:
        """Whether some candidates keep the rule in the slots given for them."""

        def near(candidate: int) -> Bits:
            others = slots.keys() - {candidate}
            return sum(1 << o for o in others if abs(slots[o] - slots[candidate]) <= self.reach)

        return not any(self.used_up(candidate, near(candidate)) for candidate in slots)


Draft = tuple[Bits, list[Bits]]
"""Of an unfinished list: the candidates placed, and by slot those that no rule bars yet."""


@dataclass(frozen=True)
class Rules:
    """One request's rules for a list of `length`. `wanted` gives each pinned candidate's slot."""

    spacings: list[Spacing]
    wanted: dict[int, int]
    length: int
    candidates: int
    deadline: float = math.inf
    """A `time.monotonic()`."""

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self.deadline

    def stop_if_late(self) -> None:
        if self.is_late:
            raise OutOfTime

    @cached_property
    def pins(self) -> list[int]:
        """The candidate pinned to each slot."""
        return self._with_pins[0]

    @cached_property
    def pinned(self) -> Draft:
        """What every list starts from: the pins count before their slots are reached."""
        return self._with_pins[1]

    @cached_property
    def _with_pins(self) -> tuple[list[int], Draft]:
        """A pin past the end takes the last slot that the others leave it."""
        pins, draft = [EMPTY] * self.length, (0, [(1 << self.candidates) - 1] * self.length)
        in_turn = sorted(self.wanted.items(), key=lambda pin: (pin[1] >= self.length, -pin[1]))
        for candidate, wanted in in_turn:
            _, unbarred = draft
            for slot in [wanted] if wanted < self.length else reversed(range(self.length)):
                if pins[slot] == EMPTY and unbarred[slot] >> candidate & 1:
                    pins[slot], draft = candidate, self.place(draft, candidate, slot)
                    break
        return pins, draft

    def allowed(self, drafts: Sequence[Draft], slot: int) -> Array:
        """Which candidates may fill the slot of each draft: [drafts, candidates]."""
        if (pinned := self.pins[slot]) != EMPTY:
            return _as_masks([1 << pinned] * len(drafts), self.candidates)
        return _as_masks([unbarred[slot] & ~placed for placed, unbarred in drafts], self.candidates)

    def place(self, draft: Draft, candidate: int, slot: int) -> Draft:
        """The draft with one more item, unless it is there already as a pin."""
        placed, unbarred = draft
        if candidate == EMPTY or placed >> candidate & 1:
            return draft
        placed, unbarred = placed | 1 << candidate, unbarred.copy()
        for spacing in self.spacings:
            if rivals := spacing.used_up(candidate, placed):
                reach, others = spacing.reach, ~rivals
                for near in range(max(slot - reach, 0), min(slot + reach + 1, self.length)):
                    unbarred[near] &= others
        return placed, unbarred

    def for_search(self) -> Allow:
        """The rules as `decode` asks for them, one slot after another."""
        drafts: dict[tuple[int, ...], Draft] = {}

        def allow(order: Array, slot: int) -> Array:
            nonlocal drafts
            self.stop_if_late()
            if not (slot and self.spacings):  # One draft serves all, as `decode` bars repeats.
                drafts = {(): self.pinned}
                return self.allowed([self.pinned], slot)
            # A beam reorders its lists, so each draft is found by the items that led to it.
            lists = [*map(tuple, order[0, :, :slot].tolist())]
            drafts = {each: self.place(drafts[each[:-1]], each[-1], slot - 1) for each in {*lists}}
            return self.allowed([drafts[each] for each in lists], slot)

        return allow

    def among(self, kept: Array) -> Self:
        """The same rules for the candidates `kept`, which are in order and include the pinned."""
        wanted = {int(kept.searchsorted(pinned)): slot for pinned, slot in self.wanted.items()}
        spacings = [replace(each, codes=[each.codes[n] for n in kept]) for each in self.spacings]
        return replace(self, spacings=spacings, wanted=wanted, candidates=len(kept))


def _as_masks(sets: list[Bits], candidates: int) -> Array:
    size = candidates // 8 + 1
    packed = np.frombuffer(b"".join([each.to_bytes(size, "little") for each in sets]), np.uint8)
    return np.unpackbits(packed.reshape(-1, size), 1, candidates, "little").view(bool)
