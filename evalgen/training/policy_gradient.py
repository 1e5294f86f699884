"""Training the default generator on the evaluator's opinion of its lists."""

import numpy as np
import torch
from torch import Tensor

from evalgen.models.curves import Curves, curves_of
from evalgen.models.evaluator import Evaluator
from evalgen.models.generator import Generator, prepared
from evalgen.models.layers import real_items
from evalgen.models.network import Learning
from evalgen.progress import progress
from evalgen.ranking.decoding import EMPTY, decode, sampling
from evalgen.training.batches import Lists
from evalgen.training.optimiser import Optimiser

RATE = 1e-2
SAMPLES = 8
SLOTS = 320
"""To fill in a batch of requests."""
ENTROPY = 0.02


def reinforce(
    generator: Generator, evaluator: Evaluator, train: Lists, steps: int, rng: np.random.Generator
) -> Curves:
    """Sample several lists for each request, and favour those that beat their siblings."""
    policy = generator.policy
    optimiser = Optimiser(policy, Learning(RATE))
    request_batches = train.request_batches(SLOTS, rng)
    measures = []
    for step in progress(range(steps), "Training the generator"):
        requests = next(request_batches)
        observation = generator.observe(evaluator, requests.encoded, requests.lengths)
        plan = policy.plan(observation)
        ready = prepared(evaluator, observation, generator, plan)
        free = ready.free[:, None].repeat(SAMPLES, axis=1)
        lists = decode(ready.steps, sampling("logits", 1, rng), free, ready.lengths)
        worth = ready.worth(lists)
        ahead = (worth - worth.mean(axis=1, keepdims=True)) / np.abs(worth).mean()
        order, advantage = (torch.as_tensor(a, device=plan.state.device) for a in (lists, ahead))
        free_then = still_free(order, real_items(observation.features))
        log_chances = policy.replay(plan, order).masked_fill(~free_then, -1e4).log_softmax(-1)
        filled = order != EMPTY
        log_chance = log_chances.gather(-1, order.clamp(min=0)[..., None])[..., 0] * filled
        entropy = -(log_chances.exp() * log_chances).sum(-1) * filled
        gain = advantage / (advantage.std() + 1e-6) * log_chance.sum(-1) + ENTROPY * entropy.sum(-1)
        optimiser.step(-gain.mean(), pace=min(1, (step + 1) / 10, 2 * (1 - step / steps)))
        by_slot = float(entropy.detach()[filled].mean())
        measures.append({"reward": float(worth.mean()), "entropy": by_slot})
    return curves_of(measures)


def still_free(order: Tensor, real: Tensor) -> Tensor:
    """[batch, lists, slots, candidates]: the real candidates not taken before each slot."""
    taken = order[..., None] == torch.arange(real.shape[1], device=order.device)
    return real[:, None, None] & (taken.cumsum(2) == taken)
