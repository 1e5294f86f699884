"""Learning the surfaces of a log, and how often each of their slots is clicked and reached."""

import numpy as np
import polars as pl

from evalgen.features.arrays import Array
from evalgen.features.surfaces import MOST_SURFACES, Surface

LEAST_LISTS = 50
MOST_POSITIONS = 1000


def pooled(rows: pl.DataFrame) -> pl.DataFrame:
    """With no name in `surface` for the surfaces that are too rare to learn."""
    counts = rows.filter(rank=0)["surface"].drop_nulls().value_counts()
    common = counts.filter(pl.col("count") >= LEAST_LISTS).sort("count", "surface", descending=True)
    is_common = pl.col("surface").is_in(common["surface"].head(MOST_SURFACES).to_list())
    return rows.with_columns(pl.when(is_common).then("surface"))


def by_surface(rows: pl.DataFrame) -> list[pl.DataFrame]:
    """The commonest first. The nameless rest joins it if that is too rare as well."""
    first, *others = sorted(pooled(rows).partition_by("surface"), key=lambda own: -_lists(own))
    return [first, *(own for own in others if _lists(own) >= LEAST_LISTS)]


def fit_surfaces(parts: list[pl.DataFrame], scrolled_only: bool) -> list[Surface]:
    surfaces, first_slot = [], 0
    for rows in parts:
        lengths = rows["list"].rle().struct.field("len").to_numpy()
        usual = np.quantile(lengths, 0.95) if scrolled_only else np.bincount(lengths).argmax()
        positions = rows["position"].unique().sort().head(MOST_POSITIONS).to_list()
        surface = Surface(
            name=rows["surface"][0],
            usual_length=int(usual),
            positions=positions,
            first_slot=first_slot,
        )
        surfaces.append(surface)
        first_slot += len(positions)
    return surfaces


def reach(slots: Array, surfaces: list[Surface]) -> Array:
    """The share of each surface's users who get to each slot. They also pass its gaps."""
    shown = np.split(np.bincount(slots), [surface.first_slot for surface in surfaces[1:]])
    return np.concatenate([np.maximum.accumulate(own[::-1])[::-1] / own.max() for own in shown])


def _lists(rows: pl.DataFrame) -> int:
    return int((rows["rank"] == 0).sum())
