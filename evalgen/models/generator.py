"""A generator: a policy network and the search that turns its scores into lists."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from evalgen.features.arrays import Array, Encoded
from evalgen.models.cards import GeneratorCard
from evalgen.models.evaluator import Evaluator
from evalgen.models.layers import real_items
from evalgen.models.network import Observation, Plan
from evalgen.models.registry import build_policy
from evalgen.models.saving import Model
from evalgen.ranking.decoding import Steps
from evalgen.ranking.search import Prepared, Search
from evalgen.schema.outcomes import Weights
from evalgen.settings.training import GeneratorSettings


class Generator(Model[GeneratorCard]):
    card_type = GeneratorCard

    def __init__(self, card: GeneratorCard) -> None:
        super().__init__(card)
        self.policy = build_policy(card)
        self.eval()

    @classmethod
    def untrained(cls, evaluator: Evaluator, settings: GeneratorSettings) -> Self:
        """It goes by clicks alone."""
        weights = dict.fromkeys(evaluator.outcomes, 0.0) | {"click": 1.0}
        observation = observe(evaluator, evaluator.encoder.example(), np.array([1]), weights)
        card = GeneratorCard(
            data_info=evaluator.card.data_info,
            settings=settings,
            row_dim=evaluator.members * (observation.rows.shape[-1] - 1),
            relations=observation.relations.shape[-1],
            weights=weights,
        )
        return cls(card)

    @property
    def search(self) -> Search:
        assert self.card.search, "an untrained generator has no search settings"
        return self.card.search

    def revise(self, **fields: object) -> None:
        """Change its card, in fields that do not shape the network."""
        self.card = self.card.model_copy(update=fields)

    def observe(self, evaluator: Evaluator, encoded: Encoded[Array], lengths: Array) -> Observation:
        return observe(evaluator, encoded, lengths, self.card.weights)

    @torch.no_grad()
    def prepare(self, evaluator: Evaluator, encoded: Encoded[Array], lengths: Array) -> Prepared:
        """A batch of requests made ready for search, backed by torch."""
        observation = self.observe(evaluator, encoded, lengths)
        return prepared(evaluator, observation, self, self.policy.plan(observation))


@torch.no_grad()
def observe(
    evaluator: Evaluator, encoded: Encoded[Array], lengths: Array, weights: Weights
) -> Observation:
    features = evaluator.tensors(encoded.first_slots(lengths.max()))
    wanted = torch.as_tensor(np.arange(lengths.max()) < lengths[:, None])
    rows = evaluator.embed(features)
    return evaluator.observation(features, rows, wanted.to(rows.device), weights)


def prepared(
    evaluator: Evaluator, observation: Observation, generator: Generator, plan: Plan
) -> Prepared:
    """Hand the networks to the NumPy search. No gradient flows through it."""
    features, policy = observation.features, generator.policy

    def tensor(array: Array) -> Tensor:
        return torch.as_tensor(array, device=plan.state.device)

    @torch.no_grad()
    def step(state: Array, taken: Array, slot: int) -> tuple[Array, Array]:
        filled, to_fill = plan.slots[:, slot - 1], plan.slots[:, slot]
        scores, after = policy.step(plan.tables, filled, to_fill, tensor(state), tensor(taken))
        return _array(scores), _array(after)

    @torch.no_grad()
    def evaluate(order: Array) -> Array:
        return _array(evaluator.evaluate(observation.rows, tensor(order), features.slots))

    steps = Steps(_array(policy.first_scores(plan)), _array(plan.state), step)
    free, lengths = real_items(features), observation.wanted.sum(1)
    arrays = map(
        _array, (free, lengths, features.item_codes, features.places, observation.relevance)
    )
    return Prepared._make((*arrays, steps, evaluate, generator.card.weights))


def _array(values: Tensor) -> Array:
    return values.detach().cpu().numpy()
