"""Raw feature values to arrays. Training and serving share this one definition."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from evalgen.features.arrays import Array, Encoded, Per
from evalgen.features.base import Coded, Feature
from evalgen.features.hashes import CategoryHash
from evalgen.features.kinds import AnyFeature, Category
from evalgen.features.surfaces import Surface
from evalgen.schema.columns import MAX_SLOTS, Features, Strict

TREATED = "_treated"
"""Marks a logged list that an A/B arm rearranged, with no word of where its items came in.

Its places are not the caller's, so the features of its items say more than they do in a request.
"""

EncodeColumn = Callable[[Feature], Array]
"""Applies a column to its raw values, from a request or from a frame."""


class FeatureGroup(Strict):
    """The features that describe the context, or those that describe an item. The id is first."""

    columns: list[AnyFeature]

    @cached_property
    def coded(self) -> list[Coded]:
        return [column for column in self.columns if isinstance(column, Coded)]

    @cached_property
    def numeric(self) -> list[Feature]:
        return [column for column in self.columns if not isinstance(column, Coded)]

    @cached_property
    def categories(self) -> list[Category]:
        return [column for column in self.columns if isinstance(column, Category)]

    def span(self, column: Feature) -> slice:
        """Where a column lies among the codes, or among the numbers."""
        group: Sequence[Feature] = self.coded if isinstance(column, Coded) else self.numeric
        start = sum(other.width for other in group[: group.index(column)])
        return slice(start, start + column.width)

    def encode(self, encode_column: EncodeColumn) -> tuple[Array, Array]:
        """Codes and numbers. A constant last number keeps the array from being empty."""
        codes = np.concatenate([encode_column(column) for column in self.coded], axis=1)
        numbers = [*map(encode_column, self.numeric), np.ones((len(codes), 1), np.float32)]
        return codes, np.concatenate(numbers, axis=1)

    def hashes(self, encode_column: EncodeColumn) -> Array:
        """A column for each of the `categories`."""
        return np.concatenate([encode_column(column) for column in self._hashers], axis=1)

    @cached_property
    def _hashers(self) -> list[CategoryHash]:
        return [CategoryHash(name=column.name) for column in self.categories]


class Encoder(Strict):
    context: FeatureGroup
    item: FeatureGroup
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

    def encode_columns(self, context: EncodeColumn, item: EncodeColumn) -> Encoded[Array]:
        """The inputs that come of feature values, with a row for each context or each item."""
        inputs = Encoded(
            context_hashes=self.context.hashes(context), item_hashes=self.item.hashes(item)
        )
        inputs["context_codes"], inputs["context_numbers"] = self.context.encode(context)
        inputs["item_codes"], inputs["item_numbers"] = self.item.encode(item)
        return inputs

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
        inputs = self.encode_columns(_from_records([context]), _from_records(items))
        inputs.update(places=np.arange(len(items)), slots=slots)
        return inputs.replace(
            **{n: a[None] for n, a in inputs.items() if inputs.per(n) != Per.LIST}
        )

    def example(self) -> Encoded[Array]:
        """The smallest request, which shows the type and shape of each input."""
        return self.encode({}, [{"item_id": ""}], 1)


_ANY_SURFACE = Surface(name=None, usual_length=MAX_SLOTS, positions=[*range(1, MAX_SLOTS + 1)])


def _from_records(records: Sequence[dict[str, Any]]) -> EncodeColumn:
    return lambda column: column.encode([record.get(column.name) for record in records])
