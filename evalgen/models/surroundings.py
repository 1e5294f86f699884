"""What each slot has around it, summed over a few fixed windows."""

import torch
from torch import Tensor, nn

from evalgen.models.blueprint import Blueprint

REACH = 8
"""Windows tell distances apart up to this many slots."""
WINDOWS = 6
NEAR = 3
"""The first windows are the item before, the item after and the rest of the list."""
LEVELS = 6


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
        self.level = share * max(1, round(blueprint.usual_length / 12))
        # Where lists end as users stop scrolling, what follows a slot gives its outcome away.
        self.looks_ahead = blueprint.reach is None
        visible = (distance >= 0) | self.looks_ahead
        self.register_buffer("windows", torch.stack(windows) * visible)

    def weights(self, real: Tensor) -> Tensor:
        """[slot, window, other slot], for lists shaped like `real` [batch, slots]."""
        slots = torch.arange(real.shape[1], device=real.device)
        distance = (slots[:, None] - slots).clamp(-REACH, REACH) + REACH
        return self.windows[:, distance].transpose(0, 1)

    def dim(self, likenesses: int) -> int:
        return WINDOWS * (likenesses + 1) + LEVELS * likenesses

    def forward(self, likeness: Tensor, weights: Tensor, real: Tensor) -> Tensor:
        """How many items, and how many like this one, each window holds: [batch, slots, dim].

        `likeness` is [batch, features, slots, slots].
        """
        counted = torch.cat([likeness, torch.ones_like(likeness[:, :1])], dim=1)
        alike = torch.einsum("bfij,iwj->biwf", counted * real[:, None, None], weights)
        return torch.cat([alike.flatten(2), self._crowding(alike, real)], dim=-1)

    def _crowding(self, alike: Tensor, real: Tensor) -> Tensor:
        """The size of the list's largest group of like items, as a ladder of thresholds."""
        others = alike[:, :, NEAR - 1, :-1] * real[..., None] / self.level
        largest = others.amax(1, keepdim=True) if self.looks_ahead else others
        ladder = (largest[..., None] - torch.arange(LEVELS, device=alike.device)).clamp(0, 1)
        return ladder.flatten(2).expand(-1, others.shape[1], -1)


def over_windows(weights: Tensor, values: Tensor) -> Tensor:
    """`values` [..., slots, dim] summed in each slot's windows: [..., slots, windows * dim]."""
    summed = weights.flatten(0, 1) @ values
    return summed.view(*values.shape[:-1], weights.shape[1] * values.shape[-1])


def rivalry(likeness: Tensor, weights: Tensor, pull: Tensor) -> Tensor:
    """The summed `pull` of others like each item: [members, batch, slots, features]."""
    rivals = (likeness * weights[:, NEAR - 1]).transpose(1, 2)
    summed = rivals.flatten(1, 2) @ (8 * pull[..., 0].permute(1, 2, 0))
    return summed.view(*rivals.shape[:3], pull.shape[0]).permute(3, 0, 1, 2)
