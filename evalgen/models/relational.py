"""The default evaluator: a strong model of each item, adjusted by its stated relations.

A click needs the user to look at the slot and to like the item there, so the prediction is a
product of those two chances. All members run in the same tensor operations.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from evalgen.inference.encoder import MISSING, Category, Encoded, Number, Tags
from evalgen.models.blueprint import Blueprint
from evalgen.models.counts import ClickCounts
from evalgen.models.layers import EMBEDDING_DIM, Dense, Embed, Positions, log_odds, real_items
from evalgen.models.network import Batch, Ensemble, list_losses
from evalgen.models.surroundings import Surroundings
from evalgen.settings.training import EvaluatorSettings

TRAITS = 3
PAIR_DIM = 12
TASTE_DIM = 16
HIDDEN = 32
MOST_RELATED = 12
"""Of each kind of item feature, the first so many are related across the list."""


class Row(NamedTuple):
    """The parts of a candidate's row."""

    appeal: Tensor  # its log-odds before position and company
    traits: Tensor  # learnt summaries that its neighbours see
    gives: Tensor  # its effect on another item is its `gives` times the other's `feels`
    feels: Tensor  # one vector for each of: the item before, the item after, the whole list
    numbers: Tensor
    codes: Tensor
    directions: Tensor  # a unit vector for each tags or vector feature


class Relational(Ensemble):
    def __init__(self, blueprint: Blueprint, settings: EvaluatorSettings) -> None:
        super().__init__()
        members, width, side = settings.members, settings.width, blueprint.encoder.item
        self.context = Embed(blueprint.encoder.context, members)
        self.item = Embed(side, members)
        self.counts = ClickCounts(blueprint, members, settings.crosses)
        self.from_context = Dense(members, self.context.dim, width + TASTE_DIM)
        self.from_item = Dense(members, self.item.dim + self.counts.dim, width + TASTE_DIM + 1)
        self.to_appeal = Dense(members, width + TASTE_DIM, 1 + TRAITS, gain=0.3)
        self.to_pairs = Dense(members, self.item.dim, 4 * PAIR_DIM, gain=0.3)

        numbers = [side.span(c).start for c in side.numeric if isinstance(c, Number)]
        codes = [side.span(c).start for c in side.coded if isinstance(c, Category)]
        self.numbers, self.codes = numbers[:MOST_RELATED], codes[:MOST_RELATED]
        self.sets = _set_spans(blueprint)[:MOST_RELATED]
        self.sizes = [1, TRAITS, PAIR_DIM, 3 * PAIR_DIM, len(self.numbers), len(self.codes)]
        self.sizes.append(sum(span.stop - span.start for span in self.sets))

        self.around = Surroundings(blueprint)
        inputs = self.around.dim(2 + TRAITS + len(self.numbers), len(self.codes) + len(self.sets))
        self.first = Dense(members, inputs, HIDDEN, gain=0.5)
        self.second = Dense(members, HIDDEN, HIDDEN)
        self.last = Dense(members, HIDDEN, 2, gain=0.1)
        self.positions = Positions(blueprint.slots, members * (HIDDEN + 1))
        self._start_at_position_rates(blueprint, members)

    def count(self, batches: Iterable[Batch]) -> None:
        self.counts.count(batches)

    def embed(self, features: Encoded[Tensor], counted: Batch | None = None) -> Tensor:
        context = self.context(features.context_codes, features.context_numbers)
        item = self.item(features.item_codes, features.item_numbers)
        known = torch.cat([item, self.counts(features, counted)], dim=-1)
        width = self.to_appeal.weight.shape[1] - TASTE_DIM
        user, taste = self.from_context(context)[:, :, None].split([width, TASTE_DIM], dim=-1)
        hidden, flavour, linear = self.from_item(known).split([width, TASTE_DIM, 1], dim=-1)
        joint = torch.cat([(user + hidden).relu(), taste * flavour], dim=-1)
        appeal, traits = self.to_appeal(joint).split([1, TRAITS], dim=-1)
        numbers, codes = features.item_numbers[..., self.numbers], features.item_codes
        stated = torch.cat([numbers, codes[..., self.codes].float()], dim=-1)
        parts = [appeal + 0.3 * linear, traits, self.to_pairs(item)]
        parts.append(stated.expand(item.shape[0], -1, -1, -1))
        parts += [nn.functional.normalize(item[..., span], dim=-1) for span in self.sets]
        return torch.cat(parts, dim=-1)

    def read(self, rows: Tensor, real: Tensor) -> Tensor:
        row = Row(*rows.split(self.sizes, dim=-1))
        values = torch.cat([row.appeal + 1, row.appeal.sigmoid(), row.traits, row.numbers], dim=-1)
        around, company = self.around(values, self._likeness(row), row.gives, real)
        members = self.first.weight.shape[0]
        by_slot = self.positions.first(real).view(-1, members, HIDDEN + 1).transpose(0, 1)
        position, visibility = by_slot[:, None].split([HIDDEN, 1], dim=-1)
        hidden = (self.first(around) + position).relu()
        look, like = self.last(self.second(hidden).relu() + hidden).split(1, dim=-1)
        pairs = (company * row.feels).sum(-1, keepdim=True)
        return ((visibility + look).sigmoid() * (row.appeal + like + pairs).sigmoid())[..., 0]

    def losses(self, batch: Batch, loss: str) -> Tensor:
        rows = self.embed(batch.features, counted=batch if self.training else None)
        return list_losses(self.read(rows, real_items(batch.features)), batch, loss)

    def appeal(self, rows: Tensor) -> Tensor:
        return rows[..., 0].mean(0)

    def relations(self, rows: Tensor) -> Tensor:
        row = Row(*rows.split(self.sizes, dim=-1))
        gives = row.gives.permute(1, 2, 0, 3).flatten(2) / self.first.weight.shape[0]
        before, after, anywhere = (
            gives @ feels.permute(1, 0, 3, 2).flatten(1, 2)
            for feels in row.feels.split(PAIR_DIM, dim=-1)
        )
        effects = [before, after.transpose(1, 2), anywhere + anywhere.transpose(1, 2)]
        return torch.stack([*effects, *self._likeness(row).unbind(1)], dim=-1)

    def _likeness(self, row: Row) -> Tensor:
        """[batch, features, candidates, candidates]: equal values, or the cosine of two sets."""
        codes = row.codes[0].transpose(1, 2)
        known = torch.where(codes == MISSING, -1, codes)
        likeness = [(codes[..., None] == known[..., None, :]).float()]
        if self.sets:
            widths = [span.stop - span.start for span in self.sets]
            for unit in row.directions.split(widths, dim=-1):
                likeness.append((unit @ unit.transpose(-1, -2)).mean(0)[:, None])
        return torch.cat(likeness, dim=1)

    @torch.no_grad()
    def _start_at_position_rates(self, blueprint: Blueprint, members: int) -> None:
        rates = torch.tensor(blueprint.click_rates).clamp(min=1e-4)
        liking = min(1.3 * float(rates[: blueprint.usual_length].max()), 0.9)
        self.to_appeal.bias[..., 0] = log_odds(liking)
        self.positions.weight.view(-1, members, HIDDEN + 1)[..., -1] = (
            (rates / liking).clamp(max=0.9).logit()[:, None]
        )


def _set_spans(blueprint: Blueprint) -> list[slice]:
    """Where each tags or vector feature lies in an item's embedding."""
    side = blueprint.encoder.item
    spans = [
        slice(place * EMBEDDING_DIM, (place + 1) * EMBEDDING_DIM)
        for place, column in enumerate(side.coded)
        if isinstance(column, Tags)
    ]
    start = len(side.coded) * EMBEDDING_DIM
    vectors = [side.span(column) for column in side.numeric if not isinstance(column, Number)]
    return spans + [slice(start + span.start, start + span.stop) for span in vectors]
