"""Kinds of user, which differ in how the list around an item changes its clicks."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from evalgen.features.arrays import Array
from evalgen.simulation.world import Behaviour, Shown


@dataclass(frozen=True)
class Feed:
    """Users scroll while items please them, tire of a category, and skip a slot after a click.

    Each item also helps or hurts the next, by their categories.
    """

    slots: int = 10

    def behave(self, shown: Shown, pairs: Array) -> Behaviour:
        liking = shown.liking - 0.35 * _same_before(shown.category)
        liking[..., 1:] += pairs[shown.category[..., :-1], shown.category[..., 1:]]
        liking[..., 1:] -= 0.3 * _same_as_previous(shown.layout)
        go_on = 1 - (1 - expit(liking)) * 1.2 / self.slots
        return Behaviour(expit(liking) * shown.position**-0.1, go_on, after_click=0.6)


@dataclass(frozen=True)
class Shelf:
    """All items are in view and compete, most within a category. Dear ones flatter cheap ones."""

    slots: int = 6

    def behave(self, shown: Shown, pairs: Array) -> Behaviour:
        dearness = shown.log_price - shown.log_price.mean(axis=-1, keepdims=True)
        weight = np.exp(shown.liking - 0.9 * dearness) * shown.position**-0.3
        rivalry = 0.3 + 1.7 * same(shown.category) * (1 - np.eye(weight.shape[-1]))
        return Behaviour(weight / (1 + 0.7 * weight + (rivalry @ weight[..., None])[..., 0]))


@dataclass(frozen=True)
class PositionOnly:
    """Items do not affect each other, so the best list is a plain sort."""

    slots: int = 10

    def behave(self, shown: Shown, pairs: Array) -> Behaviour:
        return Behaviour(expit(shown.liking) * shown.position**-0.55)


@dataclass(frozen=True)
class Threshold:
    """A list with over three items of one category looks monotonous, and all of it suffers."""

    slots: int = 10

    def behave(self, shown: Shown, pairs: Array) -> Behaviour:
        monotonous = same(shown.category).sum(axis=-1).max(axis=-1, keepdims=True) > 3
        interest = np.where(monotonous, 0.6, 1)
        attention = shown.position**-0.45 * interest
        return Behaviour(expit(shown.liking) * attention)


@dataclass(frozen=True)
class Grid:
    """Two columns. Users judge the page by its first row and an item against its row mate.

    They like a row of one layout, and dislike a jump in price from one row to the next.
    """

    slots: int = 8

    def behave(self, shown: Shown, pairs: Array) -> Behaviour:
        slot = np.arange(shown.liking.shape[-1])
        mate, above = np.minimum(slot ^ 1, slot[-1]), np.where(slot < 2, slot, slot - 2)
        liking = shown.liking + 0.35 * (shown.liking - shown.liking[..., mate])
        liking += 0.45 * (shown.layout == shown.layout[..., mate])
        liking -= 0.5 * np.abs(shown.log_price - shown.log_price[..., above])
        welcome = expit(2.5 + 1.2 * shown.liking[..., :2].mean(axis=-1, keepdims=True))
        go_on = np.where(slot == 1, welcome, np.where(slot % 2, 0.85, 1))
        return Behaviour(expit(liking) * np.where(slot % 2, 0.8, 1), go_on)


def same(values: Array) -> Array:
    equal: Array = values[..., :, None] == values[..., None, :]
    return equal


def _same_before(values: Array) -> Array:
    counts: Array = np.tril(same(values), -1).sum(axis=-1)
    return counts


def _same_as_previous(values: Array) -> Array:
    equal: Array = values[..., 1:] == values[..., :-1]
    return equal
