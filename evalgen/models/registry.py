"""Every network, by the name that it has in the settings.

To add one, register it at the end of its own file in this package, and put its name in
`settings/training.py`.
"""

import pkgutil
from collections.abc import Callable
from enum import Enum, auto
from functools import cache
from importlib import import_module
from typing import NamedTuple

from evalgen import models
from evalgen.errors import EvalgenError
from evalgen.models.cards import EvaluatorCard, GeneratorCard
from evalgen.models.data_info import DataInfo
from evalgen.models.network import Ensemble, ListModel, Policy
from evalgen.ranking.decoding import Meaning
from evalgen.settings.training import EvaluatorName, GeneratorName


class Method(Enum):
    """How a generator is trained."""

    SUPERVISED = auto()
    POLICY_GRADIENT = auto()
    Q_LEARNING = auto()
    Q_LEARNING_ON_LOGS = auto()

    @property
    def learns_from_logs(self) -> bool:
        """And so not from an evaluator's rewards."""
        return self in (Method.SUPERVISED, Method.Q_LEARNING_ON_LOGS)

    @property
    def meaning(self) -> Meaning:
        """What the generator's scores then are."""
        if self is Method.SUPERVISED:
            return "clicks"
        return "logits" if self is Method.POLICY_GRADIENT else "returns"


class _Generator(NamedTuple):
    build: Callable[[GeneratorCard], Policy]
    method: Method


_EVALUATORS: dict[str, Callable[[EvaluatorCard], Ensemble]] = {}
_GENERATORS: dict[str, _Generator] = {}


def register_ensemble(name: EvaluatorName, build: Callable[[EvaluatorCard], Ensemble]) -> None:
    """An evaluator that runs all its members in one network."""
    _EVALUATORS[name] = build


def register_evaluator(name: EvaluatorName, member: Callable[[EvaluatorCard], ListModel]) -> None:
    """An evaluator that has a network for each member."""

    def build(card: EvaluatorCard) -> Ensemble:
        members = [member(card) for _ in range(card.settings.members)]
        if card.data_info.reach and members[0].looks_ahead:
            raise EvalgenError(
                f"The logs hold only the items that users scrolled to, so a list's length would "
                f"give its clicks away to {name!r}, which looks ahead. Log whole lists, or set "
                f'training.evaluator.name = "default".'
            )
        return Ensemble(card.data_info, members)

    register_ensemble(name, build)


def register_generator(
    name: GeneratorName, build: Callable[[GeneratorCard], Policy], method: Method
) -> None:
    _GENERATORS[name] = _Generator(build, method)


def sized[N](network: Callable[[DataInfo, int], N]) -> Callable[[EvaluatorCard | GeneratorCard], N]:
    """For a network that is built from the data's description and the settings' width."""
    return lambda card: network(card.data_info, card.settings.width)


def build_ensemble(card: EvaluatorCard) -> Ensemble:
    _import_networks()
    return _EVALUATORS[card.settings.name](card)


def build_policy(card: GeneratorCard) -> Policy:
    method = method_of(card.settings.name)
    policy = _GENERATORS[card.settings.name].build(card)
    policy.meaning = method.meaning
    return policy


def method_of(generator: str) -> Method:
    _import_networks()
    return _GENERATORS[generator].method


@cache
def _import_networks() -> None:
    for module in pkgutil.iter_modules(models.__path__, f"{models.__name__}."):
        import_module(module.name)
