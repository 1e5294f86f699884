"""The arrays that networks take."""

from typing import Any, Generic, NamedTuple, TypeVar

from numpy.typing import NDArray

Array = NDArray[Any]
T = TypeVar("T")

MISSING = 0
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
