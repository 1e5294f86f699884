"""`[training]`: which models to train, on what, and for how long."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from evalgen.inference.schema import Strict

EvaluatorName = Literal[
    "default", "mlp", "grnn", "bigrnn", "transformer", "deep_dpp", "wide", "deep", "wide_deep"
]
GeneratorName = Literal[
    "default", "mlp_sl", "grnn_sl", "grnn_rl", "set2seq_rl", "set2seq_rl_logged"
]


class EvaluatorSettings(Strict):
    name: EvaluatorName = "default"
    members: int = Field(3, ge=1, le=10)
    width: int = Field(64, ge=8, le=1024, multiple_of=4)
    epochs: PositiveInt | None = None
    loss: Literal["cross_entropy", "squared", "list_squared"] = "cross_entropy"
    crosses: list[tuple[str, str]] | None = None
    scrolled_only: bool | None = None


class GeneratorSettings(Strict):
    name: GeneratorName = "default"
    width: int = Field(64, ge=8, le=1024, multiple_of=4)
    steps: PositiveInt = 600
    search: Literal["greedy", "sampling", "beam"] | None = None
    lists: int | None = Field(None, ge=1, le=200)


class TrainingSettings(Strict):
    window_days: PositiveInt = 60
    seed: NonNegativeInt = 0
    memory_mb: int = Field(4096, ge=256)
    evaluator: EvaluatorSettings = EvaluatorSettings()
    generator: GeneratorSettings = GeneratorSettings()
