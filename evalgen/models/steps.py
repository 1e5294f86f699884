"""A step function of each item number, as a tree would learn it."""

import torch
from torch import Tensor, nn

from evalgen.inference.encoder import Number, Side
from evalgen.models.layers import Table

STEPS_PER_SIGMA, STEPS = 3, 18
"""Steps are even in a number's normal score, so they are narrowest at its extremes."""
SCALE = 5
"""Widens the prior of an id table, as one step may matter more than one id."""


class NumberSteps(nn.Module):
    """Log-odds for each step, and for the number being there or missing.

    A dense layer hardly learns from a value that one row in a hundred has. A weight of its own
    is moved by those rows alone.
    """

    starts: Tensor  # [members, 1, 1, numbers]

    def __init__(self, side: Side, members: int) -> None:
        super().__init__()
        self.ranks = [side.span(c).start for c in side.numeric if isinstance(c, Number)]
        self.flags = [start + 2 for start in self.ranks]
        starts = (STEPS + 2) * torch.arange(members * len(self.ranks)).view(members, 1, 1, -1)
        self.register_buffer("starts", starts, persistent=False)
        self.table = Table((STEPS + 2) * starts.numel(), 1)
        nn.init.zeros_(self.table.weight)

    def forward(self, numbers: Tensor) -> Tensor:
        """[members, 1, candidates, batch], from `numbers` [candidates, batch, columns]."""
        missing = (numbers[..., self.flags] > 0).float()
        steps = (numbers[..., self.ranks] * STEPS_PER_SIGMA + STEPS / 2).clamp(0, STEPS - 1)
        by_step = self.table(self.starts + steps.long())[..., 0] * (1 - missing)
        by_presence = self.table(self.starts + STEPS + missing.long())[..., 0]
        log_odds: Tensor = SCALE * (by_step + by_presence).sum(-1)[:, None]
        return log_odds
