"""The kinds of feature."""

from collections.abc import Sequence
from functools import cached_property
from statistics import NormalDist
from typing import Annotated, Literal
from zlib import crc32

import numpy as np
from pydantic import Field

from evalgen.features.arrays import CODE_LIMIT, MISSING, Array
from evalgen.schema.columns import Strict


class Coded(Strict):
    name: str
    vocabulary: list[str]
    """The values logged often enough to earn an embedding."""
    distinct: int

    @cached_property
    def index(self) -> dict[str | None, int]:
        return {value: code for code, value in enumerate([None, *self.vocabulary])}

    def codes(self, values: Sequence[str | None]) -> list[int]:
        """Other values are hashed past the vocabulary, so equal ones still match each other."""
        index, first = self.index, len(self.index)
        return [
            index[value] if value in index else first + _hash(value) % (CODE_LIMIT - first)
            for value in values
        ]


class Category(Coded):
    kind: Literal["category"] = "category"
    width: Literal[1] = 1

    def encode(self, values: Sequence[str | None]) -> Array:
        return np.array(self.codes(values), np.int32)[:, None]


class Tags(Coded):
    kind: Literal["tags"] = "tags"
    width: int

    def encode(self, values: Sequence[Sequence[str] | None]) -> Array:
        """Keep each item's commonest tags, whatever their order."""
        codes = np.zeros((len(values), self.width), np.int32)
        for row, tags in zip(codes, values, strict=True):
            kept = sorted(set(self.codes(tags or ())) - {MISSING})[: self.width]
            row[: len(kept)] = kept
        return codes


class Number(Strict):
    """A number as its rank, as its softened distance from the median, and as a missing flag."""

    kind: Literal["number"] = "number"
    width: Literal[3] = 3
    name: str
    knots: list[float]
    shares: list[float]
    """The share of logged values below each knot."""
    centre: float
    scale: float

    @cached_property
    def curve(self) -> tuple[Array, Array]:
        return np.array(self.knots), np.array([NormalDist().inv_cdf(s) for s in self.shares])

    def encode(self, values: Sequence[float | None] | Array) -> Array:
        raw = np.asarray(values, np.float64)
        missing = np.isnan(raw)
        encoded = np.empty((len(raw), 3), np.float32)
        encoded[:, 0] = np.interp(raw, *self.curve)
        encoded[:, 1] = np.arcsinh(_standard(raw, self.centre, self.scale, limit=100))
        encoded[missing] = 0
        encoded[:, 2] = missing
        return encoded


class Vector(Strict):
    kind: Literal["vector"] = "vector"
    name: str
    centre: list[float]
    scale: float

    @property
    def width(self) -> int:
        return len(self.centre)

    def encode(self, values: Sequence[Sequence[float] | None]) -> Array:
        """A missing vector is the average one, and so is one of another length than was logged."""
        filled = [v if v is not None and len(v) == self.width else self.centre for v in values]
        raw = np.array(filled, np.float64).reshape(len(values), self.width)
        return _standard(raw, np.array(self.centre), self.scale, limit=8).astype(np.float32)


Feature = Annotated[Category | Tags | Number | Vector, Field(discriminator="kind")]


def _standard(raw: Array, centre: Array | float, scale: float, limit: float) -> Array:
    bounded: Array = np.minimum(np.maximum(raw, centre - limit * scale), centre + limit * scale)
    return (bounded - centre) / scale


def _hash(value: str | None) -> int:
    return crc32(str(value).encode(errors="surrogatepass"))
