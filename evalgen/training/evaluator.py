"""Training an evaluator on shards of logged lists."""

from collections.abc import Sequence
from pathlib import Path

import torch

from evalgen.models.evaluator import Evaluator, EvaluatorCard
from evalgen.models.hardware import best_device
from evalgen.schema.columns import Features
from evalgen.settings.gate import CONTROL
from evalgen.settings.training import EvaluatorSettings, TrainingSettings
from evalgen.training.batches import Lists
from evalgen.training.data_info import fit_data_info
from evalgen.training.supervised import fit


def train_evaluator(
    train: Sequence[Path],
    tune: Sequence[Path],
    features: Features,
    settings: TrainingSettings,
    control: str = CONTROL,
) -> Evaluator:
    """Member `m` neither trains nor tunes on fold `m`, unless it is the only member."""
    torch.manual_seed(settings.seed)
    evaluator = untrained_evaluator(train, features, settings.evaluator, control)
    lists = Lists(train, evaluator.encoder), Lists(tune, evaluator.encoder)
    ensemble = evaluator.ensemble.to(best_device())
    evaluator.curves = fit(ensemble, *lists, settings.evaluator, settings.seed)
    return evaluator.cpu()


def untrained_evaluator(
    train: Sequence[Path], features: Features, settings: EvaluatorSettings, control: str = CONTROL
) -> Evaluator:
    data_info = fit_data_info(train, features, settings.scrolled_only, control)
    return Evaluator(EvaluatorCard(data_info=data_info, settings=settings))
