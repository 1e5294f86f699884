"""The gate and the offline checks on outcomes that are rare, late and heavy-tailed."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from evalgen.evaluation.outcome_checks import check_outcomes, compare_on_worth, measure_outcome
from evalgen.evaluation.verdicts import Prediction, judge
from evalgen.project import Project
from evalgen.releases.promotion import Held, caveats, challenge, promote
from evalgen.schema.columns import Features
from evalgen.schema.evidence import ArmResult, Change, Gain
from evalgen.schema.outcomes import Goal
from evalgen.settings import Settings

GAINS = np.linspace(-0.2, 0.2, 24)
REVENUE, GUARDED = Goal(objective={"revenue": 1}), Goal(guardrails={"revenue": 1})


def gate(goal, error, clicks=GAINS, revenue=GAINS):
    """Every test has the same gain in clicks and revenue, and these are predicted."""
    predicted = []
    for n, gain in enumerate(GAINS):
        outcomes = {
            name: Change(
                before=1, after=1 + gain, gain=Gain(value=gain, low=gain - 2 * e, high=gain + 2 * e)
            )
            for name, e in [("click", 0.02), ("revenue", error)]
        }
        arm = ArmResult.model_construct(
            experiment=str(n), arm="b", lists=9, control_lists=9, outcomes=outcomes
        )
        gains = {"click": clicks[n]} | ({} if revenue is None else {"revenue": revenue[n]})
        predicted.append(Prediction(arm, gains, 0))
    return judge(predicted, goal, ["revenue"], {}, 1)


@pytest.mark.parametrize(
    ("goal", "error", "predicted", "expected"),
    [
        (REVENUE, 0.02, {}, ("passed", "revenue", "passed")),
        (REVENUE, 0.15, {"revenue": -GAINS}, ("passed", "click", "insufficient")),
        (REVENUE, 2.0, {}, ("passed", "click", "insufficient")),
        (REVENUE, 0.02, {"revenue": GAINS + 0.25}, ("insufficient", "revenue", "insufficient")),
        (REVENUE, 0.02, {"revenue": -GAINS}, ("failed", "revenue", "failed")),
        (REVENUE, 0.02, {"clicks": -GAINS}, ("failed", "click", "passed")),
        (GUARDED, 0.02, {"revenue": -GAINS}, ("failed", "revenue", "failed")),
        (GUARDED, 0.02, {"revenue": None}, ("passed", "click", "insufficient")),
        (Goal(), 0.02, {"revenue": -GAINS}, ("passed", "click", "failed")),
    ],
)
def test_the_objective_decides_where_the_tests_can_tell(goal, error, predicted, expected):
    found = gate(goal, error, **predicted)
    assert (found.verdict, found.measure, found.outcomes["revenue"].verdict) == expected
    assert ("cannot vouch for revenue" in found.reason) == (
        expected[::2] == ("passed", "insufficient")
    )


def shop(seed, rows=20_000, arrived=0.3):
    """Held-out rows with true predictions, of whose revenue only a part has arrived."""
    rng, row = np.random.default_rng(seed), np.arange(rows)
    chance, price = rng.uniform(0, 0.3, rows) ** 2, rng.lognormal(3, 1, rows)
    revenue = (rng.random(rows) < arrived * chance) * price
    columns = {"list_id": row // 10, "unit": row // 10, "position": row % 10, "surface": ""}
    return pl.DataFrame(
        columns | {"observed revenue": revenue, "predicted revenue": chance * price}
    )


def predicting(rows, change):
    return rows.with_columns(change(pl.col("predicted revenue")))


@pytest.mark.parametrize(("rows", "arrived"), [(300, 1), (5000, 0), (5000, 0.2), (5000, 1)])
def test_a_true_model_is_not_held_for_late_outcomes_or_a_whale(rows, arrived):
    for seed in range(5):
        true = shop(seed, rows, arrived)
        if (true["observed revenue"] > 0).sum() > 1:
            true[true["predicted revenue"].arg_min(), "observed revenue"] = 1e7
        assert check_outcomes(true, ["revenue"])[0].passed
        assert (
            compare_on_worth(true, predicting(true, lambda p: p * arrived + 1e-9), {"revenue": 1})
            is None
        )


def test_a_model_that_is_backwards_or_far_too_low_is_held():
    true = shop(0)
    assert measure_outcome(true, "revenue").tells == "yes"
    for wrong, said in [(lambda p: p**-1.0, "rates lower"), (lambda p: p / 50, "predicts")]:
        [check] = check_outcomes(predicting(true, wrong), ["revenue"])
        assert not check.passed and said in check.detail


def test_the_model_that_foresees_where_the_worth_falls_is_champion():
    true, objective = shop(0), {"revenue": 1}
    blind = predicting(true, lambda p: p.mean())
    assert compare_on_worth(true, blind, objective).passed
    assert not compare_on_worth(blind, true, objective).passed


def test_only_an_unlearnt_guardrail_is_called_unprotected():
    [said] = caveats(GUARDED, ["cart", "revenue"], None)
    assert said.startswith("The guardrail revenue is unprotected")


def test_an_unlearnt_objective_holds_the_release_even_if_unvalidated_ones_are_allowed(tmp_path):
    (tmp_path / "evalgen.toml").write_text("[objective]\nrevenue = 1")
    result = SimpleNamespace(assessment=SimpleNamespace(unlearnt=["revenue"]))
    with pytest.raises(Held, match="The objective needs revenue"):
        promote(Project(tmp_path), None, result, SimpleNamespace(live_gain=None), None, True)


def test_a_champion_that_lacks_a_guardrail_yields():
    new, old = (
        SimpleNamespace(model=SimpleNamespace(features=Features(), outcomes=outcomes))
        for outcomes in (["click", "revenue"], ["click"])
    )
    history = SimpleNamespace(findings=SimpleNamespace(goal=GUARDED))
    check = challenge(new, old, "passed", None, history)
    assert check.passed and "does not predict revenue" in check.detail


def test_an_outcomes_role_does_not_change_the_columns_that_the_evaluator_learns_from():
    guarded = Settings(logs={"guardrails": ["revenue", "cart"]})
    wanted = Settings(objective={"revenue": 1}, logs={"guardrails": ["cart"]})
    assert guarded.outcomes == wanted.outcomes
