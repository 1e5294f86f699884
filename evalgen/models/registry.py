"""Every network, by the name that it has in the settings."""

from collections.abc import Callable

from evalgen.errors import EvalgenError
from evalgen.models.data_info import DataInfo
from evalgen.models.dpp import DeepDPP
from evalgen.models.network import Ensemble, ListModel, Policy
from evalgen.models.recurrent import GRNN, MLP, BiGRNN
from evalgen.models.relational import Relational
from evalgen.models.set2seq import SetToSeq
from evalgen.models.transformer import Transformer
from evalgen.models.wide_deep import Deep, Wide, WideDeep
from evalgen.ranking.decoding import Meaning
from evalgen.settings.training import EvaluatorSettings

LIST_MODELS: dict[str, Callable[[DataInfo, EvaluatorSettings], ListModel]] = {
    "mlp": lambda data_info, settings: MLP(data_info, settings.width),
    "grnn": lambda data_info, settings: GRNN(data_info, settings.width),
    "bigrnn": lambda data_info, settings: BiGRNN(data_info, settings.width),
    "transformer": lambda data_info, settings: Transformer(data_info, settings.width),
    "deep_dpp": lambda data_info, settings: DeepDPP(data_info, settings.width),
    "wide": lambda data_info, settings: WideDeep(data_info, settings, [Wide]),
    "deep": lambda data_info, settings: WideDeep(data_info, settings, [Deep]),
    "wide_deep": lambda data_info, settings: WideDeep(data_info, settings, [Wide, Deep]),
}

POLICIES: dict[str, tuple[Callable[[DataInfo, int], Policy], Meaning]] = {
    "mlp_sl": (MLP, "clicks"),
    "grnn_sl": (GRNN, "clicks"),
    "grnn_rl": (GRNN, "returns"),
    "set2seq_rl": (SetToSeq, "returns"),
    "set2seq_rl_logged": (SetToSeq, "returns"),
}
"""The paper's generators. The default one is built from its evaluator, not from a `DataInfo`."""


def build_ensemble(data_info: DataInfo, settings: EvaluatorSettings) -> Ensemble:
    if settings.name == "default":
        return Relational(data_info, settings)
    members = [LIST_MODELS[settings.name](data_info, settings) for _ in range(settings.members)]
    if data_info.reach and members[0].looks_ahead:
        raise EvalgenError(
            f"The logs hold only the items that users scrolled to, so a list's length would give "
            f"its clicks away to {settings.name!r}, which looks ahead. Log whole lists, or set "
            f'training.evaluator.name = "default".'
        )
    return Ensemble(data_info, members)


def build_policy(name: str, data_info: DataInfo, width: int) -> Policy:
    network, meaning = POLICIES[name]
    policy = network(data_info, width)
    policy.meaning = meaning
    return policy
