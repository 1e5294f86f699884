"""Shards as a stream of batches. Memory holds one shard, however long the log."""

import tempfile
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import torch

from evalgen.datasets.rows import EncodedLists, encode_lists, labels_of
from evalgen.datasets.slots import untreated
from evalgen.features.arrays import CODE_LIMIT, MISSING, Array, Encoded, Per
from evalgen.features.encoder import TREATED
from evalgen.features.hashes import CategoryHash
from evalgen.models.data_info import DataInfo
from evalgen.models.network import Batch
from evalgen.training.workers import ALONE, Workers

MOST_SLOTS = 50
"""Generators train on lists of up to this length."""
CANDIDATES_PER_SLOT = 3
"""And on at most so many real candidates, as a step's cost grows with their square."""


class Shard(NamedTuple):
    lists: EncodedLists
    labels: Array  # [rows, outcomes]
    shown: Array  # [lists]: how many of its rows. Any others are candidates that were not.
    folds: Array
    days: Array

    def batch(self, lists: Array) -> Batch:
        rows, real = self.lists.rows_of(lists)
        features = self.lists.padded(lists, rows, real).map(torch.from_numpy)
        parts = self.labels[rows] * real[..., None], self.folds[lists], self.days[lists]
        return Batch(features, *map(torch.from_numpy, parts))

    def requests(
        self, lists: Array, longest: int, scores: list[int], rng: np.random.Generator
    ) -> RequestBatch:
        """Where the logs hold no other candidates, other lists' items double each list.

        Those take the last item's `scores`, which are columns of the item numbers.
        """
        logged, lengths = self.lists.lengths[lists], self.shown[lists].clip(max=longest)
        is_whole = self.shown[lists] < logged
        kept = np.where(is_whole, np.minimum(logged, CANDIDATES_PER_SLOT * lengths), lengths)
        sizes = np.where(is_whole, kept, 2 * lengths)
        columns = np.arange(sizes.max())
        starts, counts = self.lists.starts[lists, None], kept[:, None]
        own = columns < counts
        others = rng.integers(len(self.labels), size=own.shape)
        rows = np.where(own, starts + columns, others)
        encoded = self.lists.padded(lists, rows, columns < sizes[:, None])
        lasts = starts + np.minimum(columns, counts - 1)
        encoded.item_numbers[..., scores] = self.lists.inputs.item_numbers[lasts][..., scores]
        encoded["places"] = _with_free_places(encoded.places, own)
        longest = lengths.max()
        labels = (self.labels[rows] * (columns < lengths[:, None])[..., None])[:, :longest]
        return RequestBatch(encoded.first_slots(longest), lengths, labels)

    def anonymise(self, share: float, rng: np.random.Generator) -> None:
        """Give a `share` of the lists a user whom neither the embeddings nor the counts know."""
        inputs, drawn = self.lists.inputs, rng.random(len(self.folds))
        chosen = (drawn < share) & (inputs.context_codes[:, 0] != MISSING)
        inputs.context_codes[chosen, 0] = CODE_LIMIT - 1 - drawn[chosen] * 1e6
        inputs.context_hashes[chosen, 0] += 1


class RequestBatch(NamedTuple):
    """Requests made from logged lists. Each list's own items come first, in their logged order."""

    encoded: Encoded[Array]
    lengths: Array
    labels: Array  # [batch, slots, outcomes]

    def halved(self) -> RequestBatch:
        """With only each list's own items, of which half are wanted."""
        encoded = self.encoded.select(Per.CANDIDATE, np.arange(self.lengths.max()))
        encoded.item_codes[np.arange(self.lengths.max()) >= self.lengths[:, None]] = MISSING
        lengths = (self.lengths + 1) // 2
        longest = lengths.max()
        return RequestBatch(encoded.first_slots(longest), lengths, self.labels[:, :longest])


class Lists:
    """Logged lists, encoded once into a nameless file that vanishes with the process.

    Each of several workers holds and batches its own part; `lists` and `rows` count all parts.
    """

    def __init__(
        self,
        shards: Sequence[Path],
        data_info: DataInfo,
        workers: Workers = ALONE,
        scores: Collection[str] = (),
        untreated_only: bool = False,
    ) -> None:
        encoder = data_info.encoder
        beside = shards[0].parent if shards else None  # The usual /tmp may be held in memory.
        self.file = tempfile.TemporaryFile(dir=beside)  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        self.workers, self.new_users = workers, encoder.new_users
        self.context = encoder.context
        spans = (encoder.item.span(c) for c in encoder.item.numeric if c.name in scores)
        self.scores = [column for span in spans for column in range(span.start, span.stop)]
        self.transforms: list[Callable[[Batch], Batch]] = []
        """Each adds inputs to a batch, while that is still on the CPU."""
        self.offsets: list[int] = []
        self.lists = self.rows = 0
        self.request_length = 1
        """The longest list to make a request of. The few that are longer are cut."""
        for rows in workers.own_rows(shards):
            kept = untreated(rows, encoder.features, data_info.control) if untreated_only else rows
            if kept.height:
                self._append(kept, data_info)
        self.own_lists = self.lists
        self.lists, self.rows = int(workers.total(self.lists)), int(workers.total(self.rows))

    def __len__(self) -> int:
        return self.lists

    def batches(
        self, size: int, device: torch.device, rng: np.random.Generator | None = None
    ) -> Iterator[list[Batch]]:
        """One pass, about `size` lists at a time, each time in pieces of like length.

        With an `rng`, the lists are shuffled and as many of their users get an unknown id as the
        service will meet. Otherwise a model learns from what a user did later, and takes every
        new user for one who never came back.
        """
        for shard, lists in self._selections(size, rng, self.new_users):
            yield [
                self._transformed(shard.batch(piece)).to(device)
                for piece in shard.lists.by_length(lists)
            ]

    def request_batches(self, slots: int, rng: np.random.Generator) -> Iterator[RequestBatch]:
        """Endless batches of requests, each with about so many `slots` to fill."""
        while self.lists:
            for shard, lists in self._selections(self.requests_for(slots), rng):
                requests = shard.requests(lists, self.request_length, self.scores, rng)
                self._clear_treated(requests.encoded)
                yield requests

    def requests_for(self, slots: int) -> int:
        return max(4, slots // self.request_length)

    def _transformed(self, batch: Batch) -> Batch:
        for transform in self.transforms:
            batch = transform(batch)
        return batch

    def _clear_treated(self, requests: Encoded[Array]) -> None:
        """No request is marked `TREATED`."""
        for number, column in enumerate(self.context.categories):
            if column.name == TREATED:
                requests.context_codes[:, self.context.span(column)] = MISSING
                requests.context_hashes[:, [number]] = CategoryHash(name=TREATED).encode([None])

    def _selections(
        self, size: int, rng: np.random.Generator | None, cold_start: float = 0
    ) -> Iterator[tuple[Shard, Array]]:
        shuffle = rng.permutation if rng else np.arange
        for offset in np.array(self.offsets, int)[shuffle(len(self.offsets))]:
            shard = self._read(offset)
            count = len(shard.shown)
            if rng and cold_start:
                shard.anonymise(cold_start, rng)
            for selection in np.array_split(shuffle(count), max(1, round(count / size))):
                yield shard, selection

    def _read(self, offset: int) -> Shard:
        self.file.seek(offset)
        lengths, starts, labels, *of_lists = (np.load(self.file) for _ in range(6))
        inputs = Encoded({name: np.load(self.file) for name in np.load(self.file).tolist()})
        lists = EncodedLists(lengths, starts, inputs)
        return Shard(lists, labels, *of_lists)

    def _append(self, rows: pl.DataFrame, data_info: DataInfo) -> None:
        lists = encode_lists(rows, data_info.encoder)
        folds = rows["_fold"].to_numpy() if "_fold" in rows.columns else np.full(rows.height, -1)
        self.offsets.append(self.file.tell())
        shown = np.add.reduceat(rows["position"].is_not_null().to_numpy(), lists.starts)
        labels = labels_of(rows, data_info.outcomes)
        of_lists = shown, folds[lists.starts], _days(rows[lists.starts])
        for array in (lists.lengths, lists.starts, labels, *of_lists):
            np.save(self.file, array)
        for array in (np.array([*lists.inputs]), *lists.inputs.values()):
            np.save(self.file, array)
        self.lists += len(lists.lengths)
        self.rows += rows.height
        most_are_within = int(np.quantile(shown, 0.95))
        self.request_length = max(self.request_length, min(most_are_within, MOST_SLOTS))


def _days(rows: pl.DataFrame) -> Array:
    if "timestamp" not in rows.columns:
        return np.zeros(rows.height, np.int32)
    return rows["timestamp"].cast(pl.Date).cast(pl.Int32).fill_null(0).clip(0).to_numpy()


def _with_free_places(places: Array, own: Array) -> Array:
    """The lists' `own` candidates keep their places, and the others get the first that are free."""
    columns = np.arange(places.shape[1])
    taken = ((places[..., None] == columns) & own[..., None]).any(axis=1)
    free = np.argsort(taken, axis=1, kind="stable")
    after = (columns - own.sum(axis=1, keepdims=True)).clip(min=0)
    return np.where(own, places, np.take_along_axis(free, after, axis=1))
