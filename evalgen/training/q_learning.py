"""Q-learning for the paper's generators: a score is the worth still to come, undiscounted."""

import copy
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from evalgen.features.arrays import Array
from evalgen.models.curves import Curves, curves_of
from evalgen.models.evaluator import Evaluator
from evalgen.models.generator import Generator, prepared
from evalgen.models.layers import real_items
from evalgen.models.network import Learning, Observation, Policy
from evalgen.progress import progress
from evalgen.ranking.decoding import EMPTY, decode, epsilon_greedy
from evalgen.ranking.worth import list_worth
from evalgen.schema.outcomes import Weights
from evalgen.training.batches import Lists, RequestBatch
from evalgen.training.optimiser import Optimiser
from evalgen.training.policy_gradient import still_free

RATE = 6e-3
EPSILON = 0.2
SLOTS = 640
"""To fill in a batch."""
MEMORY = 200
"""Batches in the replay memory."""
TARGET_COPIES, LONGEST_TARGET_AGE = 60, 100
"""A copy carries rewards back by one slot, so a short run cannot wait 100 batches for each."""


class Episodes(NamedTuple):
    """A batch of requests, with one list for each and its rewards."""

    observation: Observation
    order: Tensor  # [batch, 1, slots]
    rewards: Tensor


def learn_values(policy: Policy, episodes: Iterator[Episodes], steps: int) -> Curves:
    """Move each choice's score towards its reward plus a delayed copy's best next score."""
    optimiser, target = Optimiser(policy, Learning(RATE)), copy.deepcopy(policy)
    age = np.clip(steps // TARGET_COPIES, 1, LONGEST_TARGET_AGE)
    measures = []
    for step in progress(range(steps), "Training the generator"):
        if step % age == 0:
            target.load_state_dict(policy.state_dict())
        observation, order, rewards = batch = next(episodes)
        scores = policy.replay(policy.plan(observation), order)
        chosen = scores.gather(-1, order.clamp(min=0)[..., None])[..., 0]
        loss = (rewards + best_next(target, batch) - chosen)[order != EMPTY].square().mean()
        optimiser.step(loss, pace=min(1, (step + 1) / 10, 2 * (1 - step / steps)))
        measures.append({"loss": loss.item(), "reward": rewards.sum(-1).mean().item()})
    return curves_of(measures)


@torch.no_grad()
def best_next(target: Policy, episodes: Episodes) -> Tensor:
    """For each slot, the best score of a free candidate in the next; zero after the last."""
    observation, order, _ = episodes
    scores = target.replay(target.plan(observation), order)
    best = scores.masked_fill(
        ~still_free(order, real_items(observation.features)), -torch.inf
    ).amax(-1)
    return torch.nn.functional.pad(best.masked_fill(order == EMPTY, 0)[..., 1:], (0, 1))


def simulated(
    generator: Generator, evaluator: Evaluator, train: Lists, rng: np.random.Generator
) -> Iterator[Episodes]:
    """The policy's own lists, rewarded by the evaluator and drawn from a replay memory."""
    memory: deque[Episodes] = deque(maxlen=MEMORY)
    for requests in train.request_batches(SLOTS, rng):
        observation = generator.observe(evaluator, requests.encoded, requests.lengths)
        with torch.no_grad():
            ready = prepared(evaluator, observation, generator, generator.policy.plan(observation))
        explore = epsilon_greedy(EPSILON, rng)
        order = decode(ready.steps, explore, ready.free[:, None], ready.lengths)
        memory.append(_episodes(observation, order, ready.evaluate(order), generator.card.weights))
        yield memory[rng.integers(len(memory))]


def logged(
    generator: Generator, evaluator: Evaluator, train: Lists, rng: np.random.Generator
) -> Iterator[Episodes]:
    """The logged lists with their real outcomes. The log itself is the replay memory."""
    for requests in train.request_batches(SLOTS, rng):
        observation = generator.observe(evaluator, requests.encoded, requests.lengths)
        order, labels = logged_order(requests)[:, None], requests.labels[:, None]
        yield _episodes(observation, order, labels, generator.card.weights)


def logged_order(requests: RequestBatch) -> Array:
    slots = np.arange(requests.labels.shape[1])
    return np.where(slots < requests.lengths[:, None], slots, EMPTY)


def _episodes(observation: Observation, order: Array, by_slot: Array, weights: Weights) -> Episodes:
    """The evaluator's view of the candidates is large and unread here, so it is not kept."""
    rewards = list_worth(by_slot[..., None, :], weights)  # each slot as a list of its own
    unread = torch.empty(0)
    return Episodes(
        observation._replace(rows=unread, relevance=unread, relations=unread),
        *(torch.as_tensor(array, device=observation.wanted.device) for array in (order, rewards)),
    )
