"""One verdict from the gate's verdicts on clicks, on each other outcome and on the worth.

Tests seldom have the traffic to tell gains in revenue apart. So the objective decides where they
can, clicks decide where they cannot, and a clear contradiction on anything that counts fails.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from evalgen.evaluation.gate import can_tell, could_pass, decide, point_of
from evalgen.schema.evidence import ArmResult, Gate, Vouched
from evalgen.schema.measures import label, measures_of, objective_of
from evalgen.schema.outcomes import Goal


class Prediction(NamedTuple):
    arm: ArmResult
    gains: Mapping[str, float]
    """By measure. Those that the evaluator did not learn are absent."""
    position_only: float


def judge(
    predicted: Sequence[Prediction],
    goal: Goal,
    outcomes: Sequence[str],
    left_out: Mapping[str, str],
    clicks_per_list: float,
) -> Gate:
    gates = {
        measure: _gate_on(measure, predicted, left_out, clicks_per_list)
        for measure in measures_of(goal, ["click", *outcomes])
    }
    if not outcomes:
        return gates["click"]
    deciding = _deciding(gates, goal)
    vouched = {
        measure: Vouched(**gate.model_dump(include={*Vouched.model_fields}))
        for measure, gate in gates.items()
    }
    reason = _reason(gates, deciding)
    return gates[deciding].model_copy(
        update={"measure": deciding, "outcomes": vouched, "reason": reason}
    )


def _gate_on(
    measure: str,
    predicted: Sequence[Prediction],
    left_out: Mapping[str, str],
    clicks_per_list: float,
) -> Gate:
    if any(measure not in each.gains for each in predicted):
        reason = "The evaluator could not learn it."
        return Gate(verdict="insufficient", reason=reason, experiments=0)
    points = [
        point_of(arm, gains[measure], position_only, measure)
        for arm, gains, position_only in predicted
        if can_tell(arm, measure)
    ]
    rare = {each.arm.experiment for each in predicted} - {point.experiment for point in points}
    why = dict.fromkeys(sorted(rare), f"it has too few events of {label(measure)}")
    gate = decide(points, {**left_out, **why}, clicks_per_list)
    if points or measure == "click":
        return gate
    # The traffic that it asks for is reckoned from clicks.
    return gate.model_copy(update={"reason": "No test has enough of it to tell a gain."})


def _deciding(gates: Mapping[str, Gate], goal: Goal) -> str:
    objective = objective_of(goal)
    for measure in (objective, "click", *goal.guardrails):
        if gates[measure].verdict == "failed":
            return measure
    tells = gates[objective].verdict == "passed" or could_pass(gates[objective])
    return objective if tells else "click"


def _reason(gates: Mapping[str, Gate], deciding: str) -> str:
    gate = gates[deciding]
    if not gate.experiments:
        return gate.reason
    said = [f"On {label(deciding)}: {gate.reason}"]
    if gate.verdict == "passed":
        others = {label(name): each.verdict for name, each in gates.items() if name != deciding}
        for verdict, words in [
            ("passed", "also vouch for"),
            ("insufficient", "cannot vouch for"),
            ("failed", "contradict the evaluator on"),
        ]:
            if names := [name for name in others if others[name] == verdict]:
                said.append(f"The tests {words} {', '.join(names)}.")
    return " ".join(said)
