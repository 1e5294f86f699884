"""Click counts for every category value, and for crosses of the context's with the item's."""

from collections.abc import Collection, Iterable, Sequence
from itertools import product

import torch
from torch import Tensor, nn

from evalgen.errors import EvalgenError
from evalgen.features.arrays import Encoded
from evalgen.features.encoder import Encoder
from evalgen.features.kinds import Category
from evalgen.models.data_info import DataInfo
from evalgen.models.layers import SlotEmbedding, real_items
from evalgen.models.network import Batch

MOST_CROSSES = 24
MOST_BUCKETS = 2**22
PRIME = 2**31 - 1
BANDS = 3


class Keys(nn.Module):
    """A hash bucket for each category and each cross of two: [keys, candidates, batch]."""

    factors: Tensor
    salts: Tensor

    def __init__(
        self,
        data_info: DataInfo,
        crosses: Sequence[tuple[str, str]] | None,
        most_buckets: int = MOST_BUCKETS,
        only: Collection[str] | None = None,
    ) -> None:
        """`only` names the categories to take on their own, if not all."""
        super().__init__()
        columns = _categories(data_info.encoder)
        if crosses is None:
            crosses = _context_by_item(data_info.encoder)
        if unknown := {name for cross in crosses for name in cross} - columns.keys():
            raise EvalgenError(
                f"training.evaluator.crosses names {min(unknown)!r}, which is not a category. "
                f"The categories are: {', '.join(columns)}."
            )
        keys = [(name, name) for name in only or columns] + list(crosses)
        self.size = len(keys)
        self.first = [columns[name][0] for name, _ in keys]
        self.second = [columns[name][0] for _, name in keys]
        self.of_user = ["user_id" in key for key in keys]
        distinct = sum(
            min(columns[a][1] * (1 if a == b else columns[b][1]), data_info.rows) for a, b in keys
        )
        self.buckets = min(8 * distinct + 1, most_buckets)
        rng = torch.Generator().manual_seed(0)
        self.register_buffer("factors", torch.randint(1, PRIME, (2, self.size, 1), generator=rng))
        self.register_buffer("salts", torch.randint(PRIME, (self.size, 1), generator=rng))

    def forward(self, features: Encoded[Tensor]) -> Tensor:
        context = features.context_codes[:, None].expand(-1, features.item_codes.shape[1], -1)
        codes = torch.cat([context, features.item_codes], dim=-1).transpose(0, 2).long()
        first, second = codes.flatten(1)[self.first], codes.flatten(1)[self.second]
        mixed = first * self.factors[0] + second * self.factors[1] + self.salts
        return (mixed % PRIME % self.buckets).view(self.size, *codes.shape[1:])


class Counts(nn.Module):
    """Sums by key over the training lists. Each member counts only those that it may learn from.

    One pass of counting learns what gradient descent would need many epochs for, and it works
    for ids too rare to have an embedding.
    """

    totals: Tensor  # [buckets, tallies, members]

    def __init__(self, data_info: DataInfo, keys: Keys, tallies: int, members: int) -> None:
        super().__init__()
        self.keys, self.rates = keys, SlotEmbedding.fixed(data_info.click_rates)
        self.register_buffer("totals", torch.zeros(keys.buckets, tallies, members))

    def count(self, batches: Iterable[Batch]) -> None:
        """Each list is added once, to its fold. A member then gets all the folds but its own."""
        buckets, tallies, members = self.totals.shape
        by_fold = self.totals.new_zeros(buckets, 1 + members, tallies, dtype=torch.float64)
        for batch in batches:
            folds = (1 + batch.folds) * (batch.folds < members)
            cells = (self._keys(batch.features) * (1 + members) + folds).flatten(1)
            counted = self._tallies(batch).flatten(1).T.contiguous().double()
            for of_key in cells:
                by_fold.view(-1, tallies).index_add_(0, of_key, counted)
        everything = by_fold.sum(1)
        for member in range(members):
            self.totals[..., member] = everything - by_fold[:, 1 + member] * (members > 1)

    def _totals(self, features: Encoded[Tensor], counted: Batch | None) -> Tensor:
        """[tallies, members, keys, candidates * batch]. `counted` lists do not see themselves."""
        keys = self._keys(features)
        found = self.totals.flatten(1).index_select(0, keys.flatten())
        totals = found.T.contiguous().view(*self.totals.shape[1:], self.keys.size, -1)
        if counted is not None:
            totals -= self._own(keys, counted).flatten(2)[:, None]
        return totals

    def _own(self, keys: Tensor, batch: Batch) -> Tensor:
        """What each key has from the list that it is in: [tallies, keys, slots, batch].

        A cold-start list was counted under another user. Taking its clicks from whatever else is
        in the made-up user's buckets would give them away.
        """
        of_user = torch.tensor(self.keys.of_user, device=keys.device)[:, None, None]
        tallies = self._tallies(batch)[:, None] * ~(of_user & batch.cold_start)
        ordered, places = keys.int().sort(dim=1)
        runs = (ordered.diff(dim=1, prepend=ordered[:, :1]) != 0).cumsum(1)
        groups = torch.empty_like(runs).scatter_(1, places, runs).expand_as(tallies)
        return torch.zeros_like(tallies).scatter_add_(2, groups, tallies).gather(2, groups)

    def _keys(self, features: Encoded[Tensor]) -> Tensor:
        keys: Tensor = self.keys(features)
        return keys

    def _tallies(self, batch: Batch) -> Tensor:
        """[tallies, slots, batch]"""
        raise NotImplementedError


class ClickCounts(Counts):
    """How each key's clicks compare with what its slots usually get, and on how much evidence.

    The tallies are clicks, expected clicks, showings and each upstream score. A key's mean score
    is far less noisy than its clicks, or than the score of one request.
    """

    def __init__(
        self, data_info: DataInfo, members: int, crosses: Sequence[tuple[str, str]] | None
    ) -> None:
        side = data_info.encoder.item
        scores = [side.span(c).start for c in side.numeric if c.name in data_info.scores]
        tallies = 3 + len(scores)
        keys = Keys(data_info, crosses, MOST_BUCKETS * 2 // tallies)
        super().__init__(data_info, keys, tallies, members)
        self.scores, self.dim = scores, (tallies + 1) * keys.size

    def forward(self, features: Encoded[Tensor], counted: Batch | None = None) -> Tensor:
        """[members, dim, candidates * batch]"""
        totals = self._totals(features, counted)
        clicks, expected, shown = totals[:3].relu().unbind()
        lifts = [((clicks + prior) / (expected + prior)).log() for prior in (1, 10)]
        means = (totals[3:] * (3 * shown.sign() / (shown + 3))).unbind() if self.scores else ()
        return torch.cat([*lifts, *means, (expected + 1).log() / 8, (shown + 1).log() / 8], dim=1)

    def _tallies(self, batch: Batch) -> Tensor:
        real = real_items(batch.features)
        counts = [batch.clicks, self.rates.at(batch.features.slots)[..., 0], real.float()]
        scores = [batch.features.item_numbers[..., column] for column in self.scores]
        return (torch.stack(counts + scores) * real).mT.contiguous()


class DepthCounts(Counts):
    """How far down the list each value of the context's categories is clicked.

    The tallies are clicks and expected clicks in each band of slots.
    """

    def __init__(self, data_info: DataInfo, members: int) -> None:
        names = [c.name for c in data_info.encoder.context.coded if isinstance(c, Category)]
        keys = Keys(data_info, [], MOST_BUCKETS // 8, only=names)
        super().__init__(data_info, keys, 2 * BANDS, members)
        self.dim = 2 * BANDS * keys.size

    def forward(self, features: Encoded[Tensor], counted: Batch | None = None) -> Tensor:
        """[members, dim, batch]"""
        clicks, expected = self._totals(features, counted).relu().split(BANDS)
        lifts = [((clicks + prior) / (expected + prior)).log() for prior in (1, 10)]
        return torch.cat(lifts).transpose(0, 1).flatten(1, 2)

    def _keys(self, features: Encoded[Tensor]) -> Tensor:
        return super()._keys(features.replace(item_codes=features.item_codes[:, :1]))

    def _tallies(self, batch: Batch) -> Tensor:
        expected = self.rates.at(batch.features.slots)[..., 0] * real_items(batch.features)
        by_band = torch.stack([batch.clicks, expected]) @ bands(batch.clicks)
        return by_band.mT.flatten(0, 1)[:, None]


def bands(like: Tensor) -> Tensor:
    """[slots, BANDS] for lists like [batch, slots]: the first slot, the next two, and the rest."""
    slots = torch.arange(like.shape[1], device=like.device)
    return torch.stack([slots == 0, (slots > 0) & (slots < 3), slots >= 3], dim=1).float()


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
