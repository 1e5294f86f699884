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
from evalgen.schema.evidence import Gain
from evalgen.settings.gate import GateSettings

if TYPE_CHECKING:  # slow to import, and an unchanged night may need none of it
    from tea_tasting.aggr import Aggregates
    from tea_tasting.metrics.mean import MeanResult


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

    @property
    def gain(self) -> Gain:
        """Over a control whose mean is not zero."""
        result = self.result
        bounds = (result.rel_effect_size_ci_lower, result.rel_effect_size_ci_upper)
        value = result.effect_size / abs(result.control)
        if not (result.control > 0 and result.treatment > 0 and bounds[1] < 100):
            # tea-tasting's interval is of the log ratio, which needs both means well above 0.
            absolute = (result.effect_size_ci_lower, result.effect_size_ci_upper)
            bounds = (absolute[0] / abs(result.control), absolute[1] / abs(result.control))
        low, high = (bound if math.isfinite(bound) else value for bound in bounds)  # no variance
        return Gain(value=value, low=low, high=high)

    @property
    def gain_if_any(self) -> Gain | None:
        return self.gain if self.result.control else None

    def is_loss(self, p_value: float = 0.05) -> bool:
        worse = (self.result.effect_size > 0) == self.lower_is_better
        return bool(worse and self.result.pvalue < p_value)


class Comparison(NamedTuple):
    per_list: Difference
    per_user: Difference
    guardrails: dict[str, Difference]


@np.errstate(invalid="ignore", divide="ignore")  # an outcome may have no variance
def compare(
    control: ArmStats, arm: ArmStats, settings: GateSettings, guardrails: Sequence[str]
) -> Comparison:
    from tea_tasting import RatioOfMeans

    sides = (control.users, arm.users)
    return Comparison(
        Difference(RatioOfMeans("clicks", "lists").analyze_aggregates(*sides)),
        Difference(_means("clicks", *sides)),
        {
            name: Difference(_means(f"guardrail_{i}", *sides), name in settings.lower_is_better)
            for i, name in enumerate(guardrails)
        },
    )


def _means(outcome: str, control: Aggregates, arm: Aggregates) -> MeanResult:
    from tea_tasting import Mean
    from tea_tasting.aggr import Aggregates

    try:
        return Mean(outcome).analyze_aggregates(control, arm)
    except OverflowError:  # in the log ratio of a mean near 0; a shift keeps the difference
        shift = sum(abs(side.mean(outcome)) + side.var(outcome) ** 0.5 for side in (control, arm))
        shifted = (
            Aggregates(
                side.count(), {outcome: side.mean(outcome) + shift}, {outcome: side.var(outcome)}
            )
            for side in (control, arm)
        )
        found = Mean(outcome).analyze_aggregates(*shifted)
    return found._replace(
        control=control.mean(outcome),
        treatment=arm.mean(outcome),
        rel_effect_size_ci_upper=math.inf,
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


def with_guardrails(lists: str, guardrails: Sequence[str]) -> str:
    """The query `lists` with each list's total of each guardrail, as `summarise` takes them."""
    if not guardrails:
        return lists
    totals = ", ".join(f"sum({sql.name(g)}) AS guardrail_{i}" for i, g in enumerate(guardrails))
    rows = f"impressions SEMI JOIN ({lists}) USING (list_id)"
    by_list = f"SELECT list_id, {totals} FROM {rows} GROUP BY list_id"
    return f"FROM ({lists}) JOIN ({by_list}) USING (list_id)"


def summarise(db: Database, lists: str, guardrails: int = 0) -> dict[str, dict[str, ArmStats]]:
    """Each test's arms, from a query that gives a row per list.

    The columns are list_id, user_id, experiment, arm, clicks, and guardrail_0, guardrail_1, ...
    Of the warehouse's lists, select `visitor AS user_id`, so that a session counts as one user.
    """
    outcomes = ["clicks", *(f"guardrail_{i}" for i in range(guardrails))]
    columns = ["lists", *outcomes]
    arms = db.sql(
        f"""
        SELECT experiment, arm, count(*) AS users,
            sum(lists)::BIGINT AS lists, sum(clicks)::BIGINT AS clicks,
            sum(no_click)::BIGINT AS no_click, sum(one_click)::BIGINT AS one_click,
            [{", ".join(f"avg({name})" for name in columns)}] AS means,
            [{", ".join(f"coalesce(var_samp({name}), 0)" for name in columns)}] AS variances,
            coalesce(covar_samp(clicks, lists), 0) AS covariance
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
        {("clicks", "lists"): row["covariance"]},
    )
    return ArmStats(
        users, row["lists"], row["clicks"], only_clicked(row["no_click"], row["one_click"])
    )
