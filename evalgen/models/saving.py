"""A model on disk: a JSON card that says how to build it, and its weights."""

from pathlib import Path

from pydantic import BaseModel
from safetensors.torch import load_file, save_file
from torch import nn

CARD, WEIGHTS = "card.json", "weights.safetensors"


def save(folder: Path, card: BaseModel, network: nn.Module) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / CARD).write_text(card.model_dump_json(), encoding="utf-8")
    save_file(network.state_dict(), folder / WEIGHTS)


def load_weights(folder: Path, network: nn.Module) -> None:
    network.load_state_dict(load_file(folder / WEIGHTS))
