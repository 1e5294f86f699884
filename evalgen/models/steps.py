"""Steps in the effect of an item number, as a tree would learn them."""

import torch
from torch import Tensor, nn

from evalgen.features.encoder import FeatureGroup
from evalgen.features.kinds import Number
from evalgen.models.layers import IdEmbedding

STEPS_PER_SIGMA, STEPS = 3, 18
"""Steps are even in a number's normal score, so they are narrowest at its extremes."""
SCALE = 8
"""Widens the prior of an id table, as a step that is used is known to matter."""
CLEAR = 3.5
"""Standard errors by which the network must miss a step's clicks for the step to be used."""


class NumberSteps(nn.Module):
    """Log-odds for each range of a number, and for its being there or missing.

    A dense layer hardly learns from a value that one row in a hundred has. A weight of its own is
    moved by those rows alone. It is also noisy, so only those that prove needed are used.
    """

    starts: Tensor  # [members, 1, 1, numbers, 1]
    used: Tensor

    def __init__(self, side: FeatureGroup, members: int) -> None:
        super().__init__()
        self.ranks = [side.span(c).start for c in side.numeric if isinstance(c, Number)]
        self.flags = [start + 2 for start in self.ranks]
        starts = (STEPS + 3) * torch.arange(members * len(self.ranks)).view(members, 1, 1, -1, 1)
        self.register_buffer("starts", starts, persistent=False)
        self.register_buffer("used", torch.zeros((STEPS + 3) * starts.numel()))
        self.table = IdEmbedding(len(self.used), 1).requires_grad_(False)
        nn.init.zeros_(self.table.weight)

    def forward(self, numbers: Tensor) -> Tensor:
        """[members, 1, candidates, batch], from `numbers` [candidates, batch, columns]."""
        steps = self._steps(numbers)
        log_odds: Tensor = SCALE * self.table(steps)[..., 0] * self.used[steps]
        return log_odds.sum((-2, -1))[:, None]

    def misses(self, numbers: Tensor, clicks: Tensor, predicted: Tensor) -> Tensor:
        """For each step, its clicks beyond those `predicted` [members, slots, batch], and their
        variance. A row that is not to count has neither."""
        steps = self._steps(numbers)
        both = torch.stack([clicks - predicted, predicted * (1 - predicted)])[..., None, None]
        by_row = both.expand(-1, *steps.shape).flatten(1)
        return by_row.new_zeros(2, len(self.used)).index_add_(1, steps.flatten(), by_row)

    def use_clear(self, misses: Tensor) -> None:
        self.used.copy_(misses[0].square() > CLEAR**2 * (misses[1] + 1))
        self.table.requires_grad_(bool(self.used.any()))

    def _steps(self, numbers: Tensor) -> Tensor:
        """[members, candidates, batch, numbers, 2]: its range, and whether it is missing."""
        missing = numbers[..., self.flags] > 0
        ranges = (numbers[..., self.ranks] * STEPS_PER_SIGMA + STEPS / 2).clamp(0, STEPS - 1).long()
        own = [ranges.masked_fill(missing, STEPS), STEPS + 1 + missing.long()]
        return self.starts + torch.stack(own, dim=-1)
