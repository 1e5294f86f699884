"""Q-learning for the paper's generators: a score is the clicks still to come, undiscounted."""

import copy
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from evalgen.inference.decoding import EMPTY, decode, epsilon_greedy
from evalgen.models.evaluator import Evaluator
from evalgen.models.generator import prepared, survey_of
from evalgen.models.layers import real_items
from evalgen.models.network import Learning, Policy, Survey
from evalgen.progress import progress
from evalgen.training.batches import Lists, Offer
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

    survey: Survey
    order: Tensor  # [batch, 1, slots]
    rewards: Tensor


def learn_values(policy: Policy, episodes: Iterator[Episodes], steps: int) -> None:
    """Move each choice's score towards its reward plus a delayed copy's best next score."""
    optimiser, target = Optimiser(policy, Learning(RATE)), copy.deepcopy(policy)
    age = np.clip(steps // TARGET_COPIES, 1, LONGEST_TARGET_AGE)
    for step in progress(range(steps), "Training the generator"):
        if step % age == 0:
            target.load_state_dict(policy.state_dict())
        survey, order, rewards = batch = next(episodes)
        scores = policy.replay(policy.plan(survey), order)
        chosen = scores.gather(-1, order.clamp(min=0)[..., None])[..., 0]
        errors = (rewards + best_next(target, batch) - chosen)[order != EMPTY]
        optimiser.step(errors.square().mean(), pace=min(1, (step + 1) / 10, 2 * (1 - step / steps)))


@torch.no_grad()
def best_next(target: Policy, episodes: Episodes) -> Tensor:
    """For each slot, the best score of a free candidate in the next; zero after the last."""
    survey, order, _ = episodes
    scores = target.replay(target.plan(survey), order)
    best = scores.masked_fill(~still_free(order, real_items(survey.features)), -torch.inf).amax(-1)
    return torch.nn.functional.pad(best.masked_fill(order == EMPTY, 0)[..., 1:], (0, 1))


def simulated(
    policy: Policy, evaluator: Evaluator, train: Lists, rng: np.random.Generator
) -> Iterator[Episodes]:
    """The policy's own lists, rewarded by the evaluator and drawn from a replay memory."""
    memory: deque[Episodes] = deque(maxlen=MEMORY)
    for offer in train.offers(SLOTS, rng):
        survey = survey_of(evaluator, offer.encoded, offer.lengths)
        with torch.no_grad():
            ready = prepared(evaluator, survey, policy, policy.plan(survey))
        explore = epsilon_greedy(EPSILON, rng)
        order = decode(ready.steps, explore, ready.free[:, None], ready.lengths)
        memory.append(_episodes(survey, order, ready.evaluate(order)))
        yield memory[rng.integers(len(memory))]


def logged(evaluator: Evaluator, train: Lists, rng: np.random.Generator) -> Iterator[Episodes]:
    """The logged lists with their real clicks. The log itself is the replay memory."""
    for offer in train.offers(SLOTS, rng):
        survey = survey_of(evaluator, offer.encoded, offer.lengths)
        yield _episodes(survey, logged_order(offer)[:, None], offer.clicks[:, None])


def logged_order(offer: Offer) -> np.ndarray:
    slots = np.arange(offer.clicks.shape[1])
    return np.where(slots < offer.lengths[:, None], slots, EMPTY)


def _episodes(survey: Survey, order: np.ndarray, rewards: np.ndarray) -> Episodes:
    """The evaluator's view of the candidates is large and unread here, so it is not kept."""
    unread = torch.empty(0)
    return Episodes(
        survey._replace(rows=unread, appeal=unread, relations=unread),
        *(torch.as_tensor(array, device=survey.wanted.device) for array in (order, rewards)),
    )
