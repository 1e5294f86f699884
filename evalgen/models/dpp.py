"""Deep DPP: a list's clicks as one draw from a determinantal point process.

It knows nothing of positions, and items can only repel each other.
"""

import torch
from torch import Tensor, nn

from evalgen.features.arrays import MISSING, Encoded
from evalgen.models.data_info import DataInfo
from evalgen.models.layers import log_odds, real_items
from evalgen.models.network import Batch, ListModel
from evalgen.models.recurrent import Descriptors
from evalgen.models.registry import register_evaluator, sized

MOST_ALPHA = 0.9
"""Below 1, so that a click on both of two like items stays possible."""
INVERSE_STEPS = 16
"""Enough for the worst condition number: the longest list, over 1 - `MOST_ALPHA`."""


class DeepDPP(ListModel):
    """The kernel is e(i)² on the diagonal and alpha e(i) e(j) exp(-D(i, j) / 2 sigma²) off it.

    D is the Jaccard distance between the items' sets of id, category values and tags. Alpha and
    sigma are learnt with the rest.
    """

    looks_ahead = True

    def __init__(self, data_info: DataInfo, width: int) -> None:
        super().__init__()
        item = data_info.encoder.item
        self.spans = [item.span(column) for column in item.coded]
        self.describe = Descriptors(data_info, width)
        odds = nn.Linear(width, 1)
        nn.init.constant_(odds.bias, log_odds(data_info.click_rate))
        self.log_odds = nn.Sequential(nn.ReLU(), nn.Linear(width, width), nn.ReLU(), odds)
        self.alpha_logit = nn.Parameter(torch.zeros(1))
        self.log_sigma = nn.Parameter(torch.full((1,), -0.5))

    def embed(self, features: Encoded[Tensor]) -> Tensor:
        """Each row is the logarithm of e², and then the item's codes."""
        items, user = self.describe(features)
        log_odds = self.log_odds(items + user).clamp(-15, 15)
        return torch.cat([log_odds, features.item_codes.float()], dim=-1)

    def read(self, rows: Tensor, real: Tensor, slots: Tensor) -> Tensor:
        """Each item's chance of being in the draw: the diagonal of L (L + I)⁻¹."""
        alone = rows[..., 0].sigmoid() * real
        identity, scale = _identity(real), alone.clamp(min=1e-12).sqrt()
        # L + I, scaled to a unit diagonal, is I + coupling.
        coupling = scale[:, :, None] * self._repulsion(rows, real) * scale[:, None]
        lost = -(_inverse(identity + coupling, identity) * coupling).sum(-1)
        return (alone - (1 - alone) * lost).clamp(1e-7, 1 - 1e-7)

    def losses(self, batch: Batch, displacement: Tensor, loss: str) -> Tensor:
        """Its cross-entropy is that of the whole clicked subset."""
        if loss != "cross_entropy":
            return super().losses(batch, displacement, loss)
        rows = self.embed(batch.features)
        moved = rows + nn.functional.pad(displacement[..., None], (0, rows.shape[-1] - 1))
        return -self.log_chance(moved, real_items(batch.features), batch.clicks)

    def log_chance(self, rows: Tensor, real: Tensor, clicks: Tensor) -> Tensor:
        """log det(L of the clicked items) - log det(L + I), for each list."""
        odds, repulsion, identity = rows[..., 0], self._repulsion(rows, real), _identity(real)

        def log_det(scale: Tensor) -> Tensor:
            return (identity + scale[:, :, None] * repulsion * scale[:, None]).logdet()

        independent = ((odds * clicks - nn.functional.softplus(odds)) * real).sum(-1)
        return independent + log_det(clicks) - log_det(odds.sigmoid().sqrt())

    def _repulsion(self, rows: Tensor, real: Tensor) -> Tensor:
        """The kernel without its e: zero on the diagonal and for padding."""
        identity = _identity(real)
        codes = rows[..., 1:].detach()
        shared = identity * 0
        for span in self.spans:
            for place in range(span.start, span.stop):
                code = codes[:, :, None, place, None]
                shared = shared + ((code == codes[:, None, :, span]) & (code != MISSING)).sum(-1)
        sizes = (shared * identity).sum(-1)
        distance = 1 - shared / (sizes[:, :, None] + sizes[:, None] - shared).clamp(min=1)
        likeness = (-distance / (2 * (2 * self.log_sigma).exp())).exp()
        pairs = (real[:, :, None] & real[:, None]) * (1 - identity)
        return MOST_ALPHA * self.alpha_logit.sigmoid() * likeness * pairs


def _identity(real: Tensor) -> Tensor:
    slots = torch.arange(real.shape[1], device=real.device)
    return (slots[:, None] == slots).float()


def _inverse(matrix: Tensor, identity: Tensor) -> Tensor:
    """Newton's iteration for positive definite matrices, as ONNX has no inverse."""
    inverse = identity / matrix.sum(-1, keepdim=True)
    for _ in range(INVERSE_STEPS):
        inverse = inverse @ (2 * identity - matrix @ inverse)
    return inverse


register_evaluator("deep_dpp", sized(DeepDPP))
