"""Raw feature values to arrays. Training and serving share this one definition."""

from collections.abc import Callable, Sequence
from functools import cached_property
from statistics import NormalDist
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from evalgen.inference.schema import MAX_SLOTS, Features, Strict
from evalgen.inference.surfaces import Surface

Array = NDArray[Any]
T = TypeVar("T")

MISSING = 0
TREATED = "_treated"
"""Marks a logged list that an A/B arm rearranged, with no word of where its items came in.

Its places are not the caller's, so the features of its items say more than they do in a request.
"""
CODE_LIMIT = 2**24
"""Codes stay below this, so that float32 holds them exactly."""


class Encoded(NamedTuple, Generic[T]):
    """A batch of requests or lists. The first item code is the id, and `MISSING` marks padding."""

    context_codes: T  # [batch, columns]
    context_numbers: T
    item_codes: T  # [batch, candidates, columns]
    item_numbers: T
    places: T  # [batch, candidates], in the incoming order, from 0
    slots: T  # [batch, slots], as `Surface` numbers them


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


Column = Annotated[Category | Tags | Number | Vector, Field(discriminator="kind")]


class Side(Strict):
    """The columns that describe the context, or those that describe an item. The id is first."""

    columns: list[Column]

    @cached_property
    def coded(self) -> list[Category | Tags]:
        return [column for column in self.columns if isinstance(column, Category | Tags)]

    @cached_property
    def numeric(self) -> list[Number | Vector]:
        return [column for column in self.columns if isinstance(column, Number | Vector)]

    def span(self, column: Column) -> slice:
        """Where a column lies among the codes, or among the numbers."""
        group: Sequence[Column] = self.coded if isinstance(column, Coded) else self.numeric
        start = sum(other.width for other in group[: group.index(column)])
        return slice(start, start + column.width)

    def encode(self, encode_column: Callable[[Column], Array]) -> tuple[Array, Array]:
        """Codes and numbers. A constant last number keeps the array from being empty."""
        codes = np.concatenate([encode_column(column) for column in self.coded], axis=1)
        numbers = [*map(encode_column, self.numeric), np.ones((len(codes), 1), np.float32)]
        return codes, np.concatenate(numbers, axis=1)


class Encoder(Strict):
    context: Side
    item: Side
    new_users: float = 0
    """The share of coming requests whose user the training lists will not hold."""
    surfaces: list[Surface] = []
    """The commonest first. Without any, as in format 1, the slots of every list count from 1."""
    implied: list[str] = []
    """The context's columns that are not declared features: the surface, and `TREATED`."""
    control: str | None = None
    """The name of the arm that shows the caller's own order, where `TREATED` is a column."""

    @cached_property
    def features(self) -> Features:
        declared = (c for c in self.context.columns[1:] if c.name not in self.implied)
        return Features(
            context={column.name: column.kind for column in declared},
            item={column.name: column.kind for column in self.item.columns[1:]},
        )

    def surface(self, name: str | None) -> Surface:
        """One that was not learnt is taken for the nameless one, or else for the commonest."""
        named = self._surfaces
        return named.get(name) or named.get(None) or self.surfaces[0]

    @cached_property
    def _surfaces(self) -> dict[str | None, Surface]:
        return {surface.name: surface for surface in self.surfaces or [_ANY_SURFACE]}

    def encode(
        self,
        context: dict[str, Any],
        items: Sequence[dict[str, Any]],
        length: int,
        surface: str | None = None,
        positions: Sequence[int] | None = None,
    ) -> Encoded[Array]:
        """One request as a batch of one. `context` holds the `user_id` too."""
        where = self.surface(surface)
        slots = where.first_slots(length)
        if positions and self.surfaces:
            slots = where.slots_at(positions[:length])
        if "surface" in self.implied:
            context = context | {"surface": where.name}
        elif self.features.context.get("surface") == "category":
            context = context | {"surface": context.get("surface") or surface}
        listed = (*self.item.encode(_from_records(items)), np.arange(len(items)), slots)
        return Encoded(*self.context.encode(_from_records([context])), *(a[None] for a in listed))


_ANY_SURFACE = Surface(name=None, usual_length=MAX_SLOTS, positions=[*range(1, MAX_SLOTS + 1)])


def _from_records(records: Sequence[dict[str, Any]]) -> Callable[[Column], Array]:
    return lambda column: column.encode([record.get(column.name) for record in records])


def _standard(raw: Array, centre: Array | float, scale: float, limit: float) -> Array:
    bounded: Array = np.minimum(np.maximum(raw, centre - limit * scale), centre + limit * scale)
    return (bounded - centre) / scale


def _hash(value: str | None) -> int:
    return crc32(str(value).encode(errors="surrogatepass"))
