"""What an A/B history can vouch for. Agreement with it says nothing of what no test varied."""

from collections.abc import Sequence

import numpy as np
import scipy

from evalgen.evaluation.gate import MIN_TESTS, Fit
from evalgen.schema.evidence import Check, Gate

LEAST_PLACED_TESTS = 3


def coverage(gate: Gate, list_blind: Sequence[float], placed_tests: int) -> list[Check]:
    """`list_blind` holds each point's gain as predicted with no regard to items' neighbours.

    In `placed_tests`, the logs say that items were shown away from their incoming places.
    """
    if gate.experiments < MIN_TESTS:
        return []
    passed = gate.verdict == "passed"
    blind = [
        point.model_copy(update={"predicted": gain})
        for point, gain in zip(gate.points, list_blind, strict=True)
    ]
    needed = _adds_to(list_blind, gate)
    return [
        Check(
            name="list_effects",
            passed=passed and needed,
            detail=f"With every item judged alone, the evaluator's predictions correlate with the "
            f"tests at {Fit.of(blind).correlation:.2f}, against {gate.correlation:.2f} for whole "
            f"lists. The difference is {'beyond' if needed else 'within'} chance.",
        ),
        Check(
            name="departures_from_the_incoming_order",
            passed=passed and placed_tests >= LEAST_PLACED_TESTS,
            detail=f"In {placed_tests} of the {gate.experiments} tests, the logs show items moved "
            f"from their incoming places. It takes {LEAST_PLACED_TESTS} to check what that costs.",
        ),
    ]


def _adds_to(alone: Sequence[float], gate: Gate) -> bool:
    """Whether whole lists explain what items alone leave open: a partial correlation, at 99%."""
    design = np.column_stack([np.ones(len(alone)), alone])
    gains = np.array([(point.predicted, point.observed) for point in gate.points])
    left = gains - design @ np.linalg.lstsq(design, gains)[0]
    if left.std(axis=0).min() < 1e-4:
        return False
    r, freedom = np.corrcoef(left.T)[0, 1], gate.experiments - 3
    return bool(r * (freedom / max(1 - r**2, 1e-12)) ** 0.5 > scipy.stats.t.ppf(0.99, freedom))
