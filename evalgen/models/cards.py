"""All that is needed to build each kind of model, before its weights are loaded."""

import json
from pathlib import Path
from typing import Any

from evalgen.models.data_info import DataInfo
from evalgen.ranking.search import Search
from evalgen.schema.columns import Strict
from evalgen.schema.outcomes import Goal, TradeOff, Weights
from evalgen.settings.training import EvaluatorSettings, GeneratorSettings
from evalgen.store import refuse_newer

FORMAT = 2
"""Raise it when a card's fields or a network's weights change their meaning."""
CARD = "card.json"


class Card(Strict):
    format: int = FORMAT


class EvaluatorCard(Card):
    data_info: DataInfo
    settings: EvaluatorSettings


class GeneratorCard(Card):
    data_info: DataInfo
    settings: GeneratorSettings
    row_dim: int
    """The size of a candidate's rows in the evaluator, over all members."""
    relations: int
    goal: Goal = Goal()
    weights: Weights = {"click": 1}
    search: Search | None = None
    """Chosen once the policy is trained."""
    trade_off: TradeOff | None = None


def read_card(folder: Path | str) -> dict[str, Any]:
    """Its fields under today's names: format 1 called `data_info` a blueprint."""
    fields = json.loads(Path(folder, CARD).read_bytes())
    refuse_newer(f"The model in {folder}", fields.get("format", FORMAT), FORMAT)
    return {"data_info" if key == "blueprint" else key: value for key, value in fields.items()}
