"""`evalgen.toml`: one module for each group of tables."""

import tomllib
from pathlib import Path
from typing import Self

from pydantic import ValidationError, model_validator

from evalgen.errors import EvalgenError
from evalgen.schema.columns import Features, Strict, explain
from evalgen.settings.distributed import DistributedSettings
from evalgen.settings.gate import GateSettings
from evalgen.settings.logs import LogSettings
from evalgen.settings.nightly import NightlySettings
from evalgen.settings.serving import ServingSettings
from evalgen.settings.spelling import unknown
from evalgen.settings.study import StudySettings
from evalgen.settings.training import TrainingSettings


class Settings(Strict):
    logs: LogSettings = LogSettings()
    features: Features = Features()
    training: TrainingSettings = TrainingSettings()
    distributed: DistributedSettings = DistributedSettings()
    gate: GateSettings = GateSettings()
    nightly: NightlySettings = NightlySettings()
    serving: ServingSettings = ServingSettings()
    study: StudySettings = StudySettings()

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
