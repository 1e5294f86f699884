"""Fitting features to a sample of the training lists."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from evalgen.features.arrays import Array
from evalgen.features.base import Feature
from evalgen.features.encoder import FeatureGroup
from evalgen.features.kinds import KINDS
from evalgen.schema.columns import Kind


def fit_features(rows: pl.LazyFrame, kinds: Mapping[str, Kind], growth: float) -> FeatureGroup:
    """One column is read at a time, so that wide logs need no more memory than narrow ones."""
    logged = rows.collect_schema()

    def fit(name: str, kind: type[Feature]) -> Feature:
        column = rows if name in logged else pl.LazyFrame(schema={name: kind.dtype})
        return kind.fit(name, _Sample(column.select(value=name).drop_nulls(), growth))

    return FeatureGroup(columns=[fit(name, KINDS[kind]) for name, kind in kinds.items()])


@dataclass(frozen=True)
class _Sample:
    column: pl.LazyFrame
    growth: float

    def values(self, most: int | None = None) -> Array:
        return self.column.slice(0, most).collect(engine="streaming").to_series().to_numpy()

    def lengths(self) -> Array:
        return self._whole.list.len().to_numpy()

    def counts(self, most: int) -> tuple[list[str], Array]:
        single = self._whole.explode().drop_nulls() if self._whole.dtype == pl.List else self._whole
        counts = single.value_counts().sort("count", "value", descending=True)
        return counts["value"].head(most).to_list(), counts["count"].to_numpy()

    @cached_property
    def _whole(self) -> pl.Series:
        return self.column.collect(engine="streaming").to_series()
