import numpy as np
import pytest

from evalgen.evaluation.coverage import coverage
from evalgen.evaluation.gate import decide
from evalgen.schema.evidence import Point


def vouched(arrangement, placed_tests=0, tests=24):
    """For a true model, on tests that vary item quality and, by so much, arrangement."""
    rng = np.random.default_rng(0)
    quality, arranged, noise = rng.normal(0, [0.1, arrangement, 0.02], (tests, 3)).T
    predicted = quality + arranged + rng.normal(0, 0.005, tests)
    points = [
        Point(experiment=str(n), arm="b", observed=o, predicted=p, error=0.02, lists=1000)
        for n, (o, p) in enumerate(zip(quality + arranged + noise, predicted, strict=True))
    ]
    checks = coverage(decide(points, {}, 1), quality.tolist(), placed_tests)
    return {check.name: check.passed for check in checks}


@pytest.mark.parametrize(("arrangement", "expected"), [(0, False), (0.04, True)])
def test_list_effects_are_vouched_for_only_by_tests_that_varied_them(arrangement, expected):
    assert vouched(arrangement)["list_effects"] == expected


def test_departures_are_vouched_for_only_by_tests_that_logged_them():
    name = "departures_from_the_incoming_order"
    assert [vouched(0.04, placed)[name] for placed in (2, 3)] == [False, True]


def test_too_few_tests_vouch_for_nothing():
    assert vouched(0.04, 5, tests=5) == {}
