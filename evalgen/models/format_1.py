"""The weights of format 1, converted as they are loaded. No network knows how they differ."""

from typing import Any

import torch
from torch import Tensor

from evalgen.features.arrays import Encoded
from evalgen.models.counts import ClickCounts
from evalgen.models.crosses import CrossBuckets
from evalgen.models.data_info import DataInfo
from evalgen.settings.training import EvaluatorSettings


def load_weights(model: Any, stored: dict[str, Tensor]) -> None:
    """The weights that format 1 lacks start at zero, where they change no prediction."""
    weights = {_renamed(name): value for name, value in stored.items()}
    if (buckets := weights.get("ensemble.counts.buckets")) is not None:
        counts = BucketCounts(model.card.data_info, model.card.settings, len(buckets))
        model.ensemble.counts = counts.eval()
    model.load_state_dict(weights, strict=False)


def _renamed(weight: str) -> str:
    return weight.replace("to_appeal", "to_relevance").replace("counts.totals", "counts.buckets")


class BucketCounts(ClickCounts):
    """Click counts in hashed buckets of codes.

    The values that fell into a bucket cannot be recovered, so these stay in the network. They are
    saved and exported with it, and its count table stays empty.
    """

    buckets: Tensor  # [buckets, tallies, members]

    def __init__(self, data_info: DataInfo, settings: EvaluatorSettings, size: int) -> None:
        super().__init__(data_info, settings.members, settings.crosses)
        self.keys = CrossBuckets(data_info, settings.crosses)
        self.keys.buckets = size
        self.register_buffer("buckets", torch.zeros(size, *reversed(self.row_shape)))

    def totals(self, features: Encoded[Tensor]) -> Tensor:
        found = self.buckets.flatten(1).index_select(0, self.keys(features).flatten())
        return found.T.contiguous().view(*self.buckets.shape[1:], self.keys.size, -1)
