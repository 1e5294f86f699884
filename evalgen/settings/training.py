"""`[training]`: which models to train, on what, and for how long."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from evalgen.schema.columns import Strict

EvaluatorName = Literal[
    "default", "mlp", "grnn", "bigrnn", "transformer", "deep_dpp", "wide", "deep", "wide_deep"
]
GeneratorName = Literal[
    "default", "mlp_sl", "grnn_sl", "grnn_rl", "set2seq_rl", "set2seq_rl_logged"
]


class EvaluatorSettings(Strict):
    name: EvaluatorName = Field("default", description="The model that predicts a list's clicks.")
    members: int = Field(
        3, ge=1, le=10, description="Networks in the ensemble. Each leaves out a fold of the tests."
    )
    width: int = Field(64, ge=8, le=1024, multiple_of=4, description="The hidden layers' size.")
    epochs: PositiveInt = Field(
        30, description="The most passes over the lists. Training stops when it no longer helps."
    )
    loss: Literal["cross_entropy", "squared", "list_squared"] = Field(
        "cross_entropy", description="By position, or with `list_squared` on a list's total."
    )
    crosses: list[tuple[str, str]] | None = Field(
        None,
        description="Pairs of categories that `default`, `wide` and `wide_deep` cross. "
        "Default: each of the context's with each of the item's, up to 24.",
    )
    scrolled_only: bool | None = Field(
        None,
        description="Whether the logs hold only the items that users scrolled to. "
        "Default: told from the logs.",
    )


class GeneratorSettings(Strict):
    name: GeneratorName = Field("default", description="The model that proposes lists.")
    width: int = Field(
        64, ge=8, le=1024, multiple_of=4, description="The hidden layers' size, but for `default`."
    )
    steps: PositiveInt = Field(600, description="Training steps, for `default` and Q-learning.")
    search: Literal["greedy", "sampling", "beam"] | None = Field(
        None, description="Default: `beam` for the default generator, else `sampling`."
    )
    lists: int | None = Field(
        None,
        ge=1,
        le=200,
        description="Lists to propose. Default: 12 for the default generator, else 20.",
    )


class TrainingSettings(Strict):
    window_days: PositiveInt = Field(60, description="How many days of the latest logs to use.")
    seed: NonNegativeInt = Field(0, description="The seed of every night's training.")
    memory_mb: int = Field(
        4096, ge=256, description="For reading logs and the warehouse. A run needs about 1 GB more."
    )
    evaluator: EvaluatorSettings = EvaluatorSettings()
    generator: GeneratorSettings = GeneratorSettings()
