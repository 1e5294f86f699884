"""The kinds of feature. To add one, write and list its class here, and name it in `Kind`."""

from collections.abc import Sequence
from functools import cached_property, reduce
from operator import or_
from statistics import NormalDist
from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
from pydantic import Field
from pydantic_core import CoreSchema
from pydantic_core.core_schema import list_schema

from evalgen.features.arrays import MISSING, Array
from evalgen.features.base import Coded, ColumnType, Feature, Sample
from evalgen.features.spelling import NUMBER, category, then
from evalgen.settings.serving import Limits

MOST_TAGS = 16
KNOTS = 128
SAMPLE_VECTORS = 5_000
LARGEST = 1e100
"""Numbers are fitted as if none were larger, so that their sums and squares stay finite."""


class Category(Coded):
    kind: Literal["category"] = "category"
    width: Literal[1] = 1

    column_type = ColumnType("VARCHAR")
    dtype = str
    example = "a"

    @classmethod
    def request_schema(cls, limits: Limits, length: int | None = None) -> CoreSchema:
        return category(limits.text)

    @classmethod
    def fit(cls, name: str, sample: Sample) -> Self:
        return cls.counted(name, sample)

    def encode(self, values: Sequence[str | None]) -> Array:
        return np.array(self.codes(values), np.int32)[:, None]


class Tags(Coded):
    kind: Literal["tags"] = "tags"
    width: int

    column_type = ColumnType(
        "VARCHAR[]", "a list", value="list_filter(@, lambda tag: tag IS NOT NULL)"
    )
    dtype = list[str]
    example = ["a", "b"]

    @classmethod
    def request_schema(cls, limits: Limits, length: int | None = None) -> CoreSchema:
        tags = list_schema(Category.request_schema(limits), max_length=limits.tags, fail_fast=True)
        return then(lambda values: [*filter(None, values)], tags)

    @classmethod
    def fit(cls, name: str, sample: Sample) -> Self:
        lengths = sample.lengths()
        longest = np.quantile(lengths, 0.99, method="nearest") if len(lengths) else 1
        return cls.counted(name, sample, width=int(np.clip(longest, 1, MOST_TAGS)))

    def encode(self, values: Sequence[Sequence[str] | None]) -> Array:
        """Keep each item's commonest tags, whatever their order."""
        codes = np.zeros((len(values), self.width), np.int32)
        for row, tags in zip(codes, values, strict=True):
            kept = sorted(set(self.codes(tags or ())) - {MISSING})[: self.width]
            row[: len(kept)] = kept
        return codes


class Number(Feature):
    """A number as its rank, as its softened distance from the median, and as a missing flag."""

    kind: Literal["number"] = "number"
    width: Literal[3] = 3
    knots: list[float]
    shares: list[float]
    """The share of logged values below each knot."""
    centre: float
    scale: float

    column_type = ColumnType("DOUBLE", "a number", value="CASE WHEN isfinite(@) THEN @ END")
    dtype = float
    example = 0.5

    @classmethod
    def request_schema(cls, limits: Limits, length: int | None = None) -> CoreSchema:
        return NUMBER

    @classmethod
    def fit(cls, name: str, sample: Sample) -> Self:
        logged = sample.values().astype(np.float64).clip(-LARGEST, LARGEST)
        values = np.sort(logged if len(logged) else np.zeros(1))
        knots = np.unique(values[np.linspace(0, len(values) - 1, KNOTS).round().astype(int)])
        ranks = (values.searchsorted(knots, "left") + values.searchsorted(knots, "right")) / 2
        low, centre, high = (values[round(at * (len(values) - 1))] for at in (0.16, 0.5, 0.84))
        return cls(
            name=name,
            knots=knots.tolist(),
            shares=(ranks / len(values)).clip(1e-3, 1 - 1e-3).tolist(),
            centre=centre,
            scale=(high / 2 - low / 2) or values.std() or 1,
        )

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


class Vector(Feature):
    kind: Literal["vector"] = "vector"
    centre: list[float]
    scale: float

    column_type = ColumnType(
        "DOUBLE[]",
        "a list of finite numbers",
        valid="list_count(@) = len(@) AND isfinite(coalesce(list_sum(@), 0))",
        value="CASE WHEN len(@) > 0 THEN @ END",
    )
    dtype = list[float]
    example = None  # An invented vector would teach its length to the next ingest.
    comparable = False
    fixed_length = True

    @property
    def width(self) -> int:
        return len(self.centre)

    @classmethod
    def request_schema(cls, limits: Limits, length: int | None = None) -> CoreSchema:
        return list_schema(NUMBER, min_length=length or 1, max_length=length, fail_fast=True)

    @classmethod
    def fit(cls, name: str, sample: Sample) -> Self:
        """One scale for all axes keeps the angles. Long vectors shrink, not to drown the rest."""
        values = np.array([*sample.values(SAMPLE_VECTORS)] or [[0]], np.float64)
        sizes = np.abs(values).max(axis=1)
        wild = sizes / 1000 > (np.quantile(sizes, 0.99, method="lower") or LARGEST)
        values = values[~wild].clip(-LARGEST, LARGEST)  # They would flatten all the others.
        centre = values.mean(axis=0)
        scale = (values - centre).std() * max(1, values.shape[1] / 8) ** 0.5
        return cls(name=name, centre=centre.tolist(), scale=scale or 1)

    def encode(self, values: Sequence[Sequence[float] | None]) -> Array:
        """A missing vector is the average one, and so is one of another length than was logged."""
        filled = [v if v is not None and len(v) == self.width else self.centre for v in values]
        raw = np.array(filled, np.float64).reshape(len(values), self.width)
        return _standard(raw, np.array(self.centre), self.scale, limit=8).astype(np.float32)


def _standard(raw: Array, centre: Array | float, scale: float, limit: float) -> Array:
    raised: Array = np.maximum(raw, centre - limit * scale)
    bounded: Array = np.minimum(raised, centre + limit * scale)
    standard: Array = (bounded - centre) / scale
    return standard


KINDS: dict[str, type[Feature]] = {
    kind.model_fields["kind"].default: kind for kind in (Category, Number, Tags, Vector)
}

if TYPE_CHECKING:
    AnyFeature = Feature
else:  # In JSON, `kind` says which class a feature has.
    AnyFeature = Annotated[reduce(or_, KINDS.values()), Field(discriminator="kind")]
