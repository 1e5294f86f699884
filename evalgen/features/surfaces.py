"""Where lists are shown: each surface, and the positions that its logs hold."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evalgen.schema.columns import Strict

MOST_SURFACES = 20
"""The rest are learnt as one."""


class Surface(Strict):
    name: str | None
    """None stands for the lists that name no surface, or a rare one."""
    usual_length: int
    positions: list[int]
    """In rising order. Each is a slot with effects of its own."""
    first_slot: int = 0
    """The slots of all surfaces are numbered in one run."""

    def slots_at(self, positions: ArrayLike) -> NDArray[Any]:
        """A position that was never logged counts as the next that was, or else as the last."""
        return self._slots(np.searchsorted(self.positions, np.asarray(positions)))

    def first_slots(self, count: int) -> NDArray[Any]:
        return self._slots(np.arange(count))

    def is_later_page(self, first_slots: NDArray[Any]) -> NDArray[Any]:
        return first_slots >= self.first_slot + self.usual_length

    def _slots(self, numbers: NDArray[Any]) -> NDArray[Any]:
        slots: NDArray[Any] = self.first_slot + np.minimum(numbers, len(self.positions) - 1)
        return slots
