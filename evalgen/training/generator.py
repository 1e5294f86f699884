"""Training a generator against an evaluator."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from evalgen.models.curves import Curves
from evalgen.models.evaluator import Evaluator
from evalgen.models.generator import Generator
from evalgen.models.hardware import best_device, one_thread
from evalgen.models.network import Ensemble, ListModel, Policy
from evalgen.models.registry import Method, method_of
from evalgen.settings.training import TrainingSettings
from evalgen.training.batches import Lists
from evalgen.training.policy_gradient import reinforce
from evalgen.training.q_learning import learn_values, logged, simulated
from evalgen.training.search import choose_search
from evalgen.training.supervised import fit

LEAST_CANDIDATE_SETS = 200


@one_thread()
def train_generator(
    evaluator: Evaluator,
    train: Sequence[Path],
    tune: Sequence[Path],
    settings: TrainingSettings,
    candidates: Sequence[Path] = (),
) -> Generator:
    """It trains on the whole sets of `candidates`, if the logs hold enough of those."""
    torch.manual_seed(settings.seed)
    generator = Generator.untrained(evaluator, settings.generator).to(best_device())
    evaluator.to(best_device())
    data_info = evaluator.card.data_info
    lists_of = partial(Lists, data_info=data_info, scores=data_info.upstream_scores)
    tuning, whole = lists_of(tune), lists_of(candidates)
    real = whole if len(whole) >= LEAST_CANDIDATE_SETS else None
    from_logs = method_of(settings.generator.name).learns_from_logs
    # Where the evaluator gives the rewards, a few shards hold all the requests that are needed.
    lists = lists_of(train) if from_logs else real or lists_of(train[:4])
    generator.curves = _fit_policy(generator.policy, evaluator, lists, tuning, settings)
    search = choose_search(generator, evaluator, real or tuning or lists)
    generator.card = generator.card.model_copy(update={"search": search})
    evaluator.cpu()
    return generator.cpu()


def _fit_policy(
    policy: Policy, evaluator: Evaluator, train: Lists, tune: Lists, settings: TrainingSettings
) -> Curves:
    name, steps = settings.generator.name, settings.generator.steps
    rng = np.random.default_rng(settings.seed)
    match method_of(name):
        case Method.SUPERVISED:
            assert isinstance(policy, ListModel)
            ensemble = Ensemble(evaluator.card.data_info, [policy]).to(best_device())
            alike = settings.evaluator.model_copy(update={"name": name})
            return fit(ensemble, train, tune, alike, settings.seed)
        case Method.POLICY_GRADIENT:
            return reinforce(policy, evaluator, train, steps, rng)
        case Method.Q_LEARNING:
            return learn_values(policy, simulated(policy, evaluator, train, rng), steps)
        case Method.Q_LEARNING_ON_LOGS:
            return learn_values(policy, logged(evaluator, train, rng), steps)
