"""Tells a property of an item or a user, such as a brand, from what changes with each list."""

from typing import NamedTuple

import polars as pl


class Standard(NamedTuple):
    """What it takes to count as a property."""

    recurring: float
    """The least share of rows whose id has come before."""
    steady: float
    """The least share of those that have the value which the id had last."""


PROVEN = Standard(recurring=0.5, steady=1)
"""For clearing a column of suspicion: a leak is steady too, where few rows are clicked."""
PLAUSIBLE = Standard(recurring=0, steady=0.8)
"""For filling in what a caller leaves out: a price is a property, though it changes at times."""


def is_property(
    rows: pl.DataFrame | pl.LazyFrame, name: str, of: str, standard: Standard = PROVEN
) -> bool:
    """Whether the ids in the column `of` keep their value of `name`. Null counts as a value."""
    known = rows.lazy().drop_nulls(of)
    hashed = known.select(pl.col("^timestamp$"), id=pl.col(of).hash(), value=pl.col(name).hash())
    in_order = hashed.sort("id", pl.col("^timestamp$"), maintain_order=True)
    again, same = (pl.col(each).eq_missing(pl.col(each).shift()) for each in ("id", "value"))
    recurs = again.mean().fill_null(0) >= standard.recurring
    is_steady = same.filter(again).mean().fill_null(1) >= standard.steady
    return bool(in_order.select(recurs & is_steady).collect().item())
