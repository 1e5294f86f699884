"""A/B results, with the user as the unit. An anonymous list is a user of its own."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import tea_tasting as tt
from tea_tasting.aggr import Aggregates
from tea_tasting.metrics.mean import MeanResult

from evalgen.data.sql import Database
from evalgen.evaluation.evidence import ABResults, ArmResult, Gain
from evalgen.evaluation.selection import CLICKED_ONLY, only_clicked
from evalgen.settings.gate import GateSettings

MISMATCH_P_VALUE = 0.001
PER_LIST = tt.RatioOfMeans("clicks", "lists")


@dataclass(frozen=True)
class Arm:
    """Means and variances over an arm's users, and its totals."""

    users: Aggregates
    lists: int
    clicks: int
    clicked_only: bool


def summarise(db: Database, lists: str, guardrails: int = 0) -> dict[str, dict[str, Arm]]:
    """Each test's arms, from a query that gives a row per list.

    The columns are list_id, user_id, experiment, arm, clicks, and guardrail_0, guardrail_1, ...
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
    tests: dict[str, dict[str, Arm]] = {}
    for row in arms.pl().iter_rows(named=True):
        users = Aggregates(
            row["users"],
            dict(zip(columns, row["means"], strict=True)),
            dict(zip(columns, row["variances"], strict=True)),
            {("clicks", "lists"): row["covariance"]},
        )
        tests.setdefault(row["experiment"], {})[row["arm"]] = Arm(
            users, row["lists"], row["clicks"], only_clicked(row["no_click"], row["one_click"])
        )
    return tests


def analyse(
    tests: Mapping[str, Mapping[str, Arm]], settings: GateSettings, guardrails: Sequence[str] = ()
) -> ABResults:
    """Every arm against its control, or the reason why that cannot be done."""
    results, left_out = [], {}
    for test, arms in tests.items():
        if fault := _fault_of_test(arms, settings.control):
            left_out[test] = fault
            continue
        for name in sorted(arms.keys() - {settings.control}):
            if fault := _fault_of_arm(arms[name]):
                left_out[test if len(arms) == 2 else f"{test} / {name}"] = f"arm {name!r} {fault}"
            else:
                results.append(_compare(test, name, arms, settings, guardrails))
    return ABResults(arms=results, left_out=left_out)


def relative_gain(result: MeanResult) -> Gain:
    """The gain over a control whose mean is not zero."""
    bounds = (result.rel_effect_size_ci_lower, result.rel_effect_size_ci_upper)
    value = result.effect_size / abs(result.control)
    if not (result.control > 0 and result.treatment > 0 and bounds[1] < 100):
        # tea-tasting's interval is of the ratio's logarithm, which needs both means well above 0.
        absolute = (result.effect_size_ci_lower, result.effect_size_ci_upper)
        bounds = (absolute[0] / abs(result.control), absolute[1] / abs(result.control))
    low, high = (bound if math.isfinite(bound) else value for bound in bounds)  # no variance
    return Gain(value=value, low=low, high=high)


def _fault_of_test(arms: Mapping[str, Arm], control: str) -> str | None:
    if any(arm.clicked_only for arm in arms.values()):
        return CLICKED_ONLY
    if control not in arms:
        seen = ", ".join(map(repr, list(arms)[:5]))
        return f"it has no arm {control!r}, only {seen}; name the baseline arm in gate.control"
    if len(arms) == 1:
        return "it has no lists outside the control arm"
    fault = _fault_of_arm(arms[control])
    return fault and f"the control arm {fault}"


def _fault_of_arm(arm: Arm) -> str | None:
    if arm.users.count() < 2:
        return "has only one user"
    return None if arm.clicks else "has no clicks"


@np.errstate(invalid="ignore", divide="ignore")  # an outcome may have no variance
def _compare(
    test: str, name: str, arms: Mapping[str, Arm], settings: GateSettings, guardrails: Sequence[str]
) -> ArmResult:
    control, arm = arms[settings.control], arms[name]
    per_list = relative_gain(PER_LIST.analyze_aggregates(control.users, arm.users))
    per_user = relative_gain(tt.Mean("clicks").analyze_aggregates(control.users, arm.users))
    guarded = {
        guardrail: tt.Mean(f"guardrail_{i}").analyze_aggregates(control.users, arm.users)
        for i, guardrail in enumerate(guardrails)
    }
    harmed = per_user.high < 0 or any(
        result.pvalue < 0.05 and (result.effect_size > 0) == (guardrail in settings.lower_is_better)
        for guardrail, result in guarded.items()
    )
    plan = settings.planned_splits.get(test, {})
    mismatch = _ratio_mismatch(arms, plan, settings.control, name)
    return ArmResult(
        experiment=test,
        arm=name,
        users=arm.users.count(),
        lists=arm.lists,
        control_users=control.users.count(),
        control_lists=control.lists,
        per_list=per_list,
        per_user=per_user,
        guardrails={k: relative_gain(v) if v.control else None for k, v in guarded.items()},
        call="unclear" if mismatch else _call(per_list, harmed),
        ratio_mismatch=mismatch,
    )


def _call(per_list: Gain, harmed: bool) -> Literal["win", "loss", "mixed", "unclear"]:
    if per_list.low > 0:
        return "mixed" if harmed else "win"
    return "loss" if harmed or per_list.high < 0 else "unclear"


def _ratio_mismatch(
    arms: Mapping[str, Arm], plan: Mapping[str, float], control: str, name: str
) -> bool:
    if not {control, name} <= plan.keys():
        return False
    users: dict[object, Aggregates] = {key: arm.users for key, arm in arms.items()}
    ratio = tt.SampleRatio(plan[name] / plan[control])
    return bool(ratio.analyze(users, control, name).pvalue < MISMATCH_P_VALUE)
