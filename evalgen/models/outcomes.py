"""Predicting the outcomes other than the click, on top of any evaluator network."""

from functools import partial

import torch
from torch import Tensor, nn

from evalgen.features.arrays import Encoded
from evalgen.models.data_info import DataInfo
from evalgen.models.layers import Dense, Embed, log_odds

HIDDEN = 32


class OtherOutcomes(nn.Module):
    """Each one's log-odds are a multiple of the click's, plus an offset for the user and item.

    So a rare outcome borrows position and list effects from the clicks, and sends no gradient back.
    """

    def __init__(self, data_info: DataInfo, members: int) -> None:
        super().__init__()
        encoder, dense = data_info.encoder, partial(Dense, members, of_one_shape=False)
        clicks, *others = (log_odds(min(max(r, 1e-4), 0.9)) for r in data_info.outcome_rates)
        self.context, self.item = Embed(encoder.context, members), Embed(encoder.item, members)
        self.from_context = dense(self.context.dim, HIDDEN)
        self.from_item = dense(self.item.dim, HIDDEN)
        self.to_offsets = dense(HIDDEN, len(others), gain=0.3)
        self.to_offsets.bias.detach().copy_(torch.tensor(others) - clicks)
        self.slopes = nn.Parameter(torch.ones(members, 1, 1, len(others)))

    def offsets(self, features: Encoded[Tensor]) -> Tensor:
        """[members, batch, candidates, outcomes]"""
        context = self.context(features.context_codes, features.context_numbers).transpose(1, 2)
        item = self.item(features.item_codes, features.item_numbers).permute(0, 3, 1, 2)
        hidden = self.from_context(context)[..., None] + self.from_item(item)
        offsets: Tensor = self.to_offsets(hidden.relu())
        return offsets.permute(0, 2, 3, 1)

    def forward(self, clicks: Tensor, offsets: Tensor) -> Tensor:
        """[members, batch, slots, outcomes], from the chances of `clicks` in those slots."""
        return (self.slopes * clicks.detach().logit(1e-6)[..., None] + offsets).sigmoid()
