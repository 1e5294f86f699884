"""Where each row came in and where it was shown: its incoming place, its surface and its slot."""

import numpy as np
import polars as pl

from evalgen.features.encoder import TREATED, Encoder
from evalgen.schema.columns import Features

PLACE = "_place"
"""A column of incoming places, from 0, that are exactly those that evalgen ranked with."""
MOST_TREATED = 0.9
"""With more lists than this in other arms, too few are left to learn the caller's order from."""
LEAST_TO_TELL = 5
"""A list this long that lacks the first two candidates most likely could not show them."""


def surface_of(types: pl.Schema, features: Features) -> pl.Expr:
    """Each row's surface. A column of that name is not it, if it describes items or is no text."""
    is_surface = "surface" not in features.item and types.get("surface") == pl.String
    return pl.col("surface") if is_surface else pl.repeat(None, pl.len(), dtype=pl.String)


def laid_out(rows: pl.DataFrame, features: Features) -> pl.DataFrame:
    """Each row's `list` and `rank` in it, from 0, its `surface` and `arm`, and both positions.

    A feature or a guardrail may have taken the name of one of these columns.
    """
    types, row = rows.schema, pl.int_range(pl.len())
    has_places = "incoming_position" not in features.kinds and (
        types.get("incoming_position", pl.Null).is_integer()
    )
    starts = pl.col("list_id").ne_missing(pl.col("list_id").shift())
    first, no_text = pl.when(starts).then(row).forward_fill(), pl.lit(None, pl.String)
    no_number = pl.lit(None, pl.Int64)
    return rows.select(
        "position",
        exact=PLACE if PLACE in types else no_number,
        list=starts.cum_sum() - 1,
        rank=row - first,
        surface=surface_of(types, features).gather(first),
        arm=pl.col("arm").cast(pl.String) if "arm" in types else no_text,
        incoming_position="incoming_position" if has_places else no_number,
    )


def treated(control: str | None) -> pl.Expr:
    """The column `TREATED` for rows that are laid out. It is empty where it does not hold."""
    unplaced = pl.coalesce("exact", "incoming_position").count().over("list") == 0
    is_other_arm = pl.col("arm") != pl.lit(control, pl.String)
    return pl.when(is_other_arm & unplaced).then(pl.lit("true")).alias(TREATED)


def untreated(rows: pl.DataFrame, features: Features, control: str) -> pl.DataFrame:
    """The lists whose incoming order is known, unless A/B arms rearranged nearly all of them."""
    is_known = laid_out(rows, features).select(treated(control).is_null()).to_series()
    return rows.filter(is_known) if is_known.sum() >= (1 - MOST_TREATED) * rows.height else rows


def locate(laid: pl.DataFrame, encoder: Encoder) -> pl.DataFrame:
    """Add each row's `slot`, its incoming `place` and whether it is on a `later` page."""
    names = {name: encoder.surface(name).name for name in laid["surface"].unique()}
    laid = laid.with_columns(pl.col("surface").replace_strict(names, return_dtype=pl.String))
    ranks, positions = laid["rank"].to_numpy(), laid["position"].fill_null(0).to_numpy()
    slots, later = ranks.copy(), np.zeros(laid.height, bool)
    for surface in encoder.surfaces:
        own = np.flatnonzero(laid["surface"].eq_missing(surface.name).to_numpy())
        slots[own] = surface.slots_at(positions[own])
        firsts = own - ranks[own]
        later[own] = surface.is_later_page(slots[firsts])
    located = laid.with_columns(slot=slots, later=later)
    logged = _logged_place() if laid["incoming_position"].count() else pl.col("rank")
    return located.with_columns(place=pl.coalesce("exact", logged))


def _logged_place() -> pl.Expr:
    """From 0, among the candidates that could be shown. Without one, it is the logged order.

    A log may count those that were excluded or on earlier pages. A list that then seemed to come
    from deep down, with no loss of clicks, would teach that the incoming order is worth nothing.
    """
    incoming = pl.col("incoming_position")
    unmoved = (incoming == pl.col("position")).all(ignore_nulls=False).over("list")
    best, length = incoming.min().over("list"), pl.len().over("list")
    first = (
        pl.when(pl.col("later") | (best > 2) & (length >= LEAST_TO_TELL)).then(best).otherwise(1)
    )
    place = pl.when(unmoved).then("rank").otherwise((incoming - first).clip(0))
    return place.fill_null(pl.col("rank"))
