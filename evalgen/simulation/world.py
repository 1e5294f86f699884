"""A catalogue, its users, and the requests they make. A population says how they click."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import polars as pl
from scipy.special import expit

from evalgen.features.arrays import Array
from evalgen.schema.columns import Features
from evalgen.simulation.upstreams import UPSTREAMS, Upstream

CATEGORIES, LAYOUTS, SEGMENTS, TASTES = 12, 6, 6, 4
BARGAIN = 0.99
"""A discount above this, which 1% of candidates have, nearly doubles an item's clicks."""


class Requests(NamedTuple):
    users: Array  # [batch]
    items: Array  # [batch, candidates], best upstream score first
    scores: Array  # the upstream model's noisy click probability
    fit: Array  # the part of the liking that only the upstream model knows
    discounts: Array  # new in each request, from 0 to 1
    positions: Array  # [batch, slots], the slots to fill

    @property
    def incoming_order(self) -> Array:
        """Of all the candidates, as indices [batch, candidates]."""
        return np.tile(np.arange(self.items.shape[1]), (len(self.items), 1))

    def only(self, chosen: Array | list[int]) -> Requests:
        return Requests(*(part[chosen] for part in self))


class Shown(NamedTuple):
    """Lists as a user meets them: every field is [..., slots]."""

    liking: Array  # log-odds of a click before position and neighbours
    category: Array
    layout: Array
    log_price: Array
    position: Array
    flash: Array  # how loudly the item calls for a click; no log says
    substance: Array  # how well it rewards one; no log says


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


@runtime_checkable
class Funnel(Protocol):
    """A population whose clicks lead to other outcomes. Each array is [..., slots]."""

    @property
    def delay_days(self) -> float:
        """How long those take to reach the logs, on average."""

    def expected(self, shown: Shown, clicks: Array) -> dict[str, Array]: ...

    def draw(self, shown: Shown, clicked: Array, rng: np.random.Generator) -> dict[str, Array]: ...


@dataclass
class World:
    population: Population
    seed: int = 0
    items: int = 2000
    users: int = 5000
    upstream: Upstream = UPSTREAMS["noisy"]
    pages: Sequence[Sequence[int]] = ()
    """The positions of each kind of page, if not all lists fill those from 1."""
    discounts: bool = False

    features = Features(
        context={"segment": "category"},
        item={"category": "category", "layout": "category", "price": "number", "score": "number"},
    )
    """Behind the noisy upstream ranker. Each world has those that its own logs hold."""

    def __post_init__(self) -> None:
        numbers = [self.upstream.logs, "discount" if self.discounts else None]
        item = {name: kind for name, kind in self.features.item.items() if name != "score"}
        item |= {name: "number" for name in numbers if name}
        self.features = Features(context=self.features.context, item=item)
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
        self.rating = self.quality + self.upstream.bias * self.misjudged
        self.flash = rng.normal(0, 0.8, self.items) + rng.normal(0, 0.6, LAYOUTS)[self.layout]
        self.substance = rng.normal(0, 0.8, self.items)
        self.substance += rng.normal(0, 0.6, CATEGORIES)[self.category]

    def requests(
        self, count: int, rng: np.random.Generator, candidates: int | None = None
    ) -> Requests:
        """Requests with as many candidates as the upstream ranker sends, unless told otherwise."""
        slots, upstream = self.population.slots, self.upstream
        candidates = candidates or upstream.candidates_per_slot * slots
        pages = np.array(self.pages or [range(1, slots + 1)])
        users = rng.choice(self.users, count, p=self.activity)
        items = self._retrieve(count, candidates + slots * bool(self.pages), rng)
        error = upstream.bias * self.misjudged - (not upstream.sees_quality) * self.quality
        guess = self._liking(users, items) + error[items]
        guess += rng.normal(0, upstream.noise, items.shape)
        fit = rng.normal(0, upstream.intent, items.shape) if upstream.intent else 0 * guess
        guess += fit
        positions = pages[rng.integers(len(pages), size=count)]
        # A later page gets what the first has left.
        places = np.arange(candidates) + slots * (positions[:, :1] > slots)
        order = np.take_along_axis(np.argsort(-guess, axis=1), places, axis=1)
        items, guess, fit = (np.take_along_axis(a, order, axis=1) for a in (items, guess, fit))
        discounts = rng.random(items.shape).round(4) if self.discounts else np.zeros(items.shape)
        return Requests(
            users, items, expit(guess).round(4), fit - upstream.intent, discounts, positions
        )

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

    def expected_outcomes(self, requests: Requests, order: Array) -> dict[str, Array]:
        """Each list's exact total of the clicks and of all that follows them."""
        by_slot = {"click": self.click_probabilities(requests, order)}
        if isinstance(self.population, Funnel):
            by_slot |= self.population.expected(self._shown(requests, order), by_slot["click"])
        return {name: values.sum(axis=-1) for name, values in by_slot.items()}

    def convert(
        self, requests: Requests, order: Array, clicked: Array, rng: np.random.Generator
    ) -> tuple[dict[str, Array], Array]:
        """The other outcomes [batch, slots] of one visit to each list, and their delay in days."""
        if not isinstance(self.population, Funnel):
            return {}, np.zeros(len(order))
        outcomes = self.population.draw(self._shown(requests, order), clicked, rng)
        return outcomes, rng.exponential(self.population.delay_days, len(order))

    def browse(
        self, requests: Requests, order: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """One visit to each list [batch, slots]: what was clicked, and what was scrolled to."""
        click, go_on, after_click = self._behaviour(requests, order)
        clicked, seen = np.zeros(order.shape, bool), np.ones(order.shape, bool)
        seen[:, 1:] = np.logical_and.accumulate(rng.random(order.shape) < go_on, axis=1)[:, :-1]
        for slot in range(order.shape[1]):
            carried = np.where(clicked[:, slot - 1], after_click, 1)
            chance = click[:, slot] * carried
            clicked[:, slot] = seen[:, slot] & (rng.random(len(order)) < chance)
        return clicked, seen

    def bodies(self, requests: Requests) -> list[dict[str, Any]]:
        """The requests as a caller would send them to `/rank`."""
        everything = requests.incoming_order
        records = self.described(requests, everything).iter_rows(named=True)
        return [
            {
                "user_id": f"u{user}",
                "context": {"segment": f"s{self.segment[user]}"},
                "candidates": list(islice(records, everything.shape[1])),
            }
            | ({"positions": positions.tolist()} if self.pages else {"k": len(positions)})
            for user, positions in zip(requests.users, requests.positions, strict=True)
        ]

    def described(self, requests: Requests, order: Array) -> pl.DataFrame:
        """The id and the logged features of each item in `order` [batch, slots]."""
        items, scores, discounts = (
            np.take_along_axis(part, order, axis=1).ravel()
            for part in (requests.items, requests.scores, requests.discounts)
        )
        known = {
            "item_id": named("i", items),
            "category": named("c", self.category[items]),
            "layout": named("l", self.layout[items]),
            "price": np.exp(self.log_price[items]).round(2),
            "score": scores,
            "rating": self.rating[items].round(2),
            "discount": discounts,
        }
        return pl.DataFrame(known).select("item_id", *self.features.item)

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
        click, go_on, after_click = self.population.behave(self._shown(requests, order), self.pairs)
        return click, np.broadcast_to(go_on, click.shape), after_click

    def _shown(self, requests: Requests, order: Array) -> Shown:
        request = np.arange(len(order)).reshape(-1, *[1] * (order.ndim - 1))
        items = requests.items[request, order]
        liking = self._liking(requests.users, requests.items) + requests.fit
        liking += 0.9 * (requests.discounts > BARGAIN)
        traits = self.category[items], self.layout[items], self.log_price[items]
        positions = requests.positions[request, np.arange(order.shape[-1])]
        hidden = self.flash[items], self.substance[items]
        return Shown(liking[request, order], *traits, positions, *hidden)


def named(prefix: str, numbers: Array) -> pl.Series:
    return prefix + pl.Series(numbers).cast(pl.String)


def _zipf(size: int, exponent: float) -> Array:
    weights: Array = np.arange(1, size + 1) ** -exponent
    return weights / float(weights.sum())
