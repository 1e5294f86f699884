"""Choosing how to search with a trained generator, on lists that it did not train on."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from evalgen.features.arrays import Array
from evalgen.models.data_info import DataInfo, PlacePrior
from evalgen.models.evaluator import Evaluator
from evalgen.models.generator import Generator
from evalgen.ranking.search import Cap, Prepared, Search, best_lists, incoming_lists, plain_lists
from evalgen.ranking.worth import list_worth
from evalgen.training.batches import Lists
from evalgen.training.policy_gradient import SLOTS

POLICY_TEMPERATURES = (0.5, 0.75, 1, 1.5, 2.5)
VALUE_TEMPERATURES = (0.01, 0.02, 0.05, 0.1, 0.2)
MOST_CAPS = 4
BATCHES = 12
PRIOR_ERROR = 0.05
"""The lead that an upstream score which is not logged can lend, however long the logs.

Where one of a strong ranker's inputs is logged, lists that lead by 3% can in truth lose 2%.
"""
FOR_POLICIES = Search(meaning="logits", method="beam", lists=12, temperature=0, shortlist=64)
FOR_VALUES = Search(meaning="clicks", method="sampling", lists=20, temperature=0)
SORT = Cap(0, 1.0)
"""By relevance alone."""


class Lead(NamedTuple):
    """One list for each request against its incoming order. Each field is [requests]."""

    worth: Array
    incoming: Array
    at_worst: Array  # their difference, under the least kind reading of the logs

    def exceeds(self, share: float) -> bool:
        return bool(self.worth.sum() >= (1 + share) * self.incoming.sum())

    def safe_margin(self, margin: float) -> float:
        """Raise the `margin` until the lists that clear it together lose nothing at worst."""
        while self.at_worst[self.worth > (1 + margin) * self.incoming].sum() < 0:
            margin *= 1.5
        return margin


def choose_search(generator: Generator, evaluator: Evaluator, held_out: Lists) -> Search:
    """The search of the settings, with a temperature, caps and margins to suit the evaluator."""
    settings, meaning = generator.card.settings, generator.policy.meaning
    usual = FOR_POLICIES if meaning == "logits" else FOR_VALUES
    method = settings.search or usual.method
    lists = 1 if method == "greedy" else settings.lists or usual.lists
    data_info = generator.card.data_info
    # The evaluator's error, and so the lead that it can lend, shrinks as its evidence grows.
    margin = min(0.1, 4 / (data_info.rows * data_info.click_rate) ** 0.5)
    search = usual.model_copy(update={"meaning": meaning, "method": method, "lists": lists})
    request_batches = held_out.request_batches(SLOTS, np.random.default_rng(0))
    requests = [
        generator.prepare(evaluator, r.encoded, r.lengths) for r in islice(request_batches, BATCHES)
    ]
    if method == "sampling":
        temperatures = POLICY_TEMPERATURES if meaning == "logits" else VALUE_TEMPERATURES
        options = [search.model_copy(update={"temperature": t}) for t in temperatures]
        search = max(options, key=lambda option: _best_worth(requests, option).sum())
    search = search.model_copy(update={"margin": margin})
    if usual is FOR_POLICIES:
        search = _with_caps(search, requests, data_info)
    rng = np.random.default_rng(0)
    best = _lead([best_lists(r, search, rng)[0] for r in requests], requests, evaluator)
    sort = _lead([plain_lists(r, [SORT])[:, 0] for r in requests], requests, evaluator)
    return with_margins(search, data_info.place_priors[0], best, sort)


def with_margins(search: Search, prior: PlacePrior, best: Lead, sort: Lead) -> Search:
    """Set the least leads over the incoming order at which departing from it is safe on the whole.

    Where the usual lead is no more than the evaluator's error, most leads are that error. Enough
    moved items settle what a place is worth, and so vouch for a plain `sort`. But in a list that
    came in as it was shown, an item's neighbours betray its upstream score, which passes for a list
    effect. The `best` lists seek that out, and it fades only as such lists are outnumbered.
    """
    sort_error, list_error = (
        max(search.margin, PRIOR_ERROR * prior.beyond_score * share)
        for share in (prior.doubt[1], max(prior.doubt[1], prior.unmoved))
    )
    if best.exceeds(list_error):
        return search.model_copy(update={"incoming_margin": best.safe_margin(search.margin)})
    wide = best.safe_margin(3 * list_error)
    if search.meaning != FOR_POLICIES.meaning or not sort.exceeds(sort_error):
        return search.model_copy(update={"incoming_margin": wide})
    beyond_sort = (1 + wide) * (1 + sort.safe_margin(search.margin)) - 1
    return search.model_copy(
        update={"caps": [SORT], "margin": wide, "incoming_margin": beyond_sort}
    )


def _lead(lists: list[Array], requests: list[Prepared], evaluator: Evaluator) -> Lead:
    pairs = [np.stack([own, incoming_lists(r)], 1) for own, r in zip(lists, requests, strict=True)]

    def worth() -> Array:
        return np.concatenate([r.worth(pair) for r, pair in zip(requests, pairs, strict=True)]).T

    own, incoming = worth()
    with evaluator.ensemble.places.worst_case():
        return Lead(own, incoming, at_worst=np.subtract(*worth()))


def _with_caps(search: Search, requests: list[Prepared], data_info: DataInfo) -> Search:
    """Add the plain lists that earn their cost, the most useful first."""
    options, best = _caps(data_info), _best_worth(requests, search)
    plain = np.concatenate([r.worth(plain_lists(r, options)) for r in requests])
    plain, caps = plain * (1 + search.margin), []
    for _ in range(MOST_CAPS):
        gains = (plain - best[:, None]).clip(min=0).sum(axis=0)
        if gains.max() < 3e-4 * best.sum():
            break
        caps.append(options[gains.argmax()])
        best = np.maximum(best, plain[:, gains.argmax()])
    return search.model_copy(update={"caps": caps})


def _caps(data_info: DataInfo) -> list[Cap]:
    side, length = data_info.encoder.item, data_info.usual_length
    sizes = sorted({max(1, round(length * tenths / 10)) for tenths in range(1, 6)})
    columns = [side.span(c).start for c in side.categories[1:]]
    return [SORT, *(Cap(column, size / length) for column in columns for size in sizes)]


def _best_worth(requests: list[Prepared], search: Search) -> Array:
    rng = np.random.default_rng(0)
    return np.concatenate([list_worth(best_lists(r, search, rng)[1], r.weights) for r in requests])
