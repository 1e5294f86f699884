"""What the default evaluator has counted for it, and how it reads those counts.

One pass of counting learns what gradient descent would need many epochs for, and it works for ids
too rare to have an embedding.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from evalgen.features.arrays import Array, Encoded
from evalgen.features.counts import CountTable, CountTables
from evalgen.features.kinds import Category
from evalgen.models.crosses import Cross, crosses_of
from evalgen.models.data_info import DataInfo
from evalgen.models.layers import real_items
from evalgen.models.network import Batch

BANDS = 3


class Counts(nn.Module):
    """Declares a `CountTable`, which training fills, and makes features of its totals."""

    input: ClassVar[str]
    """The name of its totals in `Encoded`."""
    most_keys: ClassVar[int]

    def __init__(
        self,
        data_info: DataInfo,
        categories: Sequence[Category],
        crosses: Sequence[Cross],
        row_shape: tuple[int, int],
    ) -> None:
        """A row of the table is [members, tallies]."""
        super().__init__()
        takes = [[category.name in cross for cross in crosses] for category in categories]
        self.crosses, self.row_shape = np.array(takes, np.uint64), row_shape
        self.rates = torch.tensor(data_info.click_rates)  # Counting stays on the CPU.

    def table(self, keys: Array) -> CountTable:
        """With nothing counted yet."""
        totals = np.zeros((len(keys) + 1, *self.row_shape), np.float32)
        return CountTable(self.crosses, keys, totals)

    def tallies(self, batch: Batch) -> Tensor:
        """What each slot adds to its keys: [tallies, slots, batch]. Padding adds nothing."""
        raise NotImplementedError

    def totals(self, features: Encoded[Tensor]) -> Tensor:
        """[tallies, members, crosses, candidates * batch]"""
        return features[self.input].permute(4, 3, 2, 1, 0).flatten(3)

    def _expected_clicks(self, batch: Batch) -> Tensor:
        slots = batch.features.slots.clamp(max=len(self.rates) - 1)
        return self.rates[slots] * real_items(batch.features)


class ClickCounts(Counts):
    """How each key's clicks compare with what its slots usually get, and on how much evidence.

    The tallies are clicks, expected clicks, showings and each upstream score. A key's mean score
    is far less noisy than its clicks, or than the score of one request.
    """

    input = "click_counts"
    most_keys = 2_000_000

    def __init__(self, data_info: DataInfo, members: int, pairs: Sequence[Cross] | None) -> None:
        context, item = data_info.encoder.context, data_info.encoder.item
        scores = [item.span(c).start for c in item.numeric if c.name in data_info.scores]
        crosses, tallies = crosses_of(data_info.encoder, pairs), 3 + len(scores)
        super().__init__(
            data_info, context.categories + item.categories, crosses, (members, tallies)
        )
        self.scores, self.dim = scores, (tallies + 1) * len(crosses)
        lifts_and_means, values = (tallies - 1) * len(crosses), len(self.crosses)
        self.of_values = [n for n in range(lifts_and_means) if n % len(crosses) < values]
        """Those of its features that say how well a single value does."""

    def forward(self, features: Encoded[Tensor]) -> Tensor:
        """[members, dim, candidates * batch]"""
        totals = self.totals(features)
        clicks, expected, shown = totals[:3].relu().unbind()
        means = (totals[3:] * (3 * shown.sign() / (shown + 3))).unbind() if self.scores else ()
        evidence = (expected + 1).log() / 8, (shown + 1).log() / 8
        return torch.cat([*_lifts(clicks, expected), *means, *evidence], dim=1)

    def tallies(self, batch: Batch) -> Tensor:
        real = real_items(batch.features)
        counts = [batch.clicks, self._expected_clicks(batch), real.float()]
        scores = [batch.features.item_numbers[..., column] for column in self.scores]
        return (torch.stack(counts + scores) * real).mT.contiguous()


class DepthCounts(Counts):
    """How far down the list each value of the context's categories is clicked.

    The tallies are clicks and expected clicks in each band of slots, once for the whole list.
    """

    input = "depth_counts"
    most_keys = 500_000

    def __init__(self, data_info: DataInfo, members: int) -> None:
        categories = data_info.encoder.context.categories
        alone = [(category.name, category.name) for category in categories]
        super().__init__(data_info, categories, alone, (members, 2 * BANDS))
        self.dim = 2 * BANDS * len(alone)

    def forward(self, features: Encoded[Tensor]) -> Tensor:
        """[members, dim, batch]"""
        clicks, expected = self.totals(features).relu().split(BANDS)
        return torch.cat(_lifts(clicks, expected)).transpose(0, 1).flatten(1, 2)

    def tallies(self, batch: Batch) -> Tensor:
        by_band = torch.stack([batch.clicks, self._expected_clicks(batch)]) @ bands(batch.clicks)
        return by_band.mT.flatten(0, 1)[:, None]


def counts_in(network: nn.Module) -> list[Counts]:
    return [module for module in network.modules() if isinstance(module, Counts)]


def empty_tables(network: nn.Module) -> CountTables:
    return CountTables({c.input: c.table(np.zeros(0, np.uint64)) for c in counts_in(network)})


def bands(like: Tensor) -> Tensor:
    """[slots, BANDS] for lists like [batch, slots]: the first slot, the next two, and the rest."""
    slots = torch.arange(like.shape[1], device=like.device)
    return torch.stack([slots == 0, (slots > 0) & (slots < 3), slots >= 3], dim=1).float()


def _lifts(clicks: Tensor, expected: Tensor) -> list[Tensor]:
    return [((clicks + prior) / (expected + prior)).log() for prior in (1, 10)]
