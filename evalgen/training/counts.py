"""Filling count tables from the training lists, and looking them up for those same lists."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from evalgen.features.arrays import MISSING, Array
from evalgen.features.counts import CountTable, CountTables
from evalgen.models.counts import Counts, counts_in
from evalgen.models.evaluator import Evaluator
from evalgen.models.network import Batch
from evalgen.training.batches import Lists

BATCH_ROWS = 20_000
CPU = torch.device("cpu")


def fill_counts(evaluator: Evaluator, train: Lists) -> None:
    """Give the evaluator its tables. From then on, the batches of `train` come with counts."""
    declared = counts_in(evaluator)
    evaluator.counts = tables = CountTables({c.input: count(c, train) for c in declared})
    train.transforms += [partial(with_others_counts, c, tables[c.input]) for c in declared]


def count(counts: Counts, train: Lists) -> CountTable:
    """Over the lists of all workers. A member gets every list but those of its own fold.

    The keys are chosen in a pass of their own, so that each that is kept has all of its lists.
    Taking a list out of a total that it is not in would give its clicks away.
    """
    table = counts.table(_commonest_keys(counts, train))
    members, tallies = counts.row_shape
    by_fold = torch.zeros(len(table.totals), 1 + members, tallies, dtype=torch.float64)
    for batch in _batches(train):
        folds = (1 + batch.folds) * (batch.folds < members)
        cells = (_rows(table, batch) * (1 + members) + folds).flatten(1)
        counted = counts.tallies(batch).flatten(1).T.contiguous().double()
        for of_cross in cells[_distinct(table)]:
            by_fold.view(-1, tallies).index_add_(0, of_cross, counted)
    everything, totals = by_fold.sum(1), torch.from_numpy(table.totals)
    for member in range(members):
        totals[:, member] = everything - by_fold[:, 1 + member] * (members > 1)
    train.workers.add_up(totals)[-1] = 0
    return table


def with_counts(tables: CountTables, batch: Batch) -> Batch:
    """For lists that were not counted."""
    features = tables.added_to(batch.features.map(Tensor.numpy))
    return batch._replace(features=features.map(torch.from_numpy))


def with_others_counts(counts: Counts, table: CountTable, batch: Batch) -> Batch:
    """For lists that were counted: each sees the table as it would be without that list.

    A key that the table lacks has nothing to take out, such as that of a user who is made unknown.
    """
    rows = _rows(table, batch)
    members, tallies = counts.row_shape
    found = torch.from_numpy(table.totals).flatten(1).index_select(0, rows.flatten())
    # Laid out as the network will read it, with the batch innermost.
    totals = found.T.contiguous().view(members, tallies, *rows.shape)
    totals -= _sums_in_list(rows, counts.tallies(batch)[:, None] * (rows < len(table.keys)))
    inputs = {counts.input: totals.permute(4, 3, 2, 0, 1)}
    return batch._replace(features=batch.features.replace(**inputs))


def _sums_in_list(rows: Tensor, tallies: Tensor) -> Tensor:
    """`tallies` [tallies, crosses, slots, batch] summed over a list's slots that share a row."""
    ordered, places = rows.sort(dim=1)
    runs = (ordered.diff(dim=1, prepend=ordered[:, :1]) != 0).cumsum(1)
    groups = torch.empty_like(runs).scatter_(1, places, runs).expand_as(tallies)
    return torch.zeros_like(tallies).scatter_add_(2, groups, tallies).gather(2, groups)


def _commonest_keys(counts: Counts, train: Lists) -> Array:
    """Memory stays bounded, as the rarest keys are dropped along the way."""
    table, most = counts.table(np.zeros(0, np.uint64)), counts.most_keys
    is_single = table.crosses.sum(axis=0) == 1
    held, size = [], 0
    for batch in _batches(train):
        features = batch.features.map(Tensor.numpy)
        keys = table.keys_of(features)
        items = features.item_codes[:, : keys.shape[1], 0]
        keys = keys[items != MISSING]
        # A value weighs more than any of its crosses, and so outlasts them.
        for columns, weight in ((is_single, len(is_single)), (~is_single, 1)):
            distinct, showings = np.unique(keys[:, columns], return_counts=True)
            held.append((distinct, showings * weight))
            size += len(distinct)
        if size > 2 * most:
            held, size = [_heaviest(held, most)], most
    keys, weights = _heaviest(held, most)
    pooled = train.workers.join(keys.view(np.int64)).view(np.uint64), train.workers.join(weights)
    return _heaviest([pooled], most)[0]


def _heaviest(parts: list[tuple[Array, Array]], most: int) -> tuple[Array, Array]:
    """Distinct keys in rising order, and their summed weights."""
    keys, weights = map(np.concatenate, zip(*parts, strict=True))
    keys, inverse = np.unique(keys, return_inverse=True)
    weights = np.bincount(inverse, weights)
    if len(keys) <= most:
        return keys, weights
    kept = np.sort(weights.argpartition(-most)[-most:])
    return keys[kept], weights[kept]


def _rows(table: CountTable, batch: Batch) -> Tensor:
    """[crosses, slots, batch]"""
    rows = table.rows_of(table.keys_of(batch.features.map(Tensor.numpy)))
    return torch.from_numpy(np.ascontiguousarray(rows.T))


def _distinct(table: CountTable) -> list[int]:
    """A cross that the settings name twice is counted once."""
    return sorted(np.unique(table.crosses, axis=1, return_index=True)[1].tolist())


def _batches(train: Lists) -> Iterator[Batch]:
    size = max(1, BATCH_ROWS * train.lists // train.rows)
    return chain.from_iterable(train.batches(size, CPU))
