"""Weighing the outcomes: the objective's weights, and the least that keep each guardrail whole."""

from collections.abc import Callable
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from evalgen.datasets.requests import LEAST_TO_HALVE
from evalgen.features.arrays import Array
from evalgen.models.evaluator import Evaluator
from evalgen.models.generator import Generator
from evalgen.ranking.search import Prepared, best_lists, incoming_lists, plain_lists
from evalgen.schema.outcomes import CLICK, Choice, Goal, TradeOff, Weights
from evalgen.training.batches import Lists, RequestBatch
from evalgen.training.search import SORT

BATCHES, BATCH_SLOTS = 12, 1000
FIRST_RISE, RISE, MOST_RISES, HALVINGS = 0.05, 2, 9, 3
"""A guardrail's weight is counted against the objective's, each in units of its usual amount."""
OVERRATED = 0.15
"""The share of a predicted gain in clicks that is taken to be the evaluator's error."""
DOUBT = 1.5
"""Standard errors by which a guardrail must be predicted to gain."""
MOST_MARGIN = 0.1
CURVE = (0, 0.15, 0.35, 0.6, 1)
"""The other outcome's share of the weight, along a trade-off."""
NEVER = 1e9
"""A margin that no list clears."""

MakeLists = Callable[[Prepared], Array]


class Change(NamedTuple):
    """From the incoming order, by outcome and as shares of it."""

    gains: Array
    margins: Array
    """What the evaluator's error may amount to."""


class Weighing:
    """Sets the weights on a generator's card. With clicks alone there is nothing to do."""

    def __init__(
        self,
        generator: Generator,
        evaluator: Evaluator,
        goal: Goal,
        held_out: Lists,
        whole_sets: bool,
    ) -> None:
        self.generator, self.evaluator, self.held_out = generator, evaluator, held_out
        self.whole_sets = whole_sets
        data_info, self.outcomes = evaluator.card.data_info, evaluator.outcomes
        self.usual = np.array([*map(data_info.usual_amount, self.outcomes)])
        self.directions = np.array([goal.guardrails.get(name, 0) for name in self.outcomes])
        stakes = np.array([goal.objective.get(name, 0) for name in self.outcomes]) * self.usual
        stakes[CLICK] += not stakes.any()  # An objective that was not learnt is never released.
        self.objective = stakes / np.abs(stakes).sum()
        generator.revise(goal=goal, weights=self._weights(self.objective))

    def by_sorting(self) -> None:
        """A first guess, for the generator to train on."""
        if self.directions.any():
            self._protect(lambda request: plain_lists(request, [SORT])[:, 0])

    def by_searching(self) -> None:
        """The final weights, for the lists that the trained generator and its search give."""
        if len(self.outcomes) == 1:
            return
        search, rng = self.generator.search, np.random.default_rng(0)

        def best(request: Prepared) -> Array:
            return best_lists(request, search, rng)[0]

        curves = self._curves(best)
        change, raised = self._protect(best)
        is_unmet = self._shortfalls(change) > 0
        if self.objective @ change.gains < 0:  # Their price is more than there was to gain.
            is_unmet |= raised > 0
        if is_unmet.any():
            self.generator.revise(search=search.model_copy(update={"incoming_margin": NEVER}))
            change = change._replace(gains=0 * change.gains)
        margins = dict(zip(self.outcomes, change.margins.tolist(), strict=True))
        trade_off = TradeOff(
            chosen=self._choice(change),
            margins={name: margins[name] for name in np.extract(self.directions, self.outcomes)},
            curves=curves,
            unmet=np.extract(is_unmet, self.outcomes).tolist(),
        )
        self.generator.revise(trade_off=trade_off)

    def _protect(self, make: MakeLists) -> tuple[Change, Array]:
        """Raise the weight of the guardrail that is furthest short until none is, then ease off."""
        low = high = np.zeros(len(self.outcomes))
        change = self._try(self.objective, make)
        while (short := self._shortfalls(change)).max() > 0:
            low, high, worst = high, high.copy(), short.argmax()
            high[worst] = max(FIRST_RISE, RISE * high[worst])
            if high[worst] > FIRST_RISE * RISE**MOST_RISES:
                return change, low
            change = self._try(self.objective + self.directions * high, make)
        for _ in range(HALVINGS if high.any() else 0):
            middle = (low + high) / 2
            tried = self._try(self.objective + self.directions * middle, make)
            if self._shortfalls(tried).max() > 0:
                low = middle
            else:
                high, change = middle, tried
        self.generator.revise(weights=self._weights(self.objective + self.directions * high))
        return change, high

    def _shortfalls(self, change: Change) -> Array:
        short: Array = np.abs(self.directions) * change.margins - self.directions * change.gains
        return short

    def _curves(self, make: MakeLists) -> dict[str, list[Choice]]:
        is_unwanted = np.where(self.objective, self.objective, self.directions) < 0
        clicks, *others = np.diag(np.where(is_unwanted, -1, 1))
        start = self._choice(self._try(clicks, make))
        return {
            name: [start]
            + [self._choice(self._try((1 - s) * clicks + s * other, make)) for s in CURVE[1:]]
            for name, other in zip(self.outcomes[1:], others, strict=True)
        }

    def _try(self, stakes: Array, make: MakeLists) -> Change:
        self.generator.revise(weights=self._weights(stakes))
        totals, replaced = [], []
        for requests in self._requests:
            ready = self.generator.prepare(self.evaluator, requests.encoded, requests.lengths)
            lists = np.stack([incoming_lists(ready), make(ready)], axis=1)
            predicted = ready.evaluate(lists)
            totals.append(predicted.sum(axis=2))
            replaced.append(_replaced(lists, predicted[..., CLICK], ready.free.shape[1]))
        before, after = np.concatenate(totals).swapaxes(0, 1)
        level = np.abs(before.mean(axis=0)) + 1e-30
        gains = (after - before).mean(axis=0) / level
        sampling = (after - before).var(axis=0) / level**2 / min(len(before), len(self.held_out))
        moved, data_info = np.concatenate(replaced).mean(), self.evaluator.card.data_info
        learning = np.array([data_info.learning_error(name, moved) for name in self.outcomes])
        margins = DOUBT * np.sqrt(sampling + learning**2) + OVERRATED * max(0, gains[CLICK])
        return Change(gains, margins.clip(max=MOST_MARGIN))

    @cached_property
    def _requests(self) -> list[RequestBatch]:
        """Stand-ins are better than real candidates, and would seem to pay for any guardrail."""
        batches = self.held_out.request_batches(BATCH_SLOTS, np.random.default_rng(1))
        halve = not self.whole_sets and self.held_out.request_length >= LEAST_TO_HALVE
        return [each.halved() if halve else each for each in islice(batches, BATCHES)]

    def _weights(self, stakes: Array) -> Weights:
        """By unit, and scaled so that a list's worth is of the size of its clicks."""
        weights = stakes / (np.abs(stakes).sum() or 1) * self.usual[CLICK] / self.usual
        return dict(zip(self.outcomes, weights.tolist(), strict=True))

    def _choice(self, change: Change) -> Choice:
        gains = dict(zip(self.outcomes, change.gains.tolist(), strict=True))
        return Choice(weights=self.generator.card.weights, gains=gains)


def _replaced(lists: Array, clicks: Array, candidates: int) -> Array:
    """The share of each request's clicks that go to other items in the second of two lists."""
    by_item = ((lists[..., None] == np.arange(candidates)) * clicks[..., None]).sum(axis=2)
    before, after = (by_item / by_item.sum(axis=-1, keepdims=True)).swapaxes(0, 1)
    share: Array = np.abs(after - before).sum(axis=-1) / 2
    return share
