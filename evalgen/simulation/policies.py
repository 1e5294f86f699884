"""The rankers that a team tried before it had a model of lists: some good ideas, some bad."""

from collections.abc import Callable

import numpy as np
from scipy.special import logit

from evalgen.features.arrays import Array
from evalgen.simulation.world import Requests, World

ArmPolicy = Callable[[World, Requests, float, np.random.Generator], Array]
"""Orders [batch, slots] for some requests, with the idea applied at a strength up to 1."""


def logging_policy(world: World, requests: Requests) -> Array:
    """The top of the upstream order."""
    return requests.incoming_order[:, : world.population.slots]


def spread(world: World, requests: Requests, strength: float, rng: np.random.Generator) -> Array:
    return _adjusted(world, requests, world.category, -1.2 * strength)


def cluster(world: World, requests: Requests, strength: float, rng: np.random.Generator) -> Array:
    return _adjusted(world, requests, world.category, 1.5 * strength)


def one_look(world: World, requests: Requests, strength: float, rng: np.random.Generator) -> Array:
    return _adjusted(world, requests, world.layout, 1.5 * strength)


def shuffle(world: World, requests: Requests, strength: float, rng: np.random.Generator) -> Array:
    return _boosted(world, requests, rng.normal(0, 3 * strength, requests.items.shape))


def upsell(world: World, requests: Requests, strength: float, rng: np.random.Generator) -> Array:
    return _boosted(world, requests, 4 * strength * world.log_price[requests.items])


def curate(world: World, requests: Requests, strength: float, rng: np.random.Generator) -> Array:
    """Editors know which items are good and which the upstream model overrates, and mix topics."""
    boost = strength * (world.quality - world.misjudged)[requests.items]
    return _adjusted(world, requests, world.category, -0.8 * strength, boost)


POLICIES: list[ArmPolicy] = [spread, cluster, curate, shuffle, one_look, curate, upsell]


def _boosted(world: World, requests: Requests, boost: Array) -> Array:
    return _adjusted(world, requests, world.category, 0, boost)


def _adjusted(
    world: World, requests: Requests, groups: Array, bonus: float, boost: Array | float = 0
) -> Array:
    worth = logit(requests.scores.clip(1e-4, 1 - 1e-4)) + boost
    return by_repeats(world, worth, groups[requests.items], bonus)


def by_repeats(world: World, worth: Array, groups: Array, bonus: float) -> Array:
    """Take the best item again and again, adding `bonus` to the others of its group."""
    worth, request, order = worth.copy(), np.arange(len(worth)), []
    for _ in range(world.population.slots):
        order.append(taken := worth.argmax(axis=1))
        alike = groups == groups[request, taken, None]
        worth += bonus * alike
        worth[request, taken] = -np.inf
    return np.stack(order, axis=1)
