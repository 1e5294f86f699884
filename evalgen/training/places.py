"""How much of the fall in clicks down a list to credit to the caller's order, before training."""

import numpy as np
import polars as pl
from scipy.optimize import isotonic_regression

from evalgen.features.arrays import Array
from evalgen.features.surfaces import Surface
from evalgen.models.data_info import PRIOR_SPREAD, PlacePrior, by_doubling

SHARE, DEEP_SHARE = 0.4, 0.6
"""Within the logged depth, and past it. Too much costs a little gain; too little loses clicks."""
LEAST_DEEP_SLOPE = 0.5
"""However flat the top of a list is, what the caller left out is taken to be worse."""
SAMPLE_ROWS = 50_000
USUAL_SLOPE = 0.6
TRUSTED_CLICKS = 200
"""A slope, or one place's departure from it, is half believed on so many clicks."""


def place_priors(rows: pl.DataFrame, surfaces: list[Surface], scrolled: bool) -> list[PlacePrior]:
    """From located rows with their `score`. A page that has no lists takes its surface's."""
    priors = []
    for surface in surfaces:
        own = rows.filter(pl.col("surface").eq_missing(surface.name))
        first, later = (_prior(_page(own, is_later), scrolled) for is_later in (False, True))
        # A later page is flat, but what follows it is the worst of the candidates. It has too few
        # clicks to teach what such low scores mean, so its order counts whatever is logged.
        slope = max(first.deep_slope, later.deep_slope)
        priors += [first, later.model_copy(update={"deep_slope": slope, "beyond_score": 1})]
    return priors


def _page(rows: pl.DataFrame, later: bool) -> pl.DataFrame:
    choices = rows.filter(later=later, treated=False), rows.filter(later=later), rows
    return next(each for each in choices if each.height)


def _prior(rows: pl.DataFrame, scrolled_only: bool) -> PlacePrior:
    ranks, places, clicks = (rows[name].to_numpy() for name in ("rank", "place", "click"))
    fall, slope = _fall(np.bincount(ranks, clicks, 1), np.bincount(ranks, minlength=1))
    moved = by_doubling(places[clicks]) - by_doubling(ranks[clicks])
    evidence = np.square(moved).sum(axis=0) / 4  # Neighbouring doublings share most of theirs.
    return PlacePrior(
        logged=fall.tolist(),
        deep_slope=max(slope, LEAST_DEEP_SLOPE),
        # Where every logged row was seen, little of the fall can be position.
        share=2 * SHARE if scrolled_only else SHARE,
        deep_share=1 if scrolled_only else DEEP_SHARE,
        # Between near neighbours, even a small error in the score outweighs their difference.
        beyond_score=min(1, 4 * (1 - agreement(rows) ** 2) ** 0.5),
        doubt=((1 + PRIOR_SPREAD**2 * evidence) ** -0.5).tolist(),
        unmoved=float(np.mean(places == ranks)),
    )


def agreement(rows: pl.DataFrame) -> float:
    """How closely `score` gives the incoming order of a typical list, from 0 to 1.

    One that is only the place in another form does not count: it is as tied to position.
    """
    known = rows.select("list", "place", value="score").drop_nulls().head(SAMPLE_ROWS)
    ranked = pl.col("value").rank()
    tied = known.select(ranked, "place").select(pl.mean("value").over("place").var() / ranked.var())
    by_list = known.group_by("list").agg(pl.len(), rho=pl.corr("value", "place", method="spearman"))
    typical = by_list.filter(pl.col("len") > 2)["rho"].fill_nan(0).to_numpy()
    return min(abs(float(np.median(typical))), 1) if len(typical) and tied.item() < 0.95 else 0


def _fall(clicks: Array, shown: Array) -> tuple[Array, float]:
    """The log-odds of a click at each rank against the first, never rising, and their slope.

    Ranks that few lists reach are left out, so that they count as deep.
    """
    depth = max(1, int((shown >= shown[0] / 20).sum()))
    clicks, shown, log_rank = clicks[:depth] + 0.5, shown[:depth] + 1, np.log1p(np.arange(depth))
    odds = np.log(clicks / (shown - clicks))
    x, y = (each - np.average(each, weights=clicks) for each in (log_rank, odds))
    slope = (TRUSTED_CLICKS * USUAL_SLOPE / 4 - clicks @ (x * y)) / (
        TRUSTED_CLICKS / 4 + clicks @ (x * x)
    )
    smooth = (y + slope * x) * clicks / (clicks + TRUSTED_CLICKS) - slope * x
    falling = isotonic_regression(smooth, weights=clicks, increasing=False).x
    return falling - falling[0], float(slope)
