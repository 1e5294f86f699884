"""Arms and their differences, by tea-tasting's delta method.

The unit is the user, else the session, else the list.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from evalgen.datasets.selection import only_clicked
from evalgen.features.arrays import Array
from evalgen.logs import sql
from evalgen.logs.sql import Database
from evalgen.schema.evidence import Change, Gain
from evalgen.settings.gate import GateSettings

if TYPE_CHECKING:  # slow to import, and an unchanged night may need none of it
    from tea_tasting.aggr import Aggregates
    from tea_tasting.metrics.mean import MeanResult

FENCE = 3
"""An amount counts for at most so many times the 99th percentile, so one whale decides nothing."""


@dataclass(frozen=True)
class ArmStats:
    """Means and variances over an arm's users, and its totals."""

    users: Aggregates
    lists: int
    clicks: int
    clicked_only: bool


@dataclass(frozen=True)
class Difference:
    """One outcome, in an arm against its control."""

    result: MeanResult
    lower_is_better: bool = False
    stake: float = 0
    """What the gain is a share of, if that is more than the control's mean."""

    @property
    def gain(self) -> Gain:
        """Over a control whose mean is not zero."""
        result = self.result
        bounds = (result.rel_effect_size_ci_lower, result.rel_effect_size_ci_upper)
        base = max(self.stake, abs(result.control))
        value, is_plain = result.effect_size / base, math.isclose(base, result.control)
        if not (is_plain and result.treatment > 0 and bounds[1] < 100):
            # tea-tasting's interval is of the log ratio, which needs both means well above 0.
            absolute = (result.effect_size_ci_lower, result.effect_size_ci_upper)
            bounds = (absolute[0] / base, absolute[1] / base)
        low, high = (bound if math.isfinite(bound) else value for bound in bounds)  # no variance
        return Gain(value=value, low=low, high=high)

    @property
    def gain_if_any(self) -> Gain | None:
        return self.gain if self.result.control or self.stake else None

    @property
    def change(self) -> Change:
        return Change(
            before=self.result.control, after=self.result.treatment, gain=self.gain_if_any
        )

    def is_loss(self, p_value: float = 0.05) -> bool:
        worse = (self.result.effect_size > 0) == self.lower_is_better
        return bool(worse and self.result.pvalue < p_value)


class Comparison(NamedTuple):
    per_list: Difference
    per_user: Difference
    guardrails: dict[str, Difference]


def compare(
    control: ArmStats, arm: ArmStats, settings: GateSettings, guardrails: Sequence[str]
) -> Comparison:
    """The `guardrails` are the first of the arms' outcomes."""
    return Comparison(
        Difference(per_list("clicks", control, arm)),
        Difference(per_user("clicks", control, arm)),
        {
            name: Difference(per_user(column_of(i), control, arm), name in settings.lower_is_better)
            for i, name in enumerate(guardrails)
        },
    )


def column_of(number: int) -> str:
    """That of an outcome, whose own name may be anything."""
    return f"outcome_{number}"


def per_user(column: str, control: ArmStats, arm: ArmStats) -> MeanResult:
    sides = (
        (side.count(), side.mean(column), side.var(column)) for side in (control.users, arm.users)
    )
    return _means(*sides)


def per_list(column: str, control: ArmStats, arm: ArmStats) -> MeanResult:
    sides = (
        (side.count(), side.mean(column) / side.mean("lists"), side.ratio_var(column, "lists"))
        for side in (control.users, arm.users)
    )
    return _means(*sides)


@np.errstate(invalid="ignore", divide="ignore")  # an outcome may have no variance
def _means(*sides: tuple[int, float, float]) -> MeanResult:
    """From the count, mean and variance of the control and of the arm."""
    from tea_tasting import Mean
    from tea_tasting.aggr import Aggregates

    def analyse(shift: float) -> MeanResult:
        arms = (Aggregates(n, {"x": mean + shift}, {"x": max(0, var)}) for n, mean, var in sides)
        return Mean("x").analyze_aggregates(*arms)

    try:
        return analyse(0)
    except OverflowError:  # in the log ratio of a mean near 0; a shift keeps the difference
        found = analyse(sum(abs(mean) + abs(var) ** 0.5 for _, mean, var in sides))
    return found._replace(
        control=sides[0][1], treatment=sides[1][1], rel_effect_size_ci_upper=math.inf
    )


def paired_gain(units: Array) -> Gain:
    """The gain in clicks per list where a unit may be on both sides, which `compare` rules out.

    Each row is a unit: its clicks and lists in the control, then in the treatment.
    """
    control, treatment = ("control_clicks", "control_lists"), ("clicks", "lists")
    totals = _aggregates([*control, *treatment], units.mean(axis=0), np.cov(units.T, bias=True))
    covariance = totals.ratio_cov(*control, *treatment)
    means = [totals.mean(clicks) / totals.mean(lists) for clicks, lists in (control, treatment)]
    per_list = _aggregates(
        ["control", "treatment"],
        means,
        [[totals.ratio_var(*control), covariance], [covariance, totals.ratio_var(*treatment)]],
    )
    variance = max(0, per_list.ratio_var("treatment", "control")) / len(units)
    value, margin = means[1] / means[0] - 1, 1.96 * math.sqrt(variance)
    return Gain(value=value, low=value - margin, high=value + margin)


def _aggregates(columns: list[str], means: ArrayLike, covariances: ArrayLike) -> Aggregates:
    from tea_tasting.aggr import Aggregates

    matrix, pairs = np.asarray(covariances), combinations(enumerate(columns), 2)
    return Aggregates(
        mean_=dict(zip(columns, np.asarray(means).tolist(), strict=True)),
        var_=dict(zip(columns, matrix.diagonal().tolist(), strict=True)),
        cov_={(left, right): float(matrix[i, j]) for (i, left), (j, right) in pairs},
    )


def with_outcomes(
    lists: str, outcomes: Sequence[str], blend: Mapping[str, float] | None = None
) -> str:
    """The query `lists` with each list's total of each outcome, as `summarise` takes them.

    With the weights of a `blend`, its worth follows as one more outcome.
    """
    if not outcomes:
        return lists
    columns = {name: column_of(i) for i, name in enumerate(outcomes)}
    totals = (f"coalesce(sum({sql.name(name)}), 0) AS {own}" for name, own in columns.items())
    worth = " + ".join(
        f"{weight!r}::DOUBLE * {columns.get(name, 'clicks')}"
        for name, weight in (blend or {}).items()
    )
    return f"""SELECT *{worth and f", {worth} AS {column_of(len(outcomes))}"} FROM ({lists}) JOIN (
        WITH totals AS MATERIALIZED (
            SELECT list_id, {", ".join(totals)}
            FROM impressions SEMI JOIN ({lists}) USING (list_id) GROUP BY list_id)
        SELECT list_id, {", ".join(map(_fenced, columns.values()))} FROM totals
    ) USING (list_id)"""


def _fenced(column: str) -> str:
    """Of two amounts or more, the percentile is never the largest."""
    sizes = f"SELECT list_sort(list(abs({column}))) AS s FROM totals WHERE {column} <> 0"
    fence = f"(SELECT {FENCE} * s[1 + floor(0.99 * (len(s) - 1))::BIGINT] FROM ({sizes}))"
    return f"sign({column}) * least(abs({column}), {fence})::DOUBLE AS {column}"


def summarise(db: Database, lists: str, others: int = 0) -> dict[str, dict[str, ArmStats]]:
    """Each test's arms, from a query that gives a row per list.

    The columns are list_id, user_id, experiment, arm, clicks, and as many `others` as there are:
    outcome_0, outcome_1, ...
    Of the warehouse's lists, select `visitor AS user_id`, so that a session counts as one user.
    """
    outcomes = ["clicks", *map(column_of, range(others))]
    columns = ["lists", *outcomes]
    arms = db.sql(
        f"""
        SELECT experiment, arm, count(*) AS users,
            sum(lists)::BIGINT AS lists, sum(clicks)::BIGINT AS clicks,
            sum(no_click)::BIGINT AS no_click, sum(one_click)::BIGINT AS one_click,
            [{", ".join(f"avg({name})" for name in columns)}] AS means,
            [{", ".join(f"coalesce(var_samp({name}), 0)" for name in columns)}] AS variances,
            [{", ".join(f"coalesce(covar_samp({name}, lists), 0)" for name in outcomes)}] AS covs
        FROM (
            SELECT experiment, arm, count(*) AS lists,
                count_if(clicks = 0) AS no_click, count_if(clicks = 1) AS one_click,
                {", ".join(f"coalesce(sum({name}), 0)::DOUBLE AS {name}" for name in outcomes)}
            FROM ({lists}) WHERE arm IS NOT NULL
            GROUP BY experiment, arm, user_id, CASE WHEN user_id IS NULL THEN list_id END
        ) GROUP BY ALL ORDER BY experiment, arm
        """,
    )
    tests: dict[str, dict[str, ArmStats]] = {}
    for row in arms.pl().iter_rows(named=True):
        tests.setdefault(row["experiment"], {})[row["arm"]] = _arm(row, columns)
    return tests


def _arm(row: Mapping[str, Any], columns: Sequence[str]) -> ArmStats:
    from tea_tasting.aggr import Aggregates

    users = Aggregates(
        row["users"],
        dict(zip(columns, row["means"], strict=True)),
        dict(zip(columns, row["variances"], strict=True)),
        {(name, "lists"): cov for name, cov in zip(columns[1:], row["covs"], strict=True)},
    )
    return ArmStats(
        users, row["lists"], row["clicks"], only_clicked(row["no_click"], row["one_click"])
    )
