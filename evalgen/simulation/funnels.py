"""Populations in which a click is only the first step, and the most clicked is not the best."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from evalgen.features.arrays import Array
from evalgen.simulation.populations import Feed, same
from evalgen.simulation.world import Behaviour, Shown

CHECKOUT = 0.45
"""The chance that an item in the cart is bought, unless an earlier one was."""
ONE_MORE = 0.2
"""The chance of each further unit in an order."""
BOUNCE_SECONDS = 5


@dataclass(frozen=True)
class Shop:
    """Cheap and flashy items are clicked but not bought, and a visit ends in one order at most.

    About one click in ten converts, some days later. Items of one category compete for the cart.
    """

    slots: int = 10
    delay_days: float = 2

    def behave(self, shown: Shown, pairs: Array) -> Behaviour:
        weight = np.exp(shown.liking + 0.5 * shown.flash - 0.8 * (shown.log_price - 3) - 0.3)
        weight = weight * shown.position**-0.5
        return Behaviour(weight / (1 + weight + 0.6 * _of_rivals(shown, weight)))

    def expected(self, shown: Shown, clicks: Array) -> dict[str, Array]:
        carts = clicks * self._cart(shown)
        orders = CHECKOUT * carts
        purchases = orders * np.cumprod(1 - orders, axis=-1) / (1 - orders)
        revenue = purchases * np.exp(shown.log_price).round(2) / (1 - ONE_MORE)
        return {"cart": carts, "purchase": purchases, "revenue": revenue}

    def draw(self, shown: Shown, clicked: Array, rng: np.random.Generator) -> dict[str, Array]:
        carted = clicked & (rng.random(clicked.shape) < self._cart(shown))
        wanted = carted & (rng.random(clicked.shape) < CHECKOUT)
        bought = wanted & (wanted.cumsum(axis=-1) == 1)
        units = bought * rng.geometric(1 - ONE_MORE, clicked.shape)
        revenue = units * np.exp(shown.log_price).round(2)
        return {"cart": carted, "purchase": bought, "revenue": revenue.round(2)}

    def _cart(self, shown: Shown) -> Array:
        worth = 0.5 * shown.substance + 0.3 * shown.liking - 1.3 * shown.flash
        alone = expit(worth + 0.3 * (shown.log_price - 3) - 0.1)
        chance: Array = alone / (1 + 0.5 * _of_rivals(shown, alone))
        return chance


@dataclass(frozen=True)
class Clickbait(Feed):
    """A feed in which flashy items draw clicks, and their readers leave at once."""

    delay_days: float = 0

    def behave(self, shown: Shown, pairs: Array) -> Behaviour:
        return super().behave(shown._replace(liking=shown.liking + 0.7 * shown.flash), pairs)

    def expected(self, shown: Shown, clicks: Array) -> dict[str, Array]:
        bounce, reading = self._reading(shown)
        return {"dwell": clicks * (bounce * BOUNCE_SECONDS + (1 - bounce) * reading)}

    def draw(self, shown: Shown, clicked: Array, rng: np.random.Generator) -> dict[str, Array]:
        bounce, reading = self._reading(shown)
        mean = np.where(rng.random(clicked.shape) < bounce, BOUNCE_SECONDS, reading)
        return {"dwell": (clicked * mean * rng.lognormal(-0.5, 1, clicked.shape)).round(2)}

    def _reading(self, shown: Shown) -> tuple[Array, Array]:
        """The chance of leaving at once, and the mean seconds of those who stay."""
        bounce = expit(2 * shown.flash - 0.3 * shown.liking - 0.8)
        return bounce, 70 * np.exp(0.35 * shown.substance - 0.45 * shown.flash)


def _of_rivals(shown: Shown, values: Array) -> Array:
    """For each slot, the sum over the other items of its category."""
    total: Array = (same(shown.category) @ values[..., None])[..., 0] - values
    return total
