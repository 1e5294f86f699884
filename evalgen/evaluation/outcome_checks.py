"""Offline measures and checks of the outcomes that follow a click.

The held-out lists are the newest, so an unknown part of their outcomes has yet to arrive. Having
less than was predicted is therefore no fault, and models are compared only on where it fell.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

import polars as pl

from evalgen.evaluation.arms import FENCE
from evalgen.evaluation.changes import observed_column, predicted_column
from evalgen.evaluation.gate import CLEAR
from evalgen.schema.evidence import Check, OutcomeMeasures
from evalgen.schema.measures import amount

MOST_OBSERVED = 2
"""Times the predicted amount. A day of sales must not hold a release."""
LEAST_SHARE = 0.01
"""Of the mean prediction: the least that an item is taken to be given."""
SCORE_TOLERANCE = 0.01
"""In nats for each unit of worth. It is about what the champion check allows on clicks."""


def measure_outcome(scored: pl.DataFrame, outcome: str) -> OutcomeMeasures:
    lists, logged = scored["list_id"].n_unique(), pl.col(observed_column(outcome))
    side = _side(outcome)
    totals = scored.select(
        observed=logged.sum() / lists,
        predicted=pl.sum(predicted_column(outcome)) / lists,
        events=(logged != 0).sum(),
        high=(logged * (1 + side) / 2).sum() / lists,
        low=(logged * (1 - side) / 2).sum() / lists,
    )
    return OutcomeMeasures(**totals.row(0, named=True), tells=_tells(scored, outcome))


def check_outcomes(scored: pl.DataFrame, outcomes: Sequence[str]) -> list[Check]:
    """One check for all, or none with clicks alone."""
    faults = [fault for outcome in outcomes if (fault := _fault(scored, outcome))]
    sound = f"The held-out lists do not contradict the evaluator on {', '.join(outcomes)}."
    check = Check(name="predicts_outcomes", passed=not faults, detail=" ".join(faults) or sound)
    return [check] if outcomes else []


def compare_on_worth(
    challenger: pl.DataFrame, champion: pl.DataFrame, objective: Mapping[str, float]
) -> Check | None:
    """Which model better foresaw where the worth fell. None if these lists cannot tell.

    The score is Poisson's, with each model's predictions of an outcome scaled to the same total.
    """
    stakes, leads = [], []
    for name, weight in objective.items():
        sign = 1 if challenger[predicted_column(name)].sum() >= 0 else -1
        new, old = (
            rows.select(_log_share(name, sign)).to_series() for rows in (challenger, champion)
        )
        stakes.append(abs(weight) * (sign * _fenced(name)).clip(0))
        leads.append(stakes[-1] * (new - old))
    total = challenger.select(pl.sum_horizontal(stakes).sum()).item()
    lead, error = _sum_with_error(challenger, pl.sum_horizontal(leads))
    if abs(lead) <= SCORE_TOLERANCE * total + CLEAR * error:
        return None
    return Check(
        name="no_worse_than_champion",
        passed=lead > 0,
        detail=f"On the objective, the challenger's log score is {abs(lead) / total:.3f} "
        f"{'above' if lead > 0 else 'below'} the champion's (standard error {error / total:.3f}) "
        f"on {challenger['list_id'].n_unique():,} recent lists that neither trained on.",
    )


def _fault(scored: pl.DataFrame, outcome: str) -> str | None:
    found = measure_outcome(scored, outcome)
    if found.tells == "reversed":
        return (
            f"The items that the evaluator rates lower on {outcome} brought {amount(found.low)} "
            f"per held-out list, and those that it rates higher only {amount(found.high)}."
        )
    total, error = _sum_with_error(scored, _fenced(outcome))
    if abs(total) - CLEAR * error > MOST_OBSERVED * scored[predicted_column(outcome)].abs().sum():
        return (
            f"The evaluator predicts {amount(found.predicted)} of {outcome} per held-out list; "
            f"they got {amount(found.observed)}."
        )
    return None


def _tells(scored: pl.DataFrame, outcome: str) -> Literal["yes", "unclear", "reversed"]:
    lead, error = _sum_with_error(scored, _fenced(outcome) * _side(outcome))
    return "yes" if lead > 2 * error else "reversed" if lead < -CLEAR * error else "unclear"


def _side(outcome: str) -> pl.Expr:
    """1 for the higher half of each position's items, and -1 for the lower."""
    rank = pl.col(predicted_column(outcome)).rank()
    return (rank - rank.mean()).sign().over("surface", "position")


def _fenced(outcome: str) -> pl.Expr:
    logged = pl.col(observed_column(outcome)).cast(pl.Float64)
    fence = FENCE * logged.abs().filter(logged != 0).quantile(0.99, "lower").fill_null(0)
    return logged.clip(-fence, fence)


def _log_share(outcome: str, sign: int) -> pl.Expr:
    expected = (sign * pl.col(predicted_column(outcome))).clip(1e-30)
    return (expected / expected.mean()).clip(LEAST_SHARE).log()


def _sum_with_error(scored: pl.DataFrame, values: pl.Expr) -> tuple[float, float]:
    """The error is that of a sum around zero, so it takes over nine like units to be clear."""
    units = scored.select("unit", value=values).group_by("unit", maintain_order=True).sum()["value"]
    return float(units.sum()), float((units**2).sum()) ** 0.5
