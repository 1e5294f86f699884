"""The results of A/B tests: each arm against its control, or why it cannot be compared."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from evalgen.datasets.selection import CLICKED_ONLY
from evalgen.evaluation.arms import ArmStats, Difference, column_of, per_list, per_user
from evalgen.schema.evidence import ABResults, ArmResult
from evalgen.schema.measures import CLICKS, measures_of, objective_of, stake
from evalgen.schema.outcomes import Goal
from evalgen.settings.gate import GateSettings

if TYPE_CHECKING:
    from tea_tasting.metrics.mean import MeanResult

MISMATCH_P_VALUE = 0.001


def analyse(
    tests: Mapping[str, Mapping[str, ArmStats]],
    settings: GateSettings,
    outcomes: Sequence[str] = (),
    goal: Goal = CLICKS,
) -> ABResults:
    """Every arm against its control, or the reason why that cannot be done.

    The arms hold the `outcomes` in this order, and then the worth if the objective has several.
    """
    results, left_out = [], {}
    for test, arms in tests.items():
        if fault := _fault_of_test(arms, settings.control):
            left_out[test] = fault
            continue
        for name in sorted(arms.keys() - {settings.control}):
            if fault := _fault_of_arm(arms[name]):
                left_out[test if len(arms) == 2 else f"{test} / {name}"] = f"arm {name!r} {fault}"
            else:
                results.append(_result(test, name, arms, settings, outcomes, goal))
    return ABResults(arms=results, left_out=left_out)


def _fault_of_test(arms: Mapping[str, ArmStats], control: str) -> str | None:
    if any(arm.clicked_only for arm in arms.values()):
        return CLICKED_ONLY
    if control not in arms:
        seen = ", ".join(map(repr, list(arms)[:5]))
        return f"it has no arm {control!r}, only {seen}; name the baseline arm in gate.control"
    if len(arms) == 1:
        return "it has no lists outside the control arm"
    fault = _fault_of_arm(arms[control])
    return fault and f"the control arm {fault}"


def _fault_of_arm(arm: ArmStats) -> str | None:
    if arm.users.count() < 2:
        return "has only one user"
    return None if arm.clicks else "has no clicks"


def _result(
    test: str,
    name: str,
    arms: Mapping[str, ArmStats],
    settings: GateSettings,
    outcomes: Sequence[str],
    goal: Goal,
) -> ArmResult:
    control, arm = arms[settings.control], arms[name]
    by_list, by_user = (
        _differences(per, control, arm, outcomes, goal) for per in (per_list, per_user)
    )
    objective = objective_of(goal)
    harmed = any(by_user[measure].is_loss() for measure in (objective, *goal.guardrails))
    plan = settings.planned_splits.get(test, {})
    mismatch = _ratio_mismatch(arms, plan, settings.control, name)
    return ArmResult(
        experiment=test,
        arm=name,
        users=arm.users.count(),
        lists=arm.lists,
        control_users=control.users.count(),
        control_lists=control.lists,
        per_list=by_list["click"].gain,
        per_user=by_user["click"].gain,
        outcomes={measure: found.change for measure, found in by_list.items()},
        guardrails={guardrail: by_user[guardrail].gain_if_any for guardrail in goal.guardrails},
        call="unclear" if mismatch else _call(by_list[objective], harmed),
        ratio_mismatch=mismatch,
    )


def _differences(
    per: Callable[[str, ArmStats, ArmStats], MeanResult],
    control: ArmStats,
    arm: ArmStats,
    outcomes: Sequence[str],
    goal: Goal,
) -> dict[str, Difference]:
    measures = measures_of(goal, ["click", *outcomes])
    columns = ["clicks", *map(column_of, range(len(measures) - 1))]
    found = {name: per(own, control, arm) for name, own in zip(measures, columns, strict=True)}
    usual = {name: result.control for name, result in found.items()}
    return {
        name: Difference(found[name], goal.guardrails.get(name) == -1, stake(usual, weights))
        for name, weights in measures.items()
    }


def _call(objective: Difference, harmed: bool) -> Literal["win", "loss", "mixed", "unclear"]:
    if (gain := objective.gain_if_any) and gain.low > 0:
        return "mixed" if harmed else "win"
    return "loss" if harmed or (gain and gain.high < 0) else "unclear"


def _ratio_mismatch(
    arms: Mapping[str, ArmStats], plan: Mapping[str, float], control: str, name: str
) -> bool:
    from tea_tasting import SampleRatio

    if not {control, name} <= plan.keys():
        return False
    users: dict[object, Any] = {key: arm.users for key, arm in arms.items()}
    ratio = SampleRatio(plan[name] / plan[control])
    return bool(ratio.analyze(users, control, name).pvalue < MISMATCH_P_VALUE)
