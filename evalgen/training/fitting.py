"""All that changes while a network is fitted, and its checkpoint."""

import copy
import json
import math
from pathlib import Path

import torch
from pydantic import TypeAdapter
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from evalgen.models.curves import Curves
from evalgen.models.network import Ensemble
from evalgen.store import written_aside
from evalgen.training.optimiser import Optimiser

MOST_LAG = 0.2


class Fitting:
    """The weights being trained, their running average, and the best average so far."""

    def __init__(self, ensemble: Ensemble, optimiser: Optimiser) -> None:
        self.ensemble, self.optimiser = ensemble, optimiser
        unchanging = {id(buffer): buffer for buffer in ensemble.buffers()}
        self.average = copy.deepcopy(ensemble, unchanging).eval()
        self.pairs = list(zip(self.average.parameters(), ensemble.parameters(), strict=True))
        self.kept = [p.detach().clone() for p in self.average.parameters()]
        self.lag = 0.0
        """The share by which the average of the large tables is behind."""
        self.best_loss = math.inf
        self.last_gain = 0
        """The step at which the loss last fell by more than a trifle."""
        self.curves: Curves = {}

    def update_average(self, share: float) -> None:
        """Large tables wait until they lag far, so that a step does not cost a table."""
        self._move_average(share, sparse=False)
        self.lag += (1 - self.lag) * share
        if self.lag > MOST_LAG:
            self.current_average()

    def current_average(self) -> Ensemble:
        self._move_average(self.lag, sparse=True)
        self.lag = 0
        return self.average

    def keep_if_best(self, loss: float) -> None:
        if loss < self.best_loss - 2e-4 * abs(loss):
            self.last_gain = self.optimiser.steps
        if loss < self.best_loss:
            self.best_loss = loss
            self.kept = [p.detach().clone() for p in self.average.parameters()]

    def record(self, step: int, measures: dict[str, float]) -> None:
        for name, value in measures.items():
            self.curves.setdefault(name, []).append((step, value))

    def finish(self) -> None:
        for parameter, value in zip(self.ensemble.eval().parameters(), self.kept, strict=True):
            parameter.detach().copy_(value)

    def save(self, checkpoint: Path) -> None:
        """A crash leaves the checkpoint before this one."""
        tensors = self._weights() | self.optimiser.state()
        tensors["best_loss"] = torch.tensor(self.best_loss, dtype=torch.float64)
        tensors["last_gain"] = torch.tensor(self.last_gain)
        with written_aside(checkpoint) as aside:
            save_file(tensors, aside, {"curves": json.dumps(self.curves)})

    def load(self, checkpoint: Path) -> None:
        tensors = load_file(checkpoint)
        for name, weight in self._weights().items():
            weight.copy_(tensors[name])
        self.optimiser.restore(tensors)
        self.best_loss, self.last_gain = float(tensors["best_loss"]), int(tensors["last_gain"])
        with safe_open(checkpoint, "pt") as file:
            self.curves = TypeAdapter(Curves).validate_json(file.metadata()["curves"])

    @torch.no_grad()
    def _move_average(self, share: float, *, sparse: bool) -> None:
        for mean, now in self.pairs:
            if (now in self.optimiser.by_row) == sparse:
                mean.lerp_(now, share)

    def _weights(self) -> dict[str, Tensor]:
        weights = [*self.ensemble.parameters(), *self.average.parameters(), *self.kept]
        return {f"weight.{number}": weight.detach() for number, weight in enumerate(weights)}


def saved_step(checkpoint: Path) -> int:
    """The step that training would resume from."""
    if not checkpoint.exists():
        return 0
    with safe_open(checkpoint, "pt") as tensors:
        return int(tensors.get_tensor("steps"))
