"""Training an evaluator on shards of logged lists."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from evalgen.errors import EvalgenError
from evalgen.models.cards import EvaluatorCard
from evalgen.models.evaluator import Evaluator
from evalgen.models.hardware import best_device
from evalgen.schema.columns import Features
from evalgen.settings.gate import CONTROL
from evalgen.settings.training import EvaluatorSettings, TrainingSettings
from evalgen.training.batches import Lists
from evalgen.training.counts import fill_counts, with_counts
from evalgen.training.data_info import fit_data_info
from evalgen.training.funnel import fit_funnel
from evalgen.training.supervised import fit
from evalgen.training.workers import ALONE, Workers


def train_evaluator(
    train: Sequence[Path],
    tune: Sequence[Path],
    features: Features,
    settings: TrainingSettings,
    control: str = CONTROL,
    outcomes: Sequence[str] = (),
) -> Evaluator:
    """Member `m` neither trains nor tunes on fold `m`, unless it is the only member."""
    torch.manual_seed(settings.seed)
    evaluator = untrained_evaluator(train, features, settings.evaluator, control, outcomes)
    fit_evaluator(evaluator, train, tune, settings.seed)
    return evaluator


def untrained_evaluator(
    train: Sequence[Path],
    features: Features,
    settings: EvaluatorSettings,
    control: str = CONTROL,
    outcomes: Sequence[str] = (),
) -> Evaluator:
    data_info = fit_data_info(train, features, settings.scrolled_only, control, outcomes)
    return Evaluator(EvaluatorCard(data_info=data_info, settings=settings))


def fit_evaluator(
    evaluator: Evaluator,
    train: Sequence[Path],
    tune: Sequence[Path],
    seed: int,
    workers: Workers = ALONE,
    checkpoint: Path | None = None,
) -> None:
    """In this process alone, or as one of several `workers`."""
    training, tuning = (Lists(s, evaluator.card.data_info, workers) for s in (train, tune))
    if not training.own_lists:
        raise EvalgenError(
            f"{training.lists} lists are too few for {workers.size} workers. Use fewer."
        )
    fill_counts(evaluator, training)
    tuning.transforms.append(partial(with_counts, evaluator.counts))
    ensemble = evaluator.to(best_device()).ensemble
    evaluator.curves = fit(ensemble, training, tuning, evaluator.card.settings, seed, checkpoint)
    if evaluator.funnel:
        fit_funnel(evaluator, evaluator.funnel, training)
    evaluator.cpu()
