"""Click counts for every category value, and for crosses of the context's with the item's."""

from collections.abc import Iterable, Sequence
from itertools import product

import torch
from torch import Tensor, nn

from evalgen.errors import EvalgenError
from evalgen.inference.encoder import Category, Encoded, Encoder
from evalgen.models.blueprint import Blueprint
from evalgen.models.layers import Positions, real_items
from evalgen.models.network import Batch

MOST_CROSSES = 24
MOST_BUCKETS = 2**22
PRIME = 2**31 - 1


class Keys(nn.Module):
    """A hash bucket for each category and each cross of two: [batch, candidates, keys]."""

    factors: Tensor
    salts: Tensor

    def __init__(
        self,
        blueprint: Blueprint,
        crosses: Sequence[tuple[str, str]] | None,
        most_buckets: int = MOST_BUCKETS,
    ) -> None:
        super().__init__()
        columns = _categories(blueprint.encoder)
        if crosses is None:
            crosses = _context_by_item(blueprint.encoder)
        if unknown := {name for cross in crosses for name in cross} - columns.keys():
            raise EvalgenError(
                f"training.evaluator.crosses names {min(unknown)!r}, which is not a category. "
                f"The categories are: {', '.join(columns)}."
            )
        keys = [(name, name) for name in columns] + list(crosses)
        self.size = len(keys)
        self.first = [columns[name][0] for name, _ in keys]
        self.second = [columns[name][0] for _, name in keys]
        distinct = sum(
            min(columns[a][1] * (1 if a == b else columns[b][1]), blueprint.rows) for a, b in keys
        )
        self.buckets = min(8 * distinct + 1, most_buckets)
        rng = torch.Generator().manual_seed(0)
        self.register_buffer("factors", torch.randint(1, PRIME, (2, self.size), generator=rng))
        self.register_buffer("salts", torch.randint(PRIME, (self.size,), generator=rng))

    def forward(self, features: Encoded[Tensor]) -> Tensor:
        context = features.context_codes[:, None].expand(-1, features.item_codes.shape[1], -1)
        codes = torch.cat([context, features.item_codes], dim=-1).long()
        mixed = codes[..., self.first] * self.factors[0] + codes[..., self.second] * self.factors[1]
        return (mixed + self.salts) % PRIME % self.buckets


class ClickCounts(nn.Module):
    """How each key's clicks compare with what its slots usually get, and on how much evidence.

    One pass of counting learns what gradient descent would need many epochs for, and it works
    for ids too rare to have an embedding. A key's mean upstream score is kept too: it is far less
    noisy than its clicks, or than the score of one request. Each member counts only the lists
    that it may learn from.
    """

    totals: Tensor  # [members, buckets, tallies]: clicks, expected clicks, showings, each score

    def __init__(
        self, blueprint: Blueprint, members: int, crosses: Sequence[tuple[str, str]] | None
    ) -> None:
        super().__init__()
        side = blueprint.encoder.item
        self.scores = [side.span(c).start for c in side.numeric if c.name in blueprint.scores]
        tallies = 3 + len(self.scores)
        self.keys = Keys(blueprint, crosses, MOST_BUCKETS * 2 // tallies)
        self.dim = (tallies + 1) * self.keys.size
        self.rates = Positions.fixed(blueprint.click_rates)
        self.register_buffer("totals", torch.zeros(members, self.keys.buckets, tallies))

    def count(self, batches: Iterable[Batch]) -> None:
        totals = torch.zeros_like(self.totals, dtype=torch.float64)
        for batch in batches:
            keys = self.keys(batch.features)
            shares = batch.shares(len(totals))[:, :, None, None, None]
            tallies = (self._tallies(batch)[:, :, None] * shares).expand(-1, *keys.shape, -1)
            totals.index_add_(1, keys.flatten(), tallies.flatten(1, 3).double())
        self.totals.copy_(totals)

    def forward(self, features: Encoded[Tensor], counted: Batch | None = None) -> Tensor:
        """[members, batch, candidates, dim]. Lists that were `counted` do not see themselves."""
        keys = self.keys(features)
        totals = self.totals.index_select(1, keys.flatten()).view(
            -1, *keys.shape, self.totals.shape[-1]
        )
        if counted is not None:
            by_key = keys.transpose(1, 2)
            same = (by_key[..., None] == by_key[..., None, :]).float().flatten(1, 2)
            own = (same @ self._tallies(counted)).view(*by_key.shape, -1).transpose(1, 2)
            totals = totals - own
        clicks, expected, shown, *scores = totals.permute(4, 0, 1, 2, 3).contiguous().unbind()
        clicks, expected, shown = (tally.relu() for tally in (clicks, expected, shown))
        lifts = [((clicks + prior) / (expected + prior)).log() for prior in (1, 10)]
        means = [3 * score * (shown > 0) / (shown + 3) for score in scores]
        return torch.cat([*lifts, *means, (expected + 1).log() / 8, (shown + 1).log() / 8], dim=-1)

    def _tallies(self, batch: Batch) -> Tensor:
        real = real_items(batch.features)
        counts = [batch.clicks, self.rates.first(real)[:, 0].expand_as(real), real.float()]
        scores = batch.features.item_numbers[..., self.scores]
        return torch.cat([torch.stack(counts, dim=-1), scores], dim=-1) * real[..., None]


def _categories(encoder: Encoder) -> dict[str, tuple[int, int]]:
    """Each category's place among the context's codes and then the item's, and its size."""
    offset = sum(column.width for column in encoder.context.coded)
    return {
        column.name: (start + side.span(column).start, column.distinct + 1)
        for side, start in ((encoder.context, 0), (encoder.item, offset))
        for column in side.coded
        if isinstance(column, Category)
    }


def _context_by_item(encoder: Encoder) -> list[tuple[str, str]]:
    """Every pair, or past the limit the crosses with `item_id` and then the earliest declared."""
    context, item = (
        [column.name for column in side.coded if isinstance(column, Category)]
        for side in (encoder.context, encoder.item)
    )
    return [(a, b) for b, a in product(item, context)][:MOST_CROSSES]
