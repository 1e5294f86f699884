"""The one loop that fits a network to logged clicks."""

import copy
import itertools
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from evalgen.models.network import Batch, Ensemble
from evalgen.progress import progress
from evalgen.settings.training import EvaluatorSettings
from evalgen.training.batches import Lists
from evalgen.training.optimiser import Optimiser

RATE = 1e-2
MOST_ROWS = 2560
AVERAGED = 20
CHECK_EVERY = 150
PATIENCE = 4


def fit(
    ensemble: Ensemble, train: Lists, tune: Lists, settings: EvaluatorSettings, seed: int
) -> None:
    """Train until the loss on `tune` stops falling, and keep the best weights.

    What is checked and kept is a running average of the weights, which is free of the noise of
    the last steps. That noise is what a search would otherwise mistake for list effects.
    """
    device = next(ensemble.parameters()).device
    rng = np.random.default_rng(seed)
    size = max(1, round(np.clip(train.rows / 300, 512, MOST_ROWS) * train.lists / train.rows))
    epoch = math.ceil(train.lists / size)
    steps = epoch * (settings.epochs or 30)
    interval = int(np.clip(epoch // 2, 20, max(CHECK_EVERY, epoch // 4)))
    ensemble.count(train.batches(4 * size, device))
    average, best = copy.deepcopy(ensemble).eval(), (math.inf, 0)
    kept = [p.detach().clone() for p in average.parameters()]
    examples = train.lists * ensemble.size
    optimiser = Optimiser(ensemble.train(), RATE, examples)
    batches = itertools.islice(_epochs(train, size, device, rng), steps)
    for step, batch in enumerate(progress(batches, f"Training {settings.name}", steps), 1):
        objective = _loss(ensemble, batch, settings) + ensemble.penalty() / examples
        optimiser.step(objective, pace=min(1, step / 20))
        if step % 4 == 0 or step == steps:
            _approach(average, ensemble, 1 / (1 + step / AVERAGED))
        if step % interval == 0 or step == steps:
            loss = held_out_loss(average, tune, settings) if tune.lists else -step
            if loss < best[0]:
                kept = [p.detach().clone() for p in average.parameters()]
                best = (loss, step if loss < best[0] - 2e-4 * abs(loss) else best[1])
            if step - best[1] >= PATIENCE * interval:
                break
    for parameter, value in zip(ensemble.eval().parameters(), kept, strict=True):
        parameter.detach().copy_(value)


@torch.no_grad()
def held_out_loss(ensemble: Ensemble, tune: Lists, settings: EvaluatorSettings) -> float:
    size = max(1, 4096 * tune.lists // tune.rows)
    device, rng = next(ensemble.parameters()).device, np.random.default_rng(0)
    batches = (tune.as_met(batch, rng) for batch in tune.batches(size, device))
    return sum(float(_loss(ensemble, b, settings) * len(b.folds)) for b in batches) / tune.lists


def _loss(ensemble: Ensemble, batch: Batch, settings: EvaluatorSettings) -> Tensor:
    losses = ensemble.losses(batch, settings.loss)
    return (losses * batch.shares(len(losses))).mean()


def _epochs(
    train: Lists, size: int, device: torch.device, rng: np.random.Generator
) -> Iterator[Batch]:
    while True:
        yield from (train.as_met(batch, rng) for batch in train.batches(size, device, rng))


@torch.no_grad()
def _approach(average: Ensemble, ensemble: Ensemble, share: float) -> None:
    for mean, parameter in zip(average.parameters(), ensemble.parameters(), strict=True):
        mean.lerp_(parameter, share)
