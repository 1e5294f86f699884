"""How a measure's predicted amount per list changes from one set of lists to another."""

from collections.abc import Mapping

import polars as pl

from evalgen.evaluation.arms import paired_gain
from evalgen.schema.evidence import Change, Gain
from evalgen.schema.measures import CLICKS, stake, worth

PREDICTED = pl.selectors.starts_with("predicted")


def predicted_column(outcome: str) -> str:
    """The prefix keeps an outcome's name from being taken for another column or for a pattern."""
    return "predicted" if outcome == "click" else f"predicted {outcome}"


def observed_column(outcome: str) -> str:
    return "click" if outcome == "click" else f"observed {outcome}"


def by_unit(scored: pl.DataFrame) -> pl.DataFrame:
    """Each unit's `lists`, and what is predicted for them."""
    lists = pl.col("list_id").n_unique().alias("lists")
    return scored.group_by("unit", maintain_order=True).agg(PREDICTED.sum(), lists)


def gain_per_list(
    baseline: pl.DataFrame, proposal: pl.DataFrame, weights: Mapping[str, float] = CLICKS.objective
) -> Gain:
    """Between two sets of scored rows. Where nothing at all is predicted, nothing is gained."""
    gain = change_of(by_unit(baseline), by_unit(proposal), weights).gain
    return gain or Gain(value=0, low=0, high=0)


def change_of(
    baseline: pl.DataFrame, proposal: pl.DataFrame, weights: Mapping[str, float]
) -> Change:
    """From totals by unit, in the measure that has these `weights`.

    A unit on both sides is paired with itself, so that what the sides share cancels out.
    """
    before, after = (per_list(side, weights) for side in (baseline, proposal))
    level, base, gain = worth(before, weights), stake(before, weights), None
    if base:
        parts = (weight * pl.col(predicted_column(name)) for name, weight in weights.items())
        # Shifted so that the baseline's mean is the stake, which the gain is a share of.
        shifted = (pl.sum_horizontal(parts) + (base - level) * pl.col("lists")) / base
        first, second = (
            side.group_by("unit", maintain_order=True).agg(
                shifted.sum().alias("worth"), pl.sum("lists")
            )
            for side in (baseline, proposal)
        )
        units = first.join(second, "unit", "full", coalesce=True, maintain_order="left_right")
        gain = paired_gain(units.drop("unit").fill_null(0).to_numpy())
    return Change(before=level, after=worth(after, weights), gain=gain)


def per_list(totals: pl.DataFrame, outcomes: Mapping[str, float]) -> dict[str, float]:
    lists = float(totals["lists"].sum())
    return {name: float(totals[predicted_column(name)].sum()) / lists for name in outcomes}
