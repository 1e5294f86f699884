"""Linear predictors over all that is known of a candidate, several at once."""

from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor, nn

from evalgen.features.arrays import Encoded
from evalgen.features.encoder import Encoder, FeatureGroup
from evalgen.features.kinds import Category, Number

BINS = 10
"""A number's effect is a line, plus a step for each of these ranges of its rank."""
MOST_CROSSED, MOST_CROSSES = 50, 16
"""Columns with so few values are crossed, the context's with the item's."""


class Design(NamedTuple):
    """What the predictors read of each candidate: [..., fields] and [..., numbers]."""

    cells: Tensor
    numbers: Tensor


class Side(nn.Module):
    """The context's features or the item's, as levels from 0 and as numbers."""

    last_codes: Tensor
    logged: Tensor

    def __init__(self, side: FeatureGroup) -> None:
        super().__init__()
        numbers = [column for column in side.numeric if isinstance(column, Number)]
        coded = [(c, len(c.vocabulary) + 2) for c in side.coded for _ in range(c.width)]
        self.ranks = [side.span(column).start for column in numbers]
        self.names = [column.name for column, _ in coded] + [column.name for column in numbers]
        self.sizes = [size for _, size in coded] + [BINS] * len(numbers)
        self.crossed = [
            field
            for field, (column, size) in enumerate(coded)
            if field and isinstance(column, Category) and size <= MOST_CROSSED
        ] + [*range(len(coded), len(self.sizes))]
        amounts = [c for c in numbers if c.knots[0] >= 0 and len(c.knots) > 2]
        self.amounts = [side.span(column).start + 1 for column in amounts]
        self.groups = [
            f"{column.name} {part * isinstance(column, Number)}"
            for column in side.numeric
            for part in range(column.width)
        ] + [f"log {column.name}" for column in amounts]
        """For each number, a name that it shares with those that are as likely to matter."""
        logged = [(c.centre / c.scale, (c.knots[0] or c.knots[1]) / c.scale) for c in amounts]
        for name, values in {
            "last_codes": torch.tensor([size - 1 for _, size in coded]),
            "logged": torch.tensor(logged).view(-1, 2).T,
        }.items():
            self.register_buffer(name, values, persistent=False)

    def forward(self, codes: Tensor, numbers: Tensor) -> Design:
        levels, values = [torch.minimum(codes.long(), self.last_codes)], [numbers[..., :-1]]
        if self.ranks:
            levels.append((2 * numbers[..., self.ranks] + BINS / 2).clamp(0, BINS - 1).long())
        if self.amounts:  # With the logarithm of a price, revenue can be in proportion to it.
            centre, least = self.logged.unbind()
            rising = numbers[..., self.amounts].clamp(-6, 6).exp()
            values.append(torch.maximum(centre + (rising - 1 / rising) / 2, least).log())
        return Design(torch.cat(levels, dim=-1), torch.cat(values, dim=-1))


class Effects(nn.Module):
    """A weight for each value of each field, and one for each number.

    They are buffers, as `training/regression.py` solves for them and no gradient reaches them.
    """

    table: Tensor  # [cells, *shape]
    slopes: Tensor  # [numbers, *shape]
    starts: Tensor
    strides: Tensor

    def __init__(self, encoder: Encoder, views: int, shape: tuple[int, int]) -> None:
        """There are `shape` predictors. They also read so many `views` of the click model's."""
        super().__init__()
        self.context, self.item = context, item = Side(encoder.context), Side(encoder.item)
        pairs = [*product(context.crossed, item.crossed)][:MOST_CROSSES]
        self.firsts, self.seconds = [a for a, _ in pairs], [b for _, b in pairs]
        names = context.names + item.names + [f"{a} by {b}" for a, b in pairs]
        sizes = context.sizes + item.sizes + [context.sizes[a] * item.sizes[b] for a, b in pairs]
        size_of = dict(zip(names, sizes, strict=True))  # The codes of an item's tags share cells.
        self.sizes = [*size_of.values()]
        start_of = {name: sum(self.sizes[:field]) for field, name in enumerate(size_of)}
        self.context_cells = start_of[item.names[0]]
        self.groups = context.groups + item.groups + [f"view{view}" for view in range(views)]
        strides = torch.tensor([item.sizes[b] for _, b in pairs], dtype=torch.long)
        self.register_buffer("starts", torch.tensor([*map(start_of.get, names)]), persistent=False)
        self.register_buffer("strides", strides, persistent=False)
        self.register_buffer("table", torch.zeros(sum(self.sizes), *shape))
        self.register_buffer("slopes", torch.zeros(len(self.groups), *shape))

    def design(self, features: Encoded[Tensor], views: Tensor) -> Design:
        """[batch, candidates, ...]"""
        item = self.item(features.item_codes, features.item_numbers)
        of_list = self.context(features.context_codes, features.context_numbers)
        context = Design(*(part[:, None].expand(-1, views.shape[1], -1) for part in of_list))
        cells = [context.cells, item.cells]
        if self.firsts:
            firsts, seconds = context.cells[..., self.firsts], item.cells[..., self.seconds]
            cells.append(firsts * self.strides + seconds)
        numbers = torch.cat([context.numbers, item.numbers, views], dim=-1)
        return Design(torch.cat(cells, dim=-1) + self.starts, numbers)

    def forward(self, design: Design) -> Tensor:
        """[batch, candidates, *shape]"""
        looked_up = self.table.flatten(1)[design.cells].sum(2)
        total = looked_up + design.numbers @ self.slopes.flatten(1)
        return total.view(total.shape[0], total.shape[1], *self.table.shape[1:])
