"""A model on disk: a JSON card that says how to build it, its weights and its curves."""

import json
from pathlib import Path
from typing import Generic, Self, TypeVar

from pydantic import TypeAdapter
from safetensors.torch import load_file, save_file
from torch import nn

from evalgen.models.curves import Curves
from evalgen.schema.columns import Strict
from evalgen.store import refuse_newer

FORMAT = 2
"""Raise it when a card's fields or a network's weights change their meaning."""
CARD, WEIGHTS, CURVES = "card.json", "weights.safetensors", "curves.json"


class Card(Strict):
    format: int = FORMAT


C = TypeVar("C", bound=Card)


class Model(nn.Module, Generic[C]):
    """A network that is built from its card alone."""

    card_type: type[C]

    def __init__(self, card: C) -> None:
        super().__init__()
        self.card = card
        self.curves: Curves = {}

    @classmethod
    def load(cls, folder: Path | str) -> Self:
        fields = json.loads(Path(folder, CARD).read_bytes())
        refuse_newer(f"The model in {folder}", fields.get("format", FORMAT), FORMAT)
        if "blueprint" in fields:
            fields["data_info"] = fields.pop("blueprint")
        model = cls(cls.card_type.model_validate(fields))
        # The weights that format 1 lacks start at zero, where they change no prediction.
        model.load_state_dict(load_file(Path(folder, WEIGHTS)), strict=model.card.format > 1)
        if Path(folder, CURVES).exists():
            model.curves = TypeAdapter(Curves).validate_json(Path(folder, CURVES).read_bytes())
        return model

    def save(self, folder: Path | str) -> None:
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, CARD).write_text(self.card.model_dump_json(), encoding="utf-8")
        Path(folder, CURVES).write_text(json.dumps(self.curves), encoding="utf-8")
        save_file(self.state_dict(), Path(folder, WEIGHTS))
