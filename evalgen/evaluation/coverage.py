"""What an A/B history can vouch for. Agreement with it says nothing of what no test varied."""

from collections.abc import Sequence

import numpy as np
import scipy

from evalgen.evaluation.gate import MIN_TESTS, Regression
from evalgen.schema.evidence import Check, Gate

MIN_REORDERED_TESTS = 3


def coverage(gate: Gate, pointwise_gains: Sequence[float], reordered_tests: int) -> list[Check]:
    """`pointwise_gains` are the points' gains as predicted with no regard to items' neighbours.

    In `reordered_tests`, the logs say that items were shown away from their incoming places.
    """
    if gate.experiments < MIN_TESTS:
        return []
    passed = gate.verdict == "passed"
    pointwise = [
        point.model_copy(update={"predicted": gain})
        for point, gain in zip(gate.points, pointwise_gains, strict=True)
    ]
    needed = _adds_to(pointwise_gains, gate)
    return [
        Check(
            name="list_effects",
            passed=passed and needed,
            detail=f"With every item judged alone, the evaluator's predictions correlate with the "
            f"tests at {Regression.of(pointwise).correlation:.2f}, against "
            f"{gate.correlation:.2f} for whole lists. "
            f"The difference is {'beyond' if needed else 'within'} chance.",
        ),
        Check(
            name="departures_from_the_incoming_order",
            passed=passed and reordered_tests >= MIN_REORDERED_TESTS,
            detail=f"In {reordered_tests} of the {gate.experiments} tests, the logs show items "
            f"moved from their incoming places. It takes {MIN_REORDERED_TESTS} to check what that "
            "costs.",
        ),
    ]


def _adds_to(pointwise: Sequence[float], gate: Gate) -> bool:
    """Whether whole lists explain what items alone leave open: a partial correlation, at 99%."""
    design = np.column_stack([np.ones(len(pointwise)), pointwise])
    gains = np.array([(point.predicted, point.observed) for point in gate.points])
    residuals = gains - design @ np.linalg.lstsq(design, gains)[0]
    if residuals.std(axis=0).min() < 1e-4:
        return False
    r, freedom = np.corrcoef(residuals.T)[0, 1], gate.experiments - 3
    return bool(r * (freedom / max(1 - r**2, 1e-12)) ** 0.5 > scipy.stats.t.ppf(0.99, freedom))
