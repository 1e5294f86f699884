"""The one loop that fits a network to logged clicks, alone or as one of several workers."""

import math
from collections.abc import Iterator
from itertools import chain, count, islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from evalgen.models.curves import Curves, thinned
from evalgen.models.hardware import device_of, one_thread
from evalgen.models.network import Batch, Ensemble
from evalgen.progress import progress
from evalgen.settings.training import EvaluatorSettings
from evalgen.training.batches import Lists
from evalgen.training.fitting import Fitting
from evalgen.training.optimiser import Optimiser

USUAL_ROWS, MOST_ROWS = 2560, 10_240
"""In one worker's batch."""
AVERAGED = 20
CHECK_EVERY = 150
PATIENCE = 4
REFINING_STEPS = 600
REFINING_TOLERANCE = 0.01
"""Refining is undone if it raises the loss on the tuning lists by more than this share."""


@one_thread()
def fit(
    ensemble: Ensemble,
    train: Lists,
    tune: Lists,
    settings: EvaluatorSettings,
    seed: int,
    checkpoint: Path | None = None,
) -> Curves:
    """Train until the loss on `tune` stops falling, and keep the best weights.

    What is checked and kept is a running average of the weights, which is free of the noise of
    the last steps. That noise is what a search would otherwise mistake for list effects.

    The `checkpoint` is written at each check, and resumed from if it exists.
    """
    epoch = math.ceil(train.lists / (_batch_size(train) * train.workers.size))
    last = epoch * settings.epochs
    interval = int(np.clip(epoch // 2, 20, max(CHECK_EVERY, epoch // 4)))
    fitting = start_fitting(ensemble, train)
    if checkpoint and checkpoint.exists():
        fitting.load(checkpoint)
    steps = descend(fitting, train, settings, seed, last)
    losses = []
    for step, loss in progress(steps, f"Training {settings.name}", last - fitting.optimiser.steps):
        losses.append(loss)
        if step % interval == 0 or step == last:
            measures = _measures(fitting.current_average(), losses, train, tune, settings)
            losses.clear()
            fitting.record(step, measures)
            fitting.keep_if_best(measures.get("tune_loss", -step))
            if step - fitting.last_gain >= PATIENCE * interval:
                break
            if checkpoint and train.workers.rank == 0:
                fitting.save(checkpoint)
    fitting.finish()
    if tune and ensemble.freeze_for_refining(_every_batch(ensemble, train), train.workers.add_up):
        losses = _refine(ensemble, train, settings, seed, min(2 * epoch, REFINING_STEPS))
        measures = _measures(ensemble, losses, train, tune, settings)
        fitting.record(fitting.optimiser.steps + len(losses), measures)
        if measures["tune_loss"] > (1 + REFINING_TOLERANCE) * fitting.best_loss:
            fitting.finish()  # It leant on ids that had begun to overfit.
    return thinned(fitting.curves)


def _measures(
    ensemble: Ensemble, losses: list[Tensor], train: Lists, tune: Lists, settings: EvaluatorSettings
) -> dict[str, float]:
    """The mean of the latest steps' `losses` over all workers, and the loss on `tune`."""
    own = float(torch.stack(losses).mean())
    measures = {"train_loss": train.workers.total(own) / train.workers.size}
    if tune:
        measures["tune_loss"] = held_out_loss(ensemble, tune, settings)
    return measures


def _refine(
    ensemble: Ensemble, train: Lists, settings: EvaluatorSettings, seed: int, steps: int
) -> list[Tensor]:
    """Training stops when the ids begin to overfit, and list effects are then still too small."""
    gently = ensemble.learning._replace(rate=ensemble.learning.rate / 2)
    fitting = Fitting(ensemble, Optimiser(ensemble.train(), gently, train.lists * ensemble.size))
    losses = [loss for _, loss in descend(fitting, train, settings, seed + 1, steps)]
    fitting.current_average()
    fitting.keep_if_best(0)  # Few weights are left to overfit, so the last are kept.
    fitting.finish()
    return losses


def start_fitting(ensemble: Ensemble, train: Lists) -> Fitting:
    optimiser = Optimiser(ensemble.train(), ensemble.learning, train.lists * ensemble.size)
    return Fitting(ensemble, optimiser)


def descend(
    fitting: Fitting, train: Lists, settings: EvaluatorSettings, seed: int, last: int
) -> Iterator[tuple[int, Tensor]]:
    """Take the steps that remain up to the `last`, and yield the number and the loss of each."""
    ensemble, done = fitting.ensemble, fitting.optimiser.steps
    objective = train.workers.in_step(_Objective(ensemble, settings, train.lists * ensemble.size))
    rng = np.random.default_rng([seed, train.workers.rank])
    epochs = (train.batches(_batch_size(train), device_of(ensemble), rng) for _ in count())
    for step, batch in enumerate(islice(chain.from_iterable(epochs), done, last), done + 1):
        penalised, loss = objective(batch)
        fitting.optimiser.step(penalised, pace=min(1, step / 20))
        if step % 4 == 0 or step == last:
            fitting.update_average(1 / (1 + step / AVERAGED))
        yield step, loss


def _every_batch(ensemble: Ensemble, train: Lists) -> Iterator[Batch]:
    return chain.from_iterable(train.batches(4 * _batch_size(train), device_of(ensemble)))


def _batch_size(train: Lists) -> int:
    """Lists in one worker's batch.

    It is smaller than usual if a pass would have under 300 steps, and larger if over 2,000.
    """
    own = train.rows / train.workers.size
    usual = np.clip(USUAL_ROWS, own / 2000, own / 300)
    rows = np.clip(usual, 512 / train.workers.size, MOST_ROWS)
    return max(1, round(rows * train.lists / train.rows))


class _Objective(nn.Module):
    """A module, because DistributedDataParallel follows only `forward`."""

    def __init__(self, ensemble: Ensemble, settings: EvaluatorSettings, examples: int) -> None:
        super().__init__()
        self.ensemble, self.settings, self.examples = ensemble, settings, examples

    def forward(self, batch: list[Batch]) -> tuple[Tensor, Tensor]:
        """The mean loss of a list, with the penalty and without."""
        losses = torch.cat([_losses(self.ensemble, piece, self.settings) for piece in batch])
        return losses.mean() + self.ensemble.penalty() / self.examples, losses.mean().detach()


@torch.no_grad()
def held_out_loss(ensemble: Ensemble, tune: Lists, settings: EvaluatorSettings) -> float:
    size = max(1, 4096 * tune.lists // tune.rows)
    batches = chain.from_iterable(tune.batches(size, device_of(ensemble), np.random.default_rng(0)))
    own = sum(float(_losses(ensemble, batch, settings).sum()) for batch in batches)
    return tune.workers.total(own) / tune.lists


def _losses(ensemble: Ensemble, batch: Batch, settings: EvaluatorSettings) -> Tensor:
    """Each list's loss, as a mean over the members. One that must not see the list adds none."""
    losses = ensemble.losses(batch, settings.loss)
    return (losses * batch.shares(len(losses))).mean(0)
