"""How good a ranker really is, and how good one could be."""

import numpy as np

from evalgen.features.arrays import Array
from evalgen.ranking.deployment import Deployment
from evalgen.ranking.ranker import Ranker
from evalgen.simulation.policies import logging_policy
from evalgen.simulation.world import Requests, World


def fresh_requests(world: World, count: int = 500) -> Requests:
    """Requests that no log of this world holds."""
    return world.requests(count, np.random.default_rng([world.seed, 3]))


def served_orders(world: World, requests: Requests, ranker: Ranker) -> Array:
    """The ranker's lists, as indices into each request's candidates."""
    deployment = Deployment.of(ranker)
    return np.array([deployment.ranking(body).order for body in world.bodies(requests)])


def true_gain(world: World, ranker: Ranker) -> float:
    """The ranker's relative gain in true expected clicks over the logging policy."""
    return true_gains(world, ranker)["click"]


def true_gains(world: World, ranker: Ranker, count: int = 500) -> dict[str, float]:
    """The same for each outcome, on `count` requests."""
    requests = fresh_requests(world, count)
    ranked = world.expected_outcomes(requests, served_orders(world, requests, ranker))
    logged = world.expected_outcomes(requests, logging_policy(world, requests))
    return {name: float(ranked[name].sum() / logged[name].sum() - 1) for name in ranked}


def climb_on_truth(world: World, requests: Requests, start: Array) -> Array:
    """From `start`, take the best swap, replacement or move of one item until none helps."""
    slots, candidates = start.shape[1], requests.items.shape[1]
    moves = _moves(slots, candidates)
    unused = [np.setdiff1d(np.arange(candidates), order) for order in start]
    lineups = np.concatenate([start, np.array(unused)], axis=1)
    climbing = np.arange(len(start))
    while len(climbing):
        options = lineups[climbing][:, moves]
        best = world.expected_clicks(requests.only(climbing), options[..., :slots]).argmax(axis=1)
        lineups[climbing] = options[np.arange(len(climbing)), best]
        climbing = climbing[best > 0]
    return lineups[:, :slots]


def _moves(slots: int, candidates: int) -> Array:
    """Permutations of a line-up of all candidates. The first changes nothing."""
    same = list(range(candidates))
    moves = [same]
    for slot in range(slots):
        for other in set(same) - {slot}:
            swapped, moved = same.copy(), same.copy()
            swapped[slot], swapped[other] = other, slot
            moved.insert(slot, moved.pop(other))
            moves += [moved, swapped] if other > slot else [moved]
    return np.array(moves)
