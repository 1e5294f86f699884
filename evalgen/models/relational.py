"""The default evaluator: a strong model of each item, adjusted by its stated relations.

A click needs the user to look at the slot and to like the item there, so the prediction is a
product of those two chances. All members run in the same tensor operations.

Inside, tensors are [members, dim, slots, batch]. The dims are few, and with the batch innermost
every operation runs along contiguous memory.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from evalgen.features.arrays import MISSING, Encoded
from evalgen.features.kinds import Number
from evalgen.models.counts import BANDS, ClickCounts, DepthCounts, bands
from evalgen.models.data_info import DataInfo
from evalgen.models.directions import Directions
from evalgen.models.layers import Dense, Embed, SlotEmbedding, log_odds, real_items
from evalgen.models.network import Batch, Ensemble, Learning, list_losses, shifted
from evalgen.models.pairs import PairEffects
from evalgen.models.registry import register_ensemble
from evalgen.models.steps import NumberSteps
from evalgen.models.surroundings import WINDOWS, Surroundings, over_windows, rivalry
from evalgen.settings.training import EvaluatorSettings

TRAITS, FACTORS, HIDDEN = 2, 16, 32
LASSO = 0.05
MOST_RELATED = 12
"""Of each kind of item feature, the first so many are related across the list."""
MOST_PAIRED = 200
"""A category with more values than this is too sparse for a table of pairs."""


class Row(NamedTuple):
    """The parts of the candidates' rows, each [members, dim, candidates, batch]."""

    relevance: Tensor  # its log-odds before position and neighbours
    traits: Tensor  # learnt summaries that its neighbours see
    attention: Tensor  # the context's own position effects, by band of slots
    numbers: Tensor
    codes: Tensor
    directions: Tensor  # a unit vector for each tags or vector feature
    place: Tensor  # the code of its incoming place


class Relational(Ensemble):
    def __init__(self, data_info: DataInfo, settings: EvaluatorSettings) -> None:
        super().__init__(data_info, [], settings.members)
        members, self.width, side = settings.members, settings.width, data_info.encoder.item
        self.context = Embed(data_info.encoder.context, members)
        self.item = Embed(side, members)
        self.counts = ClickCounts(data_info, members, settings.crosses)
        dense = partial(Dense, members, of_one_shape=data_info.even_lengths)
        self.from_context = dense(self.context.dim, self.width + FACTORS)
        self.from_item = dense(self.item.dim + self.counts.dim, self.width + FACTORS + 1)
        self.to_relevance = dense(self.width + FACTORS, 1 + TRAITS, gain=0.3)
        self.depths = DepthCounts(data_info, members)
        self.to_attention = dense(self.context.dim + self.depths.dim, BANDS, gain=0)

        categories = side.categories[:MOST_RELATED]
        numbers = [c for c in side.numeric if isinstance(c, Number)][:MOST_RELATED]
        self.codes, self.numbers = (
            [side.span(c).start for c in cs] for cs in (categories, numbers)
        )
        self.steps = NumberSteps(side, members) if numbers else None
        self.directions = Directions(side, MOST_RELATED)
        self.sizes = [
            1,
            TRAITS,
            BANDS,
            len(numbers),
            len(categories),
            sum(self.directions.sizes),
            1,
        ]
        self.view_dim = 1 + len(self.counts.of_values)
        self.paired = [n for n, c in enumerate(categories) if 1 < c.distinct <= MOST_PAIRED]
        self.pairs = nn.ModuleList(
            PairEffects(data_info, members, len(categories[n].vocabulary)) for n in self.paired
        )

        self.around = Surroundings(data_info)
        self.own = 3 + TRAITS + len(numbers)
        likenesses = len(categories) + len(self.directions.sizes)
        stated = self.around.dim(likenesses)
        described = (1 + WINDOWS) * self.own + likenesses + stated
        self.first = dense(described, HIDDEN, gain=0.5)
        self.second = dense(HIDDEN, HIDDEN)
        self.last = dense(HIDDEN, 2, gain=0.1)
        self.positions = SlotEmbedding(data_info.slots, members * (HIDDEN + 1))
        self.noise: float = (data_info.click_rate * data_info.rows) ** 0.5
        self.lasso = LASSO
        self._start_at_position_rates(data_info)

    @property
    def learning(self) -> Learning:
        return Learning(rate=1e-2)

    def embed(self, features: Encoded[Tensor]) -> Tensor:
        codes, numbers = features.item_codes.transpose(0, 1), features.item_numbers.transpose(0, 1)
        context = self.context(features.context_codes, features.context_numbers).transpose(1, 2)
        item = self.item(codes, numbers).permute(0, 3, 1, 2)
        user, user_factors = self.from_context(context)[:, :, None].split(
            [self.width, FACTORS], dim=1
        )
        known = self.from_item(item, self.counts(features))
        hidden, item_factors, linear = known.split([self.width, FACTORS, 1], dim=1)
        joint = self.to_relevance((user + hidden).relu(), user_factors * item_factors)
        relevance, traits = joint.float().split([1, TRAITS], dim=1)
        if self.steps and self.steps.used.any():
            relevance = relevance + self.steps(numbers)
        stated = [numbers[..., self.numbers], codes[..., self.codes].float()]
        shared = torch.cat([*stated, *self.directions(codes, numbers)], dim=-1).permute(2, 0, 1)
        attention = self.to_attention(context, self.depths(features)).float()[:, :, None]
        row = [
            relevance + 0.3 * linear,
            traits,
            attention.expand(-1, -1, relevance.shape[2], -1),
            shared.expand(self.size, -1, -1, -1),
            self.place_codes(features).transpose(1, 3),
        ]
        return torch.cat(row, dim=1).transpose(1, 3)

    def read(self, rows: Tensor, real: Tensor, slots: Tensor) -> Tensor:
        row, filled = self._parts(rows), real.T.float().contiguous()
        weights, likeness = self.around.weights(real), self._likeness(row)
        # First how each item fares among its neighbours, then what that does to the others.
        liking = row.relevance
        for pairs, codes in self._paired(row):
            liking = liking + pairs(codes, weights, filled)
        alone, attraction = row.relevance.sigmoid(), liking.sigmoid() * filled
        # Apart, because high relevance also betrays a keen user, and a neighbour's lift does not.
        own = [row.relevance + 1, 2 * alone, 8 * (attraction - alone), row.traits, row.numbers]
        itself = torch.cat(own, dim=1) * filled
        neighbours = [itself, over_windows(weights, itself), rivalry(likeness, weights, attraction)]
        stated = self.around(likeness, weights, filled)
        described = self.first(torch.cat(neighbours, dim=1), stated[None])
        moves = self.places.displacement(row.place[0, 0].detach().T.long(), slots)
        if self.training and ((slots == slots[:1]) | ~real).all() and real[0].all():
            slots = slots[:1]  # The usual case, whose gradient is much cheaper.
        by_slot = self.positions.at(slots).permute(2, 1, 0)
        by_slot = by_slot.reshape(self.size, HIDDEN + 1, *by_slot.shape[1:])
        position, visibility = by_slot.split([HIDDEN, 1], dim=1)
        hidden = (described + position.type_as(described)).relu()
        look, like = self.last(self.second(hidden).relu() + hidden).float().split(1, dim=1)
        look = look + (row.attention * bands(real).T[..., None]).sum(1, keepdim=True)
        clicks = torch.sigmoid(visibility + look) * torch.sigmoid(liking + like)
        return shifted(clicks[:, 0].transpose(1, 2), moves)

    def losses(self, batch: Batch, loss: str) -> Tensor:
        rows = self.embed(batch.features)
        return list_losses(
            self.read(rows, real_items(batch.features), batch.features.slots), batch, loss
        )

    @torch.no_grad()
    def freeze_for_refining(
        self, batches: Iterable[Batch], add_up: Callable[[Tensor], Tensor]
    ) -> bool:
        if steps := self.steps:
            misses = steps.used.new_zeros(2, len(steps.used))
            for batch in batches:
                real = real_items(batch.features)
                rows = self.embed(batch.features)
                predicted = self.read(rows, real, batch.features.slots)
                counts = real * batch.shares(self.size)[..., None]
                numbers = batch.features.item_numbers.transpose(0, 1)
                misses += steps.misses(numbers, (batch.clicks * counts).mT, (predicted * counts).mT)
            steps.use_clear(add_up(misses))
        own = (self.context, self.item, self.from_context, self.from_item, self.to_relevance)
        nn.ModuleList([*own, self.to_attention]).requires_grad_(False)
        self.lasso = LASSO / 5  # The relations that are left have shown their worth.
        return True

    def penalty(self) -> Tensor:
        """A group lasso scaled to the sampling noise drops relations that lack evidence."""
        size: Tensor = self.first.weight[:, self.own :].norm(dim=-1).sum()
        lasso = self.lasso * self.noise * size
        return sum((pairs.penalty() for pairs in self._tables()), super().penalty() + lasso)

    def relevance(self, rows: Tensor, slots: Tensor) -> Tensor:
        """The incoming place scales the chance of liking, as it scales that of a click.

        This stays in log-odds, as a chance near 1 would round differently in ONNX Runtime.
        """
        own, place_effect = rows[..., 0].mean(0), self.place_effect(rows)
        lost = (1 - place_effect.exp()).clamp(min=0)
        return own + place_effect - (lost * own.clamp(max=20).exp()).log1p()

    def views(self, features: Encoded[Tensor], rows: Tensor) -> Tensor:
        """An item that is clicked more than its score would have it may be all show."""
        counted = self.counts(features).mean(0)[self.counts.of_values]
        counted = counted.view(-1, rows.shape[2], rows.shape[1]).transpose(0, 2)
        return torch.cat([rows[..., :1].mean(0), counted], dim=-1)

    def relations(self, rows: Tensor) -> Tensor:
        row = self._parts(rows)
        likeness = self._likeness(row).permute(3, 0, 1, 2)
        effects = torch.zeros_like(likeness[:, :1]).repeat(1, 3, 1, 1)
        for pairs, codes in self._paired(row):
            effects = effects + pairs.between(codes)
        of_before, of_after, of_any = effects.unbind(1)
        if not self.around.looks_ahead:
            of_after = torch.zeros_like(of_after)
        both = [of_before.transpose(1, 2) + of_after, of_any + of_any.transpose(1, 2)]
        return torch.stack([*both, *likeness.unbind(1)], dim=-1)

    def _parts(self, rows: Tensor) -> Row:
        return Row(*rows.transpose(1, 3).contiguous().split(self.sizes, dim=1))

    def _tables(self) -> list[PairEffects]:
        return [pairs for pairs in self.pairs if isinstance(pairs, PairEffects)]

    def _paired(self, row: Row) -> Iterable[tuple[PairEffects, Tensor]]:
        return zip(self._tables(), (row.codes[0, n].detach() for n in self.paired), strict=True)

    def _likeness(self, row: Row) -> Tensor:
        """[features, candidates, candidates, batch]: equal values, or the cosine of two sets."""
        codes = row.codes[0].detach()
        known = torch.where(codes == MISSING, -1, codes)
        likeness = [(codes[:, :, None] == known[:, None]).float()]
        if self.directions.sizes:
            directions = row.directions[0].detach().transpose(0, 2).contiguous()
            for unit in directions.split(self.directions.sizes, dim=-1):
                likeness.append((unit @ unit.transpose(1, 2)).permute(1, 2, 0)[None])
        return torch.cat(likeness)

    @torch.no_grad()
    def _start_at_position_rates(self, data_info: DataInfo) -> None:
        rates = torch.tensor(data_info.click_rates).clamp(min=1e-4)
        liking = min(1.3 * float(rates[: data_info.usual_length].max()), 0.9)
        self.to_relevance.bias[..., 0] = log_odds(liking)
        visibility = (rates / liking).clamp(max=0.9).logit()
        self.positions.weight.view(-1, self.size, HIDDEN + 1)[..., -1] = visibility[:, None]


register_ensemble("default", lambda card: Relational(card.data_info, card.settings))
