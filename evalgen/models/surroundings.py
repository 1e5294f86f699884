"""What each slot has around it, summed over a few fixed windows."""

import torch
from torch import Tensor, nn

from evalgen.models.blueprint import Blueprint

REACH = 8
"""Windows tell distances apart up to this many slots."""
WINDOWS = 6
NEAR = 3
"""The first windows are the item before, the item after and the rest of the list."""


class Surroundings(nn.Module):
    windows: Tensor  # [WINDOWS, distance]: the weight of an item so many slots earlier

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        distance = torch.arange(-REACH, REACH + 1)
        share = 3 / max(blueprint.usual_length, 3)
        windows = [
            (distance == 1).float(),
            (distance == -1).float(),
            (distance != 0) * share,
            (distance > 0) * share,
            ((distance > 1) & (distance < REACH)) * 0.6 ** (distance - 2).abs(),
            (distance == 2).float(),
        ]
        # Where lists end as users stop scrolling, what follows a slot gives its outcome away.
        self.looks_ahead = blueprint.reach is None
        visible = (distance >= 0) | self.looks_ahead
        self.register_buffer("windows", torch.stack(windows) * visible)

    def dim(self, values: int, likenesses: int) -> int:
        return values + WINDOWS * (values + 1 + likenesses) + 2 * likenesses

    def forward(
        self, values: Tensor, likeness: Tensor, gives: Tensor, real: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A description of each slot, and the sum of `gives` over each near window.

        `values` and `gives` are [members, batch, slots, dim], and `likeness` is
        [batch, features, slots, slots].
        """
        slots = torch.arange(real.shape[1], device=real.device)
        distance = (slots[:, None] - slots).clamp(-REACH, REACH) + REACH
        weights = self.windows[:, distance].transpose(0, 1)  # [slot, window, other slot]
        present = real[..., None].to(values.dtype)
        shared = torch.cat([likeness, torch.ones_like(likeness[:, :1])], dim=1)
        alike = torch.einsum("bfij,iwj->biwf", shared * real[:, None, None], weights)
        stated = torch.cat([alike.flatten(2), self._crowding(alike, present)], dim=-1)
        nearby = _over_windows(weights, values * present)
        described = [values, nearby, stated.expand(values.shape[0], -1, -1, -1)]
        return torch.cat(described, dim=-1), _over_windows(weights[:, :NEAR], gives * present)

    def _crowding(self, alike: Tensor, present: Tensor) -> Tensor:
        """The size of the list's largest and of its average group of like items."""
        others = alike[:, :, NEAR - 1, :-1] * present
        if not self.looks_ahead:
            return torch.cat([others, others], dim=-1).square()
        mean = others.sum(1, keepdim=True) / present.sum(1, keepdim=True).clamp(min=1)
        crowding = torch.cat([others.amax(1, keepdim=True), mean], dim=-1)
        return crowding.expand(-1, others.shape[1], -1)


def _over_windows(weights: Tensor, values: Tensor) -> Tensor:
    summed = weights.flatten(0, 1) @ values
    return summed.view(*values.shape[:-1], weights.shape[1] * values.shape[-1])
