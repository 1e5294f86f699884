"""The results of A/B tests: each arm against its control, or why it cannot be compared."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from evalgen.datasets.selection import CLICKED_ONLY
from evalgen.evaluation.arms import ArmStats, compare
from evalgen.schema.evidence import ABResults, ArmResult, Gain
from evalgen.settings.gate import GateSettings

MISMATCH_P_VALUE = 0.001


def analyse(
    tests: Mapping[str, Mapping[str, ArmStats]],
    settings: GateSettings,
    guardrails: Sequence[str] = (),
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
                results.append(_result(test, name, arms, settings, guardrails))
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
    guardrails: Sequence[str],
) -> ArmResult:
    control, arm = arms[settings.control], arms[name]
    per_list, per_user, guarded = compare(control, arm, settings, guardrails)
    harmed = per_user.gain.high < 0 or any(found.is_loss() for found in guarded.values())
    plan = settings.planned_splits.get(test, {})
    mismatch = _ratio_mismatch(arms, plan, settings.control, name)
    return ArmResult(
        experiment=test,
        arm=name,
        users=arm.users.count(),
        lists=arm.lists,
        control_users=control.users.count(),
        control_lists=control.lists,
        per_list=per_list.gain,
        per_user=per_user.gain,
        guardrails={guardrail: found.gain_if_any for guardrail, found in guarded.items()},
        call="unclear" if mismatch else _call(per_list.gain, harmed),
        ratio_mismatch=mismatch,
    )


def _call(per_list: Gain, harmed: bool) -> Literal["win", "loss", "mixed", "unclear"]:
    if per_list.low > 0:
        return "mixed" if harmed else "win"
    return "loss" if harmed or per_list.high < 0 else "unclear"


def _ratio_mismatch(
    arms: Mapping[str, ArmStats], plan: Mapping[str, float], control: str, name: str
) -> bool:
    from tea_tasting import SampleRatio

    if not {control, name} <= plan.keys():
        return False
    users: dict[object, Any] = {key: arm.users for key, arm in arms.items()}
    ratio = SampleRatio(plan[name] / plan[control])
    return bool(ratio.analyze(users, control, name).pvalue < MISMATCH_P_VALUE)
