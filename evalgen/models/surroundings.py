"""What each slot has around it, summed over a few fixed windows."""

import torch
from torch import Tensor, nn

from evalgen.models.data_info import DataInfo

REACH = 8
"""Windows tell distances apart up to this many slots."""
WINDOWS = 6
NEAR = 3
"""The first windows are the item before, the item after and the rest of the list."""
LEVELS = 6


class Surroundings(nn.Module):
    windows: Tensor  # [WINDOWS, distance]: the weight of an item so many slots earlier

    def __init__(self, data_info: DataInfo) -> None:
        super().__init__()
        distance = torch.arange(-REACH, REACH + 1)
        share = 3 / max(data_info.usual_length, 3)
        windows = [
            (distance == 1).float(),
            (distance == -1).float(),
            (distance != 0) * share,
            (distance > 0) * share,
            ((distance > 1) & (distance < REACH)) * 0.6 ** (distance - 2).abs(),
            (distance == 2).float(),
        ]
        self.level = share * max(1, round(data_info.usual_length / 12))
        # Where lists end as users stop scrolling, what follows a slot gives its outcome away.
        self.looks_ahead = data_info.reach is None
        visible = (distance >= 0) | self.looks_ahead
        self.register_buffer("windows", torch.stack(windows) * visible)

    def weights(self, real: Tensor) -> Tensor:
        """[window, slot, other slot], for lists shaped like `real` [batch, slots]."""
        slots = torch.arange(real.shape[1], device=real.device)
        distance = (slots[:, None] - slots).clamp(-REACH, REACH) + REACH
        return self.windows[:, distance]

    def dim(self, likenesses: int) -> int:
        return WINDOWS * (likenesses + 1) + LEVELS * likenesses

    def forward(self, likeness: Tensor, weights: Tensor, filled: Tensor) -> Tensor:
        """How many items, and how many like this one, each window holds: [dim, slots, batch].

        `likeness` is [features, slots, slots, batch], and `filled` [slots, batch] is 0 in padding.
        """
        alike = (weights.transpose(0, 1) @ (likeness * filled)).transpose(1, 2)
        counts = [
            alike.flatten(0, 1),
            weights @ filled,
            self._crowding(alike[:, NEAR - 1] * filled),
        ]
        return torch.cat(counts)

    def _crowding(self, others: Tensor) -> Tensor:
        """The size of the list's largest group of like items, as a ladder of thresholds."""
        largest = others.amax(1, keepdim=True) if self.looks_ahead else others
        levels = torch.arange(LEVELS, device=others.device)[:, None, None]
        ladder = (largest[:, None] / self.level - levels).clamp(0, 1)
        return ladder.flatten(0, 1).expand(-1, others.shape[1], -1)


def over_windows(weights: Tensor, values: Tensor) -> Tensor:
    """`values` [..., dim, slots, batch] summed in each slot's windows.

    The result is [..., dim * windows, slots, batch].
    """
    *outer, dim, slots, batch = values.shape
    if slots > 2 * batch:  # A few long lists: one large product beats many thin ones.
        summed = (values.mT.contiguous() @ weights.flatten(0, 1).T).mT
    else:
        summed = weights.flatten(0, 1) @ values
    return summed.reshape(*outer, dim * weights.shape[0], slots, batch)


def rivalry(likeness: Tensor, weights: Tensor, attraction: Tensor) -> Tensor:
    """By feature, the summed `attraction` [members, 1, slots, batch] of others like each item."""
    return (likeness * (8 * weights[NEAR - 1, :, :, None]) * attraction[:, None]).sum(3)
