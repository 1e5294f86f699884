"""The workers that train one network together. One alone needs no process group."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from evalgen.datasets.rows import list_lengths
from evalgen.features.arrays import Array


@dataclass(frozen=True)
class Workers:
    rank: int = 0
    size: int = 1

    def own_rows(self, shards: Sequence[Path]) -> Iterator[pl.DataFrame]:
        """This worker's part of the shards: the lists that start in its stretch of all the rows.

        The stretches are equally long however few or uneven the shards are, so no worker waits
        for another, and every list weighs the same in the mean of their gradients.
        """
        heights = [pl.scan_parquet(s, glob=False).select(pl.len()).collect().item() for s in shards]
        start, end = (sum(heights) * n // self.size for n in (self.rank, self.rank + 1))
        for shard, height in zip(shards, heights, strict=True):
            if max(start, 0) < min(end, height):
                rows = pl.read_parquet(shard, glob=False)
                bounds = np.append(0, list_lengths(rows).cumsum())
                first, last = bounds[bounds.searchsorted([start, min(end, height)])].tolist()
                yield rows[first:last]
            start, end = start - height, end - height

    def total(self, value: float) -> float:
        """The sum of every worker's `value`. All get the same, and so decide alike."""
        return self.add_up(torch.tensor(value, dtype=torch.float64)).item()

    def join(self, values: Array) -> Array:
        """Every worker's `values`, end to end."""
        if self.size == 1:
            return values
        sizes = torch.zeros(self.size, dtype=torch.int64)
        sizes[self.rank] = len(values)
        parts = [
            np.zeros((size, *values.shape[1:]), values.dtype)
            for size in self.add_up(sizes).tolist()
        ]
        parts[self.rank] = values
        return self.add_up(torch.from_numpy(np.concatenate(parts))).numpy()

    def in_step(self, objective: nn.Module) -> nn.Module:
        """The objective, with its gradients averaged over the workers."""
        if self.size == 1:
            return objective
        # No buffer changes in training, so none is sent at each step.
        return DistributedDataParallel(objective, forward_sync_buffers=False)

    def add_up(self, values: Tensor) -> Tensor:
        if self.size > 1:
            torch.distributed.all_reduce(values)
        return values


ALONE = Workers()
