"""`evalgen.toml`: one module for each group of tables."""

import tomllib
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from evalgen.errors import EvalgenError
from evalgen.schema.columns import Features, Strict, explain
from evalgen.schema.outcomes import Goal
from evalgen.settings.distributed import DistributedSettings
from evalgen.settings.gate import GateSettings
from evalgen.settings.logs import LogSettings, Text
from evalgen.settings.nightly import NightlySettings
from evalgen.settings.serving import ServingSettings
from evalgen.settings.spelling import unknown
from evalgen.settings.study import StudySettings
from evalgen.settings.training import TrainingSettings


class Settings(Strict):
    objective: dict[Text, Annotated[float, Field(ge=-1e12, le=1e12, strict=True)]] = {}
    logs: LogSettings = LogSettings()
    features: Features = Features()
    training: TrainingSettings = TrainingSettings()
    distributed: DistributedSettings = DistributedSettings()
    gate: GateSettings = GateSettings()
    nightly: NightlySettings = NightlySettings()
    serving: ServingSettings = ServingSettings()
    study: StudySettings = StudySettings()

    @property
    def outcomes(self) -> list[str]:
        """Those besides the click. To name one as a guardrail, files or a weight declares it.

        They are sorted, so that giving one another role changes no column and trains no evaluator.
        """
        return sorted({*self.logs.guardrails, *self.logs.outcomes, *self.objective} - {"click"})

    @property
    def goal(self) -> Goal:
        lower = self.gate.lower_is_better
        return Goal(
            objective={name: w for name, w in self.objective.items() if w} or Goal().objective,
            guardrails={name: -1 if name in lower else 1 for name in self.logs.guardrails},
        )

    @field_validator("objective")
    @classmethod
    def _wants_something(cls, weights: dict[str, float]) -> dict[str, float]:
        if weights and max(weights.values()) <= 0:
            raise ValueError("at least one outcome needs a weight above 0")
        return weights

    @model_validator(mode="after")
    def _guardrails_are_declared(self) -> Self:
        declared = self.logs.guardrails
        for name in (name for name in self.gate.lower_is_better if name not in declared):
            raise ValueError(unknown("gate.lower_is_better", name, "in logs.guardrails", declared))
        return self

    @classmethod
    def read(cls, file: Path) -> Self:
        try:
            return cls.model_validate(tomllib.loads(file.read_text(encoding="utf-8-sig")))
        except UnicodeDecodeError as error:
            raise EvalgenError(f"{file} is not UTF-8. Save it as UTF-8.") from error
        except tomllib.TOMLDecodeError as error:
            raise EvalgenError(f"{file} is not valid TOML: {error}") from error
        except ValidationError as error:
            raise EvalgenError(f"{file}: {explain(error)}") from error
