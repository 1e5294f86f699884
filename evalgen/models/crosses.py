"""Which categories a network crosses, and their codes hashed into buckets."""

from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor, nn

from evalgen.errors import EvalgenError
from evalgen.features.arrays import Encoded
from evalgen.features.encoder import Encoder
from evalgen.models.data_info import DataInfo

Cross = tuple[str, str]
"""Two categories, or one of them twice to take it on its own."""

MOST_CROSSES = 24
MOST_BUCKETS = 2**22
PRIME = 2**31 - 1


def crosses_of(encoder: Encoder, pairs: Sequence[Cross] | None) -> list[Cross]:
    """Each category on its own, and then the `pairs` of the settings.

    By default those are the context's with the item's: past the limit, the crosses with `item_id`
    and then the earliest declared.
    """
    context, item = ([c.name for c in side.categories] for side in (encoder.context, encoder.item))
    if pairs is None:
        pairs = [(a, b) for b, a in product(item, context)][:MOST_CROSSES]
    if unknown := {name for pair in pairs for name in pair} - {*context, *item}:
        raise EvalgenError(
            f"training.evaluator.crosses names {min(unknown)!r}, which is not a category. "
            f"The categories are: {', '.join(context + item)}."
        )
    return [(name, name) for name in context + item] + list(pairs)


class CrossBuckets(nn.Module):
    """A bucket for each cross's codes: [crosses, candidates, batch]."""

    factors: Tensor
    salts: Tensor

    def __init__(self, data_info: DataInfo, pairs: Sequence[Cross] | None) -> None:
        super().__init__()
        crosses, columns = crosses_of(data_info.encoder, pairs), _categories(data_info.encoder)
        self.first = [columns[name][0] for name, _ in crosses]
        self.second = [columns[name][0] for _, name in crosses]
        distinct = sum(
            min(columns[a][1] * (1 if a == b else columns[b][1]), data_info.rows)
            for a, b in crosses
        )
        self.size, self.buckets = len(crosses), min(8 * distinct + 1, MOST_BUCKETS)
        rng = torch.Generator().manual_seed(0)
        self.register_buffer("factors", torch.randint(1, PRIME, (2, self.size, 1), generator=rng))
        self.register_buffer("salts", torch.randint(PRIME, (self.size, 1), generator=rng))

    def forward(self, features: Encoded[Tensor]) -> Tensor:
        context = features.context_codes[:, None].expand(-1, features.item_codes.shape[1], -1)
        codes = torch.cat([context, features.item_codes], dim=-1).transpose(0, 2).long()
        first, second = codes.flatten(1)[self.first], codes.flatten(1)[self.second]
        mixed = first * self.factors[0] + second * self.factors[1] + self.salts
        return (mixed % PRIME % self.buckets).view(self.size, *codes.shape[1:])


def _categories(encoder: Encoder) -> dict[str, tuple[int, int]]:
    """Each category's place among the context's codes and then the item's, and its size."""
    offset = sum(column.width for column in encoder.context.coded)
    return {
        column.name: (start + side.span(column).start, column.distinct + 1)
        for side, start in ((encoder.context, 0), (encoder.item, offset))
        for column in side.categories
    }
