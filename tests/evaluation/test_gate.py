from collections import Counter, defaultdict

import numpy as np
import pytest

from evalgen.evaluation.gate import decide
from evalgen.schema.evidence import Point
from harness.ab_histories import trial

GAINS = np.linspace(-0.2, 0.2, 12)
WOBBLE = np.resize([1, -1, -1, 1], 40)


def points(observed, predicted, error=0.02, tests=None):
    return [
        Point(experiment=str(test), arm=str(i), observed=o, predicted=p, error=error, lists=1000)
        for i, (test, o, p) in enumerate(
            zip(tests or range(len(observed)), observed, predicted, strict=True)
        )
    ]


def trials(observed, predicted, error=0.03):
    names = [f"trial-20260301-{number:03}" for number in range(len(observed))]
    return points(observed, predicted, error, names)


def gate(*args, **kwargs):
    return decide(points(*args, **kwargs), {}, 1.0)


@pytest.mark.parametrize(
    ("predicted", "verdict"),
    [
        (GAINS, "passed"),
        (-GAINS, "failed"),
        (5 * GAINS, "failed"),
        (GAINS / 5, "failed"),
        (0 * GAINS, "failed"),
    ],
)
def test_verdicts_on_a_clear_history(predicted, verdict):
    assert gate(GAINS, predicted).verdict == verdict


@pytest.mark.parametrize(
    ("predicted", "error", "reason"),
    [
        ((GAINS + 0.02 * WOBBLE[:12]) / 2.2, 0.02, "2.15 times the predicted"),
        (GAINS + 0.1, 0.005, "wrong sign on 3 of 12"),
        ((GAINS + 0.2 * WOBBLE[:12]) / 2, 0.02, "correlate at 0.53"),
    ],
)
def test_a_near_miss_neither_passes_nor_fails(predicted, error, reason):
    found = gate(GAINS, predicted, error)
    assert found.verdict == "insufficient"
    assert reason in found.reason


def test_noisy_tests_raise_the_bar_to_what_knowing_the_users_could_reach():
    gains = np.linspace(-0.2, 0.2, 40)
    observed, predicted = [*gains, 0.6], [*(gains + 0.085 * WOBBLE), 0.6]
    noisy = gate(observed, predicted, error=0.092)
    assert noisy.lower_bound > 0.6
    assert "over 0.77 is needed" in noisy.reason
    assert gate(observed, predicted, error=0.05).verdict == "passed"


@pytest.mark.parametrize("tests", range(8))
def test_a_short_history_is_insufficient_and_says_what_is_needed(tests):
    found = gate(GAINS[:tests], GAINS[:tests])
    assert (found.verdict, found.experiments) == ("insufficient", tests)
    assert tests + found.tests_needed >= 8
    assert f"{found.lists_per_test_needed:,} lists" in found.reason


def test_noisy_tests_cannot_fail_a_model_and_need_more_traffic():
    found = gate(GAINS, -GAINS, error=0.15)
    assert found.verdict == "insufficient"
    assert found.lists_per_test_needed > 10_000


def test_two_clear_tests_with_the_wrong_sign_fail_a_model():
    assert gate([0.2, -0.2], [-0.1, 0.1]).verdict == "failed"


def test_arms_that_share_a_control_count_as_one_test():
    found = gate(GAINS, GAINS, tests=[0, 1, 2] * 4)
    assert (found.verdict, found.experiments) == ("insufficient", 3)


def test_one_extreme_test_cannot_carry_a_model():
    found = gate([*GAINS, 3], [*0 * GAINS, 3])
    assert found.correlation > 0.95
    assert found.verdict != "passed"


def test_a_far_noisier_test_is_left_out():
    noisy = points([-2.0], [2.0], error=1, tests=["tiny"])
    found = decide(points(GAINS, GAINS) + noisy, {}, 1.0)
    assert (found.verdict, list(found.left_out)) == ("passed", ["tiny"])


def test_a_large_gain_is_not_mistaken_for_a_noisy_one():
    tripled = points([2.0], [0.0], error=0.09, tests=["tripled"])
    assert decide(points(GAINS, GAINS) + tripled, {}, 1.0).experiments == 13


@pytest.mark.parametrize("share", [0.5, 0.1])
def test_simulated_histories_pass_good_models_and_no_misleading_one(share):
    verdicts = defaultdict(Counter)
    for model, found in trial(10, share):
        verdicts[model][found.verdict] += 1
    assert verdicts["true model"]["passed"] >= 9
    assert verdicts.pop("true model, A/A tests only")["insufficient"] >= 9
    for model, counts in verdicts.items():
        good = model.startswith(("true", "well"))
        assert counts["failed" if good else "passed"] == 0, model


def test_the_forecast_error_is_unknown_from_few_tests_and_never_zero():
    assert gate(GAINS[:3], GAINS[:3]).forecast_error is None
    assert 0.01 < gate(GAINS, GAINS).forecast_error < 0.02
    assert gate(GAINS, GAINS + 0.1).forecast_error == pytest.approx(0.098, abs=0.001)


def test_a_year_of_trials_between_equal_releases_does_not_drown_the_tests():
    noise = np.random.default_rng(0).normal(0, 0.03, 300).clip(-0.08, 0.08)
    quiet = trials(noise, 0 * noise)
    as_tests = [point.model_copy(update={"experiment": point.experiment[1:]}) for point in quiet]
    assert decide(points(GAINS, GAINS) + as_tests, {}, 1).verdict == "insufficient"
    found = decide(points(GAINS, GAINS) + quiet, {}, 1)
    assert (found.verdict, found.experiments, len(found.left_out)) == ("passed", 12, 300)
    assert decide(quiet[:5], {}, 1).experiments == 5


@pytest.mark.parametrize(("foreseen", "verdict"), [(-0.2, "passed"), (0, "failed")])
def test_trials_with_some_users_on_the_incoming_order_can_settle_the_gate(foreseen, verdict):
    noise = np.random.default_rng(0).normal(0, 0.03, (2, 12))
    both = trials(noise[0], [0] * 12) + trials(noise[1] - 0.2, [foreseen] * 12)
    assert decide(both, {}, 1).verdict == verdict
