"""What every kind of feature must say about itself. The kinds are in `kinds.py`."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self
from zlib import crc32

from pydantic_core import CoreSchema

from evalgen.features.arrays import CODE_LIMIT, MISSING, Array
from evalgen.schema.columns import Kind, Strict
from evalgen.schema.spelling import spelled, spelled_category
from evalgen.settings.serving import Limits

LEAST_SHOWINGS = 20
"""Rarer values get no embedding. The default evaluator still counts their clicks."""
MOST_EMBEDDED = 100_000


class ColumnType(NamedTuple):
    """How a column of a log is read, in DuckDB's SQL. `@` stands for the parsed value."""

    parsed: str
    """What a file's values are parsed to: `VARCHAR`, `DOUBLE`, `VARCHAR[]` or `DOUBLE[]`."""
    expected: str = ""
    """What the user is told that a value should be. Without it, no value breaks its row."""
    valid: str = "@ IS NOT NULL"
    value: str = "@"
    """What is kept of a valid value."""
    stored: str | None = None
    """The type of `value`, if that is another."""

    @property
    def sql(self) -> str:
        return self.stored or self.parsed

    def is_valid(self, parsed: str) -> str:
        return self.valid.replace("@", parsed)

    def value_of(self, parsed: str) -> str:
        checked = f"CASE WHEN {self.valid} THEN {self.value} END" if self.expected else self.value
        return f"({checked})".replace("@", parsed)


class Sample(Protocol):
    """A fair sample of one feature's logged values, less the missing ones."""

    @property
    def growth(self) -> float:
        """How many logged rows there are for each that was sampled."""

    def values(self, most: int | None = None) -> Array: ...

    def lengths(self) -> Array:
        """Of each value, if they are lists."""

    def counts(self, most: int) -> tuple[list[str], Array]:
        """The `most` commonest values, or elements of lists, and the counts of all in order."""


class Feature(Strict):
    """A class is a kind of feature. An instance is one feature, fitted to the logs."""

    name: str
    if TYPE_CHECKING:  # Each kind has these, as fields or as properties.

        @property
        def kind(self) -> Kind: ...

        @property
        def width(self) -> int:
            """How many codes or numbers `encode` makes of a value."""

    column_type: ClassVar[ColumnType]
    dtype: ClassVar[Any]
    """The Python type of a value, in a shard and in a checked request."""
    example: ClassVar[object]
    """A value for the request that the OpenAPI page shows."""
    comparable: ClassVar[bool] = True
    """Whether caps and gaps can go by it."""
    fixed_length: ClassVar[bool] = False
    """Whether all values are lists of one length, which is then the `width`."""

    @classmethod
    @abstractmethod
    def request_schema(cls, limits: Limits, length: int | None = None) -> CoreSchema:
        """Checks a caller's value and spells it as a log does. `length` is the fixed one."""

    @classmethod
    @abstractmethod
    def fit(cls, name: str, sample: Sample) -> Self: ...

    @abstractmethod
    def encode(self, values: Any) -> Array:
        """[values, width], from a sequence in which None is a missing value."""


class Coded(Feature):
    """A feature that networks take as codes to embed. They take any other as numbers."""

    vocabulary: list[str]
    """The values logged often enough to earn an embedding."""
    distinct: int

    @classmethod
    def counted(cls, name: str, sample: Sample, **fields: Any) -> Self:
        """With the vocabulary that the sample's counts give."""
        values, counts = sample.counts(MOST_EMBEDDED)
        common = (counts >= max(LEAST_SHOWINGS / int(sample.growth), 3)).sum()
        # Values seen once in the sample stand for as many again in each like part of the rest.
        distinct = len(counts) + int((counts == 1).sum() * (sample.growth - 1))
        return cls(name=name, vocabulary=values[:common], distinct=distinct, **fields)

    @cached_property
    def index(self) -> dict[str | None, int]:
        """Format 1 kept values as they were logged, so its `2.0` answers to `2` as well."""
        codes = {value: code for code, value in enumerate(self.vocabulary, 1)}
        spell = spelled if self.name in ("item_id", "user_id") else spelled_category
        respelt = {spell(value): code for value, code in reversed(codes.items())}
        return respelt | codes | {None: MISSING}

    def codes(self, values: Sequence[str | None]) -> list[int]:
        """Other values are hashed past the vocabulary, so equal ones still match each other."""
        index, first = self.index, 1 + len(self.vocabulary)
        return [
            index[value] if value in index else first + _hash(value) % (CODE_LIMIT - first)
            for value in values
        ]


def _hash(value: str | None) -> int:
    return crc32(str(value).encode(errors="surrogatepass"))
