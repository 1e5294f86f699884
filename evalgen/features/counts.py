"""Tables of counts, kept beside the networks and looked up for each request.

A category value's key is its hash, and a cross's key is the sum of its values' hashes, modulo
2**64. A table that holds a cross also holds each of its values. So a user's keys can be found
without the logs: the user's own hash, and those that are that hash plus another key of the table.
"""

from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from typing import Self
from zipfile import BadZipFile

import numpy as np

from evalgen.features.arrays import Array, Encoded

COUNTS = "counts.npz"
"""The file, in a model's folder and in a release."""


@dataclass(frozen=True, eq=False)
class CountTable:
    crosses: Array
    """[categories, crosses]: 1 where a cross takes a category, the context's before the item's.

    A cross may take a single category. A table that is per list has only the context's rows.
    """
    keys: Array
    """In rising order."""
    totals: Array
    """[keys + 1, members, tallies]. The last row is zero, and stands for every unknown key."""

    def keys_of(self, encoded: Encoded[Array]) -> Array:
        """[batch, candidates, crosses], with one candidate for all if the table is per list."""
        contexts = encoded.context_hashes.shape[-1]
        keys: Array = encoded.context_hashes[:, None] @ self.crosses[:contexts]
        if len(self.crosses) > contexts:
            keys = keys + encoded.item_hashes @ self.crosses[contexts:]
        return keys

    def rows_of(self, keys: Array) -> Array:
        """Most keys are found at one stroke through the index, and the rest by binary search."""
        if not len(self.keys):
            return np.zeros(keys.shape, np.int32)
        wanted, (shift, index) = keys.ravel(), self._index
        rows = index.take((wanted >> shift).view(np.int64))
        further = (self.keys.take(rows, mode="clip") < wanted).nonzero()
        rows[further] = self.keys.searchsorted(wanted[further])
        rows[self.keys.take(rows, mode="clip") != wanted] = len(self.keys)
        return rows.reshape(keys.shape)

    def look_up(self, encoded: Encoded[Array]) -> Array:
        """[batch, candidates, crosses, members, tallies]"""
        return self.totals.take(self.rows_of(self.keys_of(encoded)), axis=0)

    @cached_property
    def _index(self) -> tuple[np.uint64, Array]:
        """How to get a key's leading bits, and for each value of those the first row to try."""
        bits = len(self.keys).bit_length() + 1
        shift = np.uint64(64 - bits)
        sizes = np.bincount((self.keys >> shift).view(np.int64), minlength=2**bits)
        return shift, (sizes.cumsum() - sizes).astype(np.int32)


class CountTables(dict[str, CountTable]):
    """Each under the name of the input that it gives."""

    def added_to(self, encoded: Encoded[Array]) -> Encoded[Array]:
        """Counts that are there already are kept."""
        missing = {name: t.look_up(encoded) for name, t in self.items() if name not in encoded}
        return encoded.replace(**missing)

    def to_bytes(self) -> bytes:
        arrays = {f"{name}.{p}": getattr(table, p) for name, table in self.items() for p in _PARTS}
        np.savez(file := BytesIO(), allow_pickle=False, **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        try:
            arrays = dict(np.load(BytesIO(content)))
        except (BadZipFile, EOFError) as error:
            raise ValueError(f"{COUNTS} is damaged") from error
        names = dict.fromkeys(name.partition(".")[0] for name in arrays)
        return cls({name: CountTable(*(arrays[f"{name}.{p}"] for p in _PARTS)) for name in names})


_PARTS = ("crosses", "keys", "totals")
