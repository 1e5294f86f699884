"""Tags and vectors as unit vectors, so that a dot product says how alike two items are."""

import torch
from torch import Tensor, nn

from evalgen.features.arrays import MISSING
from evalgen.features.encoder import FeatureGroup
from evalgen.features.kinds import Tags, Vector

SIZE, HASHED_TAGS = 32, 4093


class Directions(nn.Module):
    """Random projections keep angles roughly, need no training, and work for unseen tags."""

    basis: Tensor

    def __init__(self, side: FeatureGroup, most: int) -> None:
        super().__init__()
        self.tags = [side.span(c) for c in side.coded if isinstance(c, Tags)][:most]
        self.vectors = [side.span(c) for c in side.numeric if isinstance(c, Vector)][:most]
        widths = [span.stop - span.start for span in self.vectors]
        self.sizes = [SIZE] * len(self.tags) + [min(width, SIZE) for width in widths]
        rows = max([HASHED_TAGS if self.tags else 1, *widths])
        self.register_buffer("basis", torch.randn(rows, SIZE))

    def forward(self, codes: Tensor, numbers: Tensor) -> list[Tensor]:
        sums = [
            (self.basis[tags.long() % HASHED_TAGS] * (tags != MISSING)[..., None]).sum(-2)
            for tags in (codes[..., span] for span in self.tags)
        ]
        for span in self.vectors:
            vector, width = numbers[..., span], span.stop - span.start
            sums.append(vector if width <= SIZE else vector @ self.basis[:width])
        return [nn.functional.normalize(total, dim=-1) for total in sums]
