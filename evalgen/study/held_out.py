"""Generators on held-out requests, scored by their selector and by a judge that did not choose."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from evalgen.features.arrays import Array
from evalgen.models.evaluator import Evaluator
from evalgen.models.generator import Generator
from evalgen.models.hardware import one_thread
from evalgen.ranking.decoding import EMPTY
from evalgen.ranking.search import propose
from evalgen.schema.outcomes import CLICK
from evalgen.study.results import Clicks, GeneratorResult, Logged, Patterns, Variety
from evalgen.study.variety import variety_of
from evalgen.training.batches import MOST_SLOTS, Lists, RequestBatch
from evalgen.training.q_learning import logged_order

SAMPLES = {"greedy": 1, "sampling_20": 20, "sampling_40": 40}
"""The first sample is the greedy list, so one pool serves all three."""
BATCHES, BATCH_SLOTS = 25, 200


class HeldOutRequests:
    """The same requests for every pair: a logged list's items, and as many again."""

    def __init__(self, shards: Sequence[Path], judge: Evaluator, patterns: Patterns | None) -> None:
        self.shards, self.judge, self.patterns = shards[:1], judge, patterns
        self.request_batches = self._request_batches(judge)
        self.requests = sum(len(requests.lengths) for requests in self.request_batches)

    @one_thread()
    def run(self, generator: Generator, selector: Evaluator) -> GeneratorResult:
        search = generator.search.model_copy(update={"method": "sampling", "lists": 40})
        rng, request_batches = np.random.default_rng(0), self._request_batches(selector)
        chosen = []
        for requests in request_batches:
            ready = generator.prepare(selector, requests.encoded, requests.lengths)
            pool = propose(ready, search, rng)
            worth = ready.worth(pool)
            best = np.stack([worth[:, :n].argmax(axis=1) for n in SAMPLES.values()], axis=1)
            chosen.append(np.take_along_axis(pool, best[..., None], axis=1))
        own, judged = (
            _clicks(selector, request_batches, chosen),
            _clicks(self.judge, self.request_batches, chosen),
        )
        return GeneratorResult(
            generator=generator.card.settings.name,
            selector=selector.card.settings.name,
            own=Clicks(**dict(zip(SAMPLES, own, strict=True))),
            judged=Clicks(**dict(zip(SAMPLES, judged, strict=True))),
            variety=self._variety([lists[:, -1] for lists in chosen]),
        )

    def logged(self, selectors: Sequence[Evaluator]) -> Logged:
        orders = list(map(logged_order, self.request_batches))
        pools = [order[:, None] for order in orders]
        return Logged(
            own={
                s.card.settings.name: _clicks(s, self._request_batches(s), pools)[0]
                for s in selectors
            },
            judged=_clicks(self.judge, self.request_batches, pools)[0],
            variety=self._variety(orders),
        )

    def _request_batches(self, evaluator: Evaluator) -> list[RequestBatch]:
        """The seed is fixed, so that each evaluator gets the same requests."""
        lists = Lists(self.shards, evaluator.card.data_info)
        request_batches = lists.request_batches(BATCH_SLOTS, np.random.default_rng(0))
        in_one_pass = lists.lists // lists.requests_for(BATCH_SLOTS)
        return [next(request_batches) for _ in range(np.clip(in_one_pass, 1, BATCHES))]

    def _variety(self, orders: Sequence[Array]) -> Variety:
        shown = []
        for requests, order in zip(self.request_batches, orders, strict=True):
            padded = np.full((len(order), MOST_SLOTS, 1), EMPTY)
            padded[:, : order.shape[1], 0] = order
            codes = np.take_along_axis(requests.encoded.item_codes, padded, axis=1)
            shown.append(codes * (padded != EMPTY))
        return variety_of(np.concatenate(shown), self.judge.encoder.item, self.patterns)


@torch.no_grad()
def _clicks(
    evaluator: Evaluator, request_batches: Sequence[RequestBatch], pools: Sequence[Array]
) -> list[float]:
    """The mean clicks of each request's first list, of its second, and so on."""
    totals = []
    for requests, pool in zip(request_batches, pools, strict=True):
        features = evaluator.tensors(requests.encoded)
        rows = evaluator.embed(features)
        predicted = evaluator.evaluate(rows, torch.as_tensor(pool), features.slots)
        totals.append(predicted[..., CLICK].sum(-1).numpy())
    return [float(mean) for mean in np.concatenate(totals).mean(axis=0)]
