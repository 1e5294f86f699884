"""Building blocks. Axes are named `members`, `batch`, `candidates`, `slots` and `dim`."""

import math
from typing import Self

import torch
from torch import Tensor, nn

from evalgen.features.arrays import MISSING, Encoded
from evalgen.features.encoder import FeatureGroup
from evalgen.models.hardware import quickest_float

EMBEDDING_DIM = 12
SPARSE_FROM = 400_000
"""A table with more weights than this gets sparse gradients, so a step costs only its rows."""


def real_items(features: Encoded[Tensor]) -> Tensor:
    """[batch, candidates], false for padding."""
    return features.item_codes[..., 0] != MISSING


def take(values: Tensor, indices: Tensor) -> Tensor:
    """Each request's own `values` [batch, candidates, ...] at `indices` [batch, ...]."""
    starts = torch.arange(values.shape[0], device=values.device) * values.shape[1]
    flat = indices + starts.view(-1, *[1] * (indices.dim() - 1))
    picked = values.flatten(0, 1).index_select(0, flat.flatten())
    return picked.view(*indices.shape, *values.shape[2:])


def log_odds(probability: float) -> float:
    return math.log(probability / (1 - probability))


class IdEmbedding(nn.Embedding):
    """Weights looked up by id. They start small and decay fast, as most ids are rarely seen."""

    def __init__(self, rows: int, dim: int) -> None:
        super().__init__(rows, dim, sparse=rows * dim > SPARSE_FROM)
        nn.init.normal_(self.weight, std=0.02)

    def forward(self, ids: Tensor) -> Tensor:
        if self.sparse:
            return super().forward(ids)
        # The same rows, with a gradient that takes a third of the time.
        return self.weight.index_select(0, ids.flatten()).view(*ids.shape, self.embedding_dim)


class SlotEmbedding(nn.Embedding):
    """One vector for each slot. Slots past the last that was logged share its vector."""

    def __init__(self, slots: int, dim: int) -> None:
        super().__init__(slots, dim)
        nn.init.normal_(self.weight, std=0.1)

    @classmethod
    def fixed(cls, values: list[float]) -> Self:
        """One given number for each slot."""
        positions = cls(len(values), 1).requires_grad_(False)
        positions.weight.copy_(torch.tensor(values)[:, None])
        return positions

    def at(self, slots: Tensor) -> Tensor:
        """[batch, slots, dim]"""
        return self.forward(slots.clamp(max=self.num_embeddings - 1))


class Dense(nn.Module):
    """A linear layer for each member, applied to [members, dim, ...] in one product.

    If its batches are `of_one_shape`, it trains in bfloat16 where the hardware has that: a kernel
    is compiled for each new shape. It always predicts in float32.
    """

    def __init__(
        self, members: int, inputs: int, outputs: int, gain: float = 1, *, of_one_shape: bool
    ) -> None:
        super().__init__()
        self.of_one_shape = of_one_shape
        self.weight = nn.Parameter(torch.randn(members, inputs, outputs) * gain / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, *parts: Tensor) -> Tensor:
        """The input may come in parts, which saves joining them and any unneeded gradient."""
        members, _, outputs = self.weight.shape
        quick = self.training and self.of_one_shape
        dtype = quickest_float(self.weight.device) if quick else torch.float32
        total, start = self.bias.to(dtype).transpose(1, 2), 0
        for part in parts:
            weight = self.weight[:, start : (start := start + int(part.shape[1]))].to(dtype)
            total = total.baddbmm(
                weight.transpose(1, 2), part.flatten(2).to(dtype).expand(members, -1, -1)
            )
        return total.view(members, outputs, *parts[0].shape[2:])


class Embed(nn.Module):
    """One side's codes and numbers as a vector for each member: [members, ..., dim].

    It holds an embedding for each category, the mean embedding of each set of tags, and then
    the numbers as they are.
    """

    last_codes: Tensor
    offsets: Tensor

    def __init__(self, side: FeatureGroup, members: int = 1) -> None:
        super().__init__()
        self.side, self.members = side, members
        self.dim = EMBEDDING_DIM * len(side.coded) + sum(c.width for c in side.numeric) + 1
        # Each column has a row for "missing", its vocabulary, and a row for all other values.
        sizes = torch.tensor([len(column.vocabulary) + 2 for column in side.coded])
        widths = torch.tensor([column.width for column in side.coded])
        rows = int(sizes.sum())
        self.table = IdEmbedding(members * rows, EMBEDDING_DIM)
        offsets = (sizes.cumsum(0) - sizes).repeat_interleave(widths)
        self.register_buffer("offsets", offsets + rows * torch.arange(members)[:, None, None])
        self.register_buffer("last_codes", (sizes - 1).repeat_interleave(widths))

    def forward(self, codes: Tensor, numbers: Tensor) -> Tensor:
        flat = codes.flatten(0, -2).long()
        vectors = self.table(torch.minimum(flat, self.last_codes) + self.offsets)
        if any(column.width > 1 for column in self.side.coded):
            widths = [column.width for column in self.side.coded]
            parts = vectors.split(widths, dim=2), flat.split(widths, dim=1), widths
            columns = map(_pool, *parts, strict=True)
            vectors = torch.cat(list(columns), dim=2)
        shared = numbers.flatten(0, -2).expand(self.members, -1, -1)
        joined = torch.cat([vectors.flatten(2), shared], dim=-1)
        return joined.view(self.members, *codes.shape[:-1], self.dim)


def _pool(vectors: Tensor, codes: Tensor, width: int) -> Tensor:
    if width == 1:
        return vectors
    present = (codes != MISSING).to(vectors.dtype)[..., None]
    return (vectors * present / present.sum(1, keepdim=True).clamp(min=1).sqrt()).sum(2, True)
