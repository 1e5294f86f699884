"""A checked request made ready for search: its distinct candidates, its length and its rules."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from evalgen.features.arrays import Array, Encoded
from evalgen.features.encoder import Encoder
from evalgen.ranking.decoding import Allow
from evalgen.ranking.release import Catalogue
from evalgen.ranking.request import Body, RequestError
from evalgen.ranking.rules import EVERYWHERE, Rules, Spacing
from evalgen.ranking.solver import solve
from evalgen.schema.columns import MAX_SLOTS
from evalgen.settings.serving import DefaultRules, SpacingRules

NO_RULES = DefaultRules()

Length = Callable[[str | None], int]
"""Gives the usual length of a surface's lists."""


class Ranking(NamedTuple):
    order: list[int]
    """Indices into the request's candidates."""
    item_ids: list[str]
    expected: Mapping[str, list[float]]
    """By outcome, for each slot. Empty when there is no release to predict them."""
    chances: list[float] | None = None
    """Of an exploring list: the chance that each slot had of its item, given the slots before."""

    @property
    def click_probabilities(self) -> list[float]:
        return self.expected.get("click", [])

    @property
    def expected_clicks(self) -> float:
        return sum(self.click_probabilities)


class RankingTask(NamedTuple):
    context: Body
    """With the `user_id`."""
    candidates: list[Body]
    """All that were sent, with what the catalogue knows."""
    eligible: list[int]
    """Those that may be shown: each item once, none excluded. Search counts among these."""
    length: int
    surface: str | None = None
    positions: list[int] | None = None
    """The slots to fill, if the caller named them."""
    rules: Rules | None = None
    stated_rules: Body | None = None
    """The request's pins, caps and gaps together with the defaults. `eligible` has exclusions."""
    stated_places: list[int] | None = None
    """From 0, where a list to score says at which places its items came in."""

    @property
    def items(self) -> list[Body]:
        return [self.candidates[index] for index in self.eligible]

    def encoded(self, encoder: Encoder) -> Encoded[Array]:
        return encoder.encode(self.context, self.items, self.length, self.surface, self.positions)

    def ranking(self, chosen: Array, expected: Mapping[str, list[float]] = {}) -> Ranking:
        order = [self.eligible[index] for index in chosen.tolist()]
        item_ids = [self.candidates[index]["item_id"] for index in order]
        return Ranking(order, item_ids, expected)

    def arranged(self, preference: Array) -> Array:
        """The most preferred items first, as far as the rules let them be."""
        if self.rules is None:
            return np.argsort(-preference, kind="stable")[: self.length]
        _, [nearest, *_] = solve(self.rules, preference)
        return np.array(nearest, int)

    def allow(self) -> Allow | None:
        return self.rules.for_search() if self.rules else None

    def shortlist(self, preference: Array, size: int, incoming: bool) -> Array:
        """The `size` most preferred items, and enough others to have a choice within the rules."""
        kept = np.zeros(len(preference), bool)

        def keep_a_list(wanted: Array) -> None:
            if self.rules:
                self.rules.stop_if_late()
            kept[self.arranged(wanted)] = True

        if incoming:
            keep_a_list(-np.arange(len(preference)))
        if self.rules:
            kept[[*self.rules.wanted]] = True
            for _ in range(2 if self.rules.spacings else 0):
                keep_a_list(preference - kept * np.ptp(preference))
        kept[np.argsort(-preference, kind="stable")[:size]] = True
        return np.flatnonzero(kept)

    def among(self, kept: Array) -> RankingTask:
        eligible = [self.eligible[index] for index in kept]
        return self._replace(
            eligible=eligible, rules=self.rules.among(kept) if self.rules else None
        )

    def spaced(self, more: SpacingRules) -> RankingTask:
        """With an A/B arm's caps and gaps too, except those that the caller's pins break."""
        if not (self.length and (more.max_per or more.min_gap)):
            return self
        rules = self.rules or Rules([], {}, self.length, len(self.eligible))
        spacings = _spacings(self.items, more.max_per, more.min_gap)
        kept = [*rules.spacings, *(each for each in spacings if each.admits(rules.wanted))]
        return self._replace(rules=replace(rules, spacings=kept))

    def until(self, deadline: float) -> RankingTask:
        """With rules that end a search, and hurry the solver, past the deadline."""
        return self._replace(rules=replace(self.rules, deadline=deadline)) if self.rules else self


def task_to_rank(
    request: Body, catalogue: Catalogue, usual_length: Length, defaults: DefaultRules = NO_RULES
) -> RankingTask:
    """The request's rules win over the defaults one by one, but an exclusion always holds."""
    own = {name: rule for name, rule in (request.get("rules") or {}).items() if rule}
    excluded = {*own.get("exclude", ())}
    task = _task(request, catalogue, excluded, defaults.exclude)
    stated = [*filter(None, request.get("incoming_positions") or ())]
    if stated != sorted(stated):
        raise RequestError("candidates: send them best first, in the order of incoming_position")
    k = len(task.positions or ()) or request.get("k") or usual_length(task.surface)
    if k != (request.get("k") or k):
        raise RequestError(f"k: it is {request['k']}, but there are {k} positions; leave it out")
    task = task._replace(length=min(k, task.length))
    if not (own or defaults.pin or defaults.max_per or defaults.min_gap):
        return task
    items, pins = task.items, _pins(own.get("pin", {}), excluded, defaults)
    index = {item["item_id"]: number for number, item in enumerate(items)}
    wanted = {index[item_id]: place - 1 for item_id, place in pins.items() if item_id in index}
    if task.positions:
        wanted = _among_positions(wanted, task.positions, own.get("pin", {}))
    if len(wanted) > k:
        raise RequestError(f"rules.pin: {len(wanted)} items are pinned, but k is {k}")
    caps, gaps = (getattr(defaults, kind) | own.get(kind, {}) for kind in ("max_per", "min_gap"))
    spacings = _spacings(items, caps, gaps)
    for spacing in spacings:
        if not spacing.admits(wanted):
            raise RequestError(f"rules.pin: the pinned items break rules.{spacing.name}")
    task = task._replace(stated_rules={"pin": pins, "max_per": caps, "min_gap": gaps})
    if not (wanted or spacings):
        return task
    return task._replace(rules=Rules(spacings, wanted, task.length, len(items)))


def task_to_score(request: Body, catalogue: Catalogue) -> RankingTask:
    """Every candidate, whatever `k` and the rules say."""
    task = _task(request, catalogue, set(), frozenset())
    if task.length > MAX_SLOTS:
        raise RequestError(f"candidates: a list to score has at most {MAX_SLOTS} items")
    if task.positions and len(task.positions) < task.length:
        raise RequestError(f"positions: there should be one for each of {task.length} candidates")
    if stated := request.get("incoming_positions"):
        places = [(stated[index] or slot) - 1 for slot, index in enumerate(task.eligible, 1)]
        return task._replace(stated_places=places)
    return task


def _task(
    request: Body, catalogue: Catalogue, excluded: set[str], by_default: frozenset[str]
) -> RankingTask:
    candidates = list(map(catalogue.complete, request["candidates"]))
    firsts: dict[str, int] = {}
    for place, candidate in enumerate(candidates):
        firsts.setdefault(candidate["item_id"], place)
    eligible = [n for item, n in firsts.items() if not (item in excluded or item in by_default)]
    context = {"user_id": request.get("user_id"), **(request.get("context") or {})}
    declared = context.get("surface")
    surface = request.get("surface") or (declared if isinstance(declared, str) else None)
    return RankingTask(
        context, candidates, eligible, len(eligible), surface, request.get("positions")
    )


def _pins(own: dict[str, int], excluded: set[str], defaults: DefaultRules) -> dict[str, int]:
    positions = set(own.values())
    if len(positions) < len(own):
        raise RequestError("rules.pin: two items are pinned to one position")
    for item_id in own:
        if item_id in excluded or item_id in defaults.exclude:
            raise RequestError(f"rules.pin: {item_id!r} is also in rules.exclude")
    return {item: place for item, place in defaults.pin.items() if place not in positions} | own


def _among_positions(
    wanted: dict[int, int], positions: list[int], own: dict[str, int]
) -> dict[int, int]:
    """Pins by the number of their slot. A default pin for another page does not apply."""
    if elsewhere := {*own.values()} - {*positions}:
        raise RequestError(f"rules.pin: {min(elsewhere)} is not one of the request's positions")
    slots = {position - 1: slot for slot, position in enumerate(positions)}
    return {candidate: slots[at] for candidate, at in wanted.items() if at in slots}


def _spacings(items: list[Body], caps: Mapping[str, Any], gaps: Mapping[str, Any]) -> list[Spacing]:
    """The caps and gaps that these items could break."""
    bounds = [("max_per", name, cap, EVERYWHERE) for name, cap in caps.items() if cap]
    bounds += [("min_gap", name, 1, min(gap, EVERYWHERE - 1)) for name, gap in gaps.items() if gap]
    spacings = (
        Spacing.of(f"{kind}.{name}", limit, reach, [item.get(name) for item in items])
        for kind, name, limit, reach in bounds
    )
    return [spacing for spacing in spacings if any(spacing.codes)]
