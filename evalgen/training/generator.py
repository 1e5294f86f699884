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
from evalgen.models.network import Ensemble, ListModel
from evalgen.models.registry import Method, method_of
from evalgen.schema.measures import CLICKS
from evalgen.schema.outcomes import Goal
from evalgen.settings.training import TrainingSettings
from evalgen.training.batches import Lists
from evalgen.training.policy_gradient import reinforce
from evalgen.training.q_learning import learn_values, logged, simulated
from evalgen.training.search import choose_search
from evalgen.training.supervised import fit
from evalgen.training.weighing import Weighing

LEAST_CANDIDATE_SETS = 200


@one_thread()
def train_generator(
    evaluator: Evaluator,
    train: Sequence[Path],
    tune: Sequence[Path],
    settings: TrainingSettings,
    candidates: Sequence[Path] = (),
    goal: Goal = CLICKS,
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
    held_out = real or tuning or lists
    # An arm that rearranged its lists for the worse is easier to beat than the caller's order.
    own_order = partial(lists_of, tune if tuning else train[:1], untreated_only=True)
    to_weigh = real or (own_order() if evaluator.funnel else held_out)
    weighing = Weighing(generator, evaluator, goal, to_weigh, whole_sets=real is not None)
    weighing.by_sorting()
    generator.curves = _fit_policy(generator, evaluator, lists, tuning, settings)
    generator.revise(search=choose_search(generator, evaluator, held_out))
    weighing.by_searching()
    evaluator.cpu()
    return generator.cpu()


def _fit_policy(
    generator: Generator,
    evaluator: Evaluator,
    train: Lists,
    tune: Lists,
    settings: TrainingSettings,
) -> Curves:
    name, steps = settings.generator.name, settings.generator.steps
    policy, rng = generator.policy, np.random.default_rng(settings.seed)
    match method_of(name):
        case Method.SUPERVISED:
            assert isinstance(policy, ListModel)
            ensemble = Ensemble(evaluator.card.data_info, [policy]).to(best_device())
            alike = settings.evaluator.model_copy(update={"name": name})
            return fit(ensemble, train, tune, alike, settings.seed)
        case Method.POLICY_GRADIENT:
            return reinforce(generator, evaluator, train, steps, rng)
        case Method.Q_LEARNING:
            return learn_values(policy, simulated(generator, evaluator, train, rng), steps)
        case Method.Q_LEARNING_ON_LOGS:
            return learn_values(policy, logged(generator, evaluator, train, rng), steps)
