"""The arrays that networks take, by name."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

MISSING = 0
CODE_LIMIT = 2**24
"""Codes stay below this, so that float32 holds them exactly."""


class Per(Enum):
    """What an input describes, and so its first axes."""

    LIST = auto()  # [batch, ...]
    CANDIDATE = auto()  # [batch, candidates, ...]
    SLOT = auto()  # [batch, slots, ...]


class Input:
    """Declares an attribute of `Encoded`. Its `per` is all that batching and export need."""

    def __init__(self, per: Per) -> None:
        self.per = per

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__[T](self, encoded: Encoded[T], owner: type) -> T:
        return encoded[self.name]


class Encoded[T](dict[str, T]):
    """A batch of requests or lists. The first item code is the id, and `MISSING` marks padding."""

    context_codes = Input(Per.LIST)
    context_numbers = Input(Per.LIST)
    context_hashes = Input(Per.LIST)
    """Of the categories' values, by which counts are looked up."""
    item_codes = Input(Per.CANDIDATE)
    item_numbers = Input(Per.CANDIDATE)
    item_hashes = Input(Per.CANDIDATE)
    places = Input(Per.CANDIDATE)
    """In the incoming order, from 0."""
    slots = Input(Per.SLOT)
    """As `Surface` numbers them."""
    click_counts = Input(Per.CANDIDATE)
    depth_counts = Input(Per.LIST)

    @classmethod
    def per(cls, name: str) -> Per:
        declared: Input = vars(cls)[name]
        return declared.per

    def replace(self, **inputs: T) -> Encoded[T]:
        return Encoded(self, **inputs)

    def map[U](self, change: Callable[[T], U]) -> Encoded[U]:
        return Encoded({name: change(values) for name, values in self.items()})

    def select(self: Encoded[Array], per: Per, kept: Array | slice) -> Encoded[Array]:
        """The same requests with only some of their candidates, or of their slots."""
        return self.replace(**{n: a[:, kept] for n, a in self.items() if self.per(n) is per})

    def first_slots(self: Encoded[Array], count: int) -> Encoded[Array]:
        return self.select(Per.SLOT, slice(count))
