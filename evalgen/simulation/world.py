"""A catalogue, its users, and the requests they make. A population says how they click."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import expit

from evalgen.inference.encoder import Array
from evalgen.inference.schema import Features

CATEGORIES, LAYOUTS, SEGMENTS, TASTES = 12, 6, 6, 4


class Requests(NamedTuple):
    users: Array  # [batch]
    items: Array  # [batch, candidates], best upstream score first
    scores: Array  # the upstream model's noisy click probability


class Shown(NamedTuple):
    """Lists as a user meets them: every field is [..., slots]."""

    liking: Array  # log-odds of a click before position and company
    category: Array
    layout: Array
    log_price: Array


class Behaviour(NamedTuple):
    """A user goes down the list: every field is [..., slots] or broadcasts to it."""

    click: Array  # the chance of a click, having come this far
    go_on: Array | float = 1.0  # the chance of going on to the next slot
    after_click: float = 1.0  # what a click does to the chance of one in the next slot


class Population(Protocol):
    @property
    def slots(self) -> int: ...

    def behave(self, shown: Shown, pairs: Array) -> Behaviour:
        """`pairs` [category, category] is how much one category helps another, in log-odds."""


@dataclass
class World:
    population: Population
    seed: int = 0
    items: int = 2000
    users: int = 5000

    features = Features(
        context={"segment": "category"},
        item={"category": "category", "layout": "category", "price": "number", "score": "number"},
    )

    def __post_init__(self) -> None:
        rng = np.random.default_rng([self.seed, 1])
        self.category = rng.choice(CATEGORIES, self.items, p=_zipf(CATEGORIES, 0.6))
        self.layout = rng.integers(LAYOUTS, size=self.items)
        self.log_price = rng.normal(3, 0.3, CATEGORIES)[self.category]
        self.log_price += rng.normal(0, 0.5, self.items)
        self.quality = rng.normal(0, 0.5, self.items) + rng.normal(0, 0.15, LAYOUTS)[self.layout]
        self.flavour = rng.normal(0, 0.35, (self.items, TASTES))
        self.misjudged = rng.normal(0, 0.35, self.items)
        self.supply = rng.permutation(_zipf(self.items, 0.5))
        """How often each item is retrieved. Zero takes an item off the market."""
        self.segment = rng.integers(SEGMENTS, size=self.users)
        self.keenness = rng.normal(0, 0.3, self.users)
        self.taste = rng.normal(0, 0.35, (self.users, TASTES))
        self.interest = rng.normal(0, 0.45, (SEGMENTS, CATEGORIES))[self.segment]
        self.interest += rng.normal(0, 0.25, self.interest.shape)
        self.activity = rng.permutation(_zipf(self.users, 0.3))
        self.pairs = rng.normal(0, 0.4, (CATEGORIES, CATEGORIES))
        np.fill_diagonal(self.pairs, 0)

    def requests(
        self, count: int, rng: np.random.Generator, candidates: int | None = None
    ) -> Requests:
        """Requests with twice as many candidates as slots, unless told otherwise."""
        users = rng.choice(self.users, count, p=self.activity)
        items = self._retrieve(count, candidates or 2 * self.population.slots, rng)
        guess = self._liking(users, items) + self.misjudged[items] + rng.normal(0, 0.6, items.shape)
        order = np.argsort(-guess, axis=1)
        items, guess = (np.take_along_axis(part, order, axis=1) for part in (items, guess))
        return Requests(users, items, expit(guess).round(4))

    def click_probabilities(self, requests: Requests, order: Array) -> Array:
        """The exact chance of a click in each slot of `order` [batch, ..., slots]."""
        click, go_on, after_click = self._behaviour(requests, order)
        chances = np.zeros(click.shape)
        here, just_clicked = np.ones(click.shape[:-1]), np.zeros(click.shape[:-1])
        for slot in range(click.shape[-1]):
            chances[..., slot] = click[..., slot] * (here - (1 - after_click) * just_clicked)
            here, just_clicked = here * go_on[..., slot], chances[..., slot] * go_on[..., slot]
        return chances

    def expected_clicks(self, requests: Requests, order: Array) -> Array:
        totals: Array = self.click_probabilities(requests, order).sum(axis=-1)
        return totals

    def browse(
        self, requests: Requests, order: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """One visit to each list [batch, slots]: what was clicked, and what was scrolled to."""
        click, go_on, after_click = self._behaviour(requests, order)
        clicked, seen = np.zeros(order.shape, bool), np.ones(order.shape, bool)
        seen[:, 1:] = np.logical_and.accumulate(rng.random(order.shape) < go_on, axis=1)[:, :-1]
        for slot in range(order.shape[1]):
            chance = click[:, slot] * np.where(clicked[:, slot - 1], after_click, 1)
            clicked[:, slot] = seen[:, slot] & (rng.random(len(order)) < chance)
        return clicked, seen

    def bodies(self, requests: Requests) -> list[dict[str, Any]]:
        """The requests as a caller would send them to `/rank`."""
        return [
            {
                "user_id": f"u{user}",
                "context": {"segment": f"s{self.segment[user]}"},
                "k": self.population.slots,
                "candidates": list(map(self._candidate, items, scores)),
            }
            for user, items, scores in zip(*(part.tolist() for part in requests), strict=True)
        ]

    def prices(self, items: Array | int) -> Array:
        prices: Array = np.exp(self.log_price[items]).round(2)
        return prices

    def _candidate(self, item: int, score: float) -> dict[str, Any]:
        return {
            "item_id": f"i{item}",
            "category": f"c{self.category[item]}",
            "layout": f"l{self.layout[item]}",
            "price": float(self.prices(item)),
            "score": score,
        }

    def _retrieve(self, count: int, candidates: int, rng: np.random.Generator) -> Array:
        """Distinct items for each request: draw with repeats, and redraw the repeats."""
        supply = self.supply / self.supply.sum()
        items = rng.choice(self.items, (count, candidates), p=supply)
        while True:
            items.sort(axis=1)
            repeats = np.diff(items, axis=1, prepend=-1) == 0
            if not repeats.any():
                return items
            items[repeats] = rng.choice(self.items, repeats.sum(), p=supply)

    def _liking(self, users: Array, items: Array) -> Array:
        personal = np.einsum("bd,bcd->bc", self.taste[users], self.flavour[items])
        interest = self.interest[users[:, None], self.category[items]]
        liking: Array = self.keenness[users, None] + self.quality[items] + interest + personal - 1.5
        return liking

    def _behaviour(self, requests: Requests, order: Array) -> tuple[Array, Array, float]:
        request = np.arange(len(order)).reshape(-1, *[1] * (order.ndim - 1))
        items = requests.items[request, order]
        liking = self._liking(requests.users, requests.items)[request, order]
        shown = Shown(liking, self.category[items], self.layout[items], self.log_price[items])
        click, go_on, after_click = self.population.behave(shown, self.pairs)
        return click, np.broadcast_to(go_on, click.shape), after_click


def _zipf(size: int, exponent: float) -> Array:
    weights: Array = np.arange(1, size + 1) ** -exponent
    return weights / float(weights.sum())
