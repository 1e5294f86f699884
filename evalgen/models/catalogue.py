"""Every network, by the name that it has in the settings."""

from collections.abc import Callable

from evalgen.errors import EvalgenError
from evalgen.inference.decoding import Meaning
from evalgen.models.blueprint import Blueprint
from evalgen.models.dpp import DeepDPP
from evalgen.models.network import Ensemble, ListModel, Policy
from evalgen.models.recurrent import GRNN, MLP, BiGRNN
from evalgen.models.relational import Relational
from evalgen.models.set2seq import SetToSeq
from evalgen.models.transformer import Transformer
from evalgen.models.wide_deep import Deep, Wide, WideDeep
from evalgen.settings.training import EvaluatorSettings

LIST_MODELS: dict[str, Callable[[Blueprint, EvaluatorSettings], ListModel]] = {
    "mlp": lambda blueprint, settings: MLP(blueprint, settings.width),
    "grnn": lambda blueprint, settings: GRNN(blueprint, settings.width),
    "bigrnn": lambda blueprint, settings: BiGRNN(blueprint, settings.width),
    "transformer": lambda blueprint, settings: Transformer(blueprint, settings.width),
    "deep_dpp": lambda blueprint, settings: DeepDPP(blueprint, settings.width),
    "wide": lambda blueprint, settings: WideDeep(blueprint, settings, [Wide]),
    "deep": lambda blueprint, settings: WideDeep(blueprint, settings, [Deep]),
    "wide_deep": lambda blueprint, settings: WideDeep(blueprint, settings, [Wide, Deep]),
}

POLICIES: dict[str, tuple[Callable[[Blueprint, int], Policy], Meaning]] = {
    "mlp_sl": (MLP, "clicks"),
    "grnn_sl": (GRNN, "clicks"),
    "grnn_rl": (GRNN, "returns"),
    "set2seq_rl": (SetToSeq, "returns"),
    "set2seq_rl_logged": (SetToSeq, "returns"),
}
"""The paper's generators. The default one is built from its evaluator, not from a blueprint."""


def build_ensemble(blueprint: Blueprint, settings: EvaluatorSettings) -> Ensemble:
    if settings.name == "default":
        return Relational(blueprint, settings)
    members = [LIST_MODELS[settings.name](blueprint, settings) for _ in range(settings.members)]
    if blueprint.reach and members[0].looks_ahead:
        raise EvalgenError(
            f"The logs hold only the items that users scrolled to, so a list's length would give "
            f"its clicks away to {settings.name!r}, which looks ahead. Log whole lists, or set "
            f'training.evaluator.name = "default".'
        )
    return Ensemble(blueprint, members)


def build_policy(name: str, blueprint: Blueprint, width: int) -> Policy:
    network, meaning = POLICIES[name]
    policy = network(blueprint, width)
    policy.meaning = meaning
    return policy
