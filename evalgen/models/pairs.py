"""How much one value of a category helps or hurts another that is shown near it."""

import torch
from torch import Tensor, nn

from evalgen.models.data_info import DataInfo
from evalgen.models.surroundings import NEAR, over_windows

FLOOR = 0.1
"""The narrowest prior, as a share of the variance that chance gives an entry."""
MOST_VALUES = 48
"""Rarer values share one row and one column."""


class PairEffects(nn.Module):
    """A table of log-odds for each near window: the item before, the one after, and the rest."""

    def __init__(self, data_info: DataInfo, members: int, vocabulary: int) -> None:
        super().__init__()
        self.values = min(vocabulary, MOST_VALUES) + 2
        self.table = nn.Parameter(torch.zeros(members, self.values, self.values * NEAR))
        clicks = data_info.rows * data_info.click_rate * (1 - data_info.click_rate)
        self.noise = self.values**2 / clicks
        """The variance that chance alone would give one entry."""

    def forward(self, codes: Tensor, weights: Tensor, real: Tensor) -> Tensor:
        """[members, 1, slots, batch], from `codes` and `real` [slots, batch]."""
        values = self._one_hot(codes)
        neighbours = over_windows(weights[:NEAR], values * real)
        felt = self.table.flatten(0, 1) @ neighbours.flatten(1)
        return (felt.view(-1, *values.shape) * values).sum(1, keepdim=True)

    def between(self, codes: Tensor) -> Tensor:
        """The members' mean effect [batch, window, affected, other] among candidates."""
        values = self._one_hot(codes).transpose(0, 2)[:, None]
        tables = self.table.mean(0).view(self.values, self.values, NEAR).permute(2, 0, 1)
        return values @ tables @ values.transpose(-1, -2)

    def penalty(self) -> Tensor:
        """A normal prior whose width each table sets for itself.

        A table no larger than chance would make it collapses to zero, and a real effect is hardly
        shrunk. Search would otherwise trade good items for lucky pairs.
        """
        size = self.table.unflatten(-1, (self.values, NEAR)).square().mean((1, 2))
        return torch.log(size / self.noise + FLOOR).sum() * (self.values * self.values / 2)

    def _one_hot(self, codes: Tensor) -> Tensor:
        values = torch.arange(self.values, device=codes.device)[:, None, None]
        return (codes.clamp(max=self.values - 1) == values).float()
