"""A model on disk: a JSON card that says how to build it, its weights, counts and curves."""

import json
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter
from safetensors.torch import load_file, save_file
from torch import nn

from evalgen.features.counts import COUNTS, CountTables
from evalgen.models import format_1
from evalgen.models.cards import CARD, Card, read_card
from evalgen.models.curves import Curves

WEIGHTS, CURVES = "weights.safetensors", "curves.json"


class Model[C: Card](nn.Module):
    """A network that is built from its card alone."""

    card_type: type[C]

    def __init__(self, card: C) -> None:
        super().__init__()
        self.card = card
        self.counts = CountTables()
        self.curves: Curves = {}

    @classmethod
    def load(cls, folder: Path | str) -> Self:
        model = cls(cls.card_type.model_validate(read_card(folder)))
        weights = load_file(Path(folder, WEIGHTS))
        if model.card.format == 1:
            format_1.load_weights(model, weights)
            return model
        model.load_state_dict(weights)
        if model.counts:
            model.counts = CountTables.from_bytes(Path(folder, COUNTS).read_bytes())
        if Path(folder, CURVES).exists():
            model.curves = TypeAdapter(Curves).validate_json(Path(folder, CURVES).read_bytes())
        return model

    def save(self, folder: Path | str) -> None:
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, CARD).write_text(self.card.model_dump_json(), encoding="utf-8")
        Path(folder, CURVES).write_text(json.dumps(self.curves), encoding="utf-8")
        if self.counts:
            Path(folder, COUNTS).write_bytes(self.counts.to_bytes())
        save_file(self.state_dict(), Path(folder, WEIGHTS))
