"""A category's values as 64-bit hashes. Unlike codes, they are the same in every release."""

from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2b

import numpy as np

from evalgen.features.arrays import Array
from evalgen.features.kinds import Category


class CategoryHash(Category):
    """Reads the raw values of the category that has its name."""

    vocabulary: list[str] = []
    distinct: int = 0

    def encode(self, values: Sequence[str | None]) -> Array:
        name = self.name
        return np.frombuffer(b"".join([_digest(name, value) for value in values]), "<u8")[:, None]


@lru_cache(2**16)
def _digest(name: str, value: str | None) -> bytes:
    """Stored count tables depend on it."""
    text = name if value is None else f"{name}\0{value}"
    return blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
