"""Training a generator against an evaluator."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from evalgen.models.evaluator import Evaluator
from evalgen.models.generator import Generator
from evalgen.models.hardware import best_device, one_thread
from evalgen.models.network import Ensemble, ListModel
from evalgen.settings.training import TrainingSettings
from evalgen.training.batches import Lists
from evalgen.training.policy_gradient import reinforce
from evalgen.training.q_learning import learn_values, logged, simulated
from evalgen.training.search import choose_search
from evalgen.training.supervised import fit

FROM_LOGGED_CLICKS = ("mlp_sl", "grnn_sl", "set2seq_rl_logged")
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
    rng = np.random.default_rng(settings.seed)
    generator = Generator.untrained(evaluator, settings.generator).to(best_device())
    evaluator.to(best_device())
    data_info = evaluator.card.data_info
    lists_of = partial(Lists, data_info=data_info, scores=data_info.upstream_scores)
    policy, tuning = generator.policy, lists_of(tune)
    name, steps = settings.generator.name, settings.generator.steps
    from_clicks = name in FROM_LOGGED_CLICKS
    whole = lists_of(candidates)
    real = whole if len(whole) >= LEAST_CANDIDATE_SETS else None
    # Where the evaluator gives the rewards, a few shards hold all the requests that are needed.
    lists = lists_of(train) if from_clicks else real or lists_of(train[:4])
    if policy.meaning == "clicks":
        assert isinstance(policy, ListModel)
        alike = settings.evaluator.model_copy(update={"name": name})
        generator.curves = fit(
            Ensemble(data_info, [policy]).to(best_device()),
            lists,
            tuning,
            alike,
            settings.seed,
        )
    elif policy.meaning == "logits":
        generator.curves = reinforce(policy, evaluator, lists, steps, rng)
    elif from_clicks:
        generator.curves = learn_values(policy, logged(evaluator, lists, rng), steps)
    else:
        generator.curves = learn_values(policy, simulated(policy, evaluator, lists, rng), steps)
    search = choose_search(generator, evaluator, real or tuning or lists)
    generator.card = generator.card.model_copy(update={"search": search})
    evaluator.cpu()
    return generator.cpu()
