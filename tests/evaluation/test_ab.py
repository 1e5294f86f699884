import duckdb
import numpy as np
import polars as pl
import pytest

from evalgen.evaluation.ab import analyse
from evalgen.evaluation.arms import summarise
from evalgen.settings import Settings
from evalgen.settings.gate import GateSettings


def arm(name, users, rate, *, visits=2, guardrail=1.0, seed=0, anonymous=False):
    rng = np.random.default_rng([seed, *name.encode()])
    user = np.arange(users).repeat(visits)
    return pl.DataFrame(
        {
            "list_id": [f"{name}{i}" for i in range(len(user))],
            "user_id": [None if anonymous else f"{name}{u}" for u in user],
            "experiment": "test",
            "arm": name,
            "clicks": rng.poisson(rate * rng.gamma(2, 0.5, users)[user]),
            "outcome_0": rng.poisson(guardrail, len(user)).astype(float),
        },
        schema_overrides={"user_id": pl.String},
    )


def results(*arms, objective=None, **settings):
    db = duckdb.connect().register("lists", pl.concat(arms).to_arrow())
    tests = summarise(db, "FROM lists", others=1)
    goal = Settings(
        objective=objective or {}, logs={"guardrails": ["purchases"]}, gate=settings
    ).goal
    return analyse(tests, GateSettings(**settings), ["purchases"], goal)


def test_gains_compare_means_in_unequal_arms():
    control, new = arm("control", 9000, 1), arm("new", 1000, 1.3)
    [found] = results(control, new).arms
    assert found.per_list.value == pytest.approx(
        new["clicks"].mean() / control["clicks"].mean() - 1
    )
    assert found.per_list.low < 0.3 < found.per_list.high
    assert (found.users, found.control_lists, found.call) == (1000, 18000, "win")


def test_the_interval_covers_the_truth_although_a_users_lists_are_alike():
    found = [
        results(arm("control", 150, 1, visits=10, seed=s), arm("new", 150, 1, visits=10, seed=s))
        for s in range(60)
    ]
    assert sum(r.arms[0].per_list.low < 0 < r.arms[0].per_list.high for r in found) >= 53


def test_anonymous_lists_are_users_of_their_own():
    [found] = results(arm("control", 50, 1, anonymous=True), arm("new", 50, 1, anonymous=True)).arms
    assert found.users == found.lists == 100


@pytest.mark.parametrize(
    ("new", "settings", "call"),
    [
        ({"visits": 1}, {}, "mixed"),
        ({"guardrail": 0.8}, {}, "mixed"),
        ({"guardrail": 0}, {}, "mixed"),
        ({"guardrail": 1.2}, {}, "win"),
        ({"guardrail": 1.2}, {"lower_is_better": ["purchases"]}, "mixed"),
    ],
)
def test_a_clear_loss_per_user_or_on_a_guardrail_is_never_a_win(new, settings, call):
    [found] = results(arm("control", 3000, 1), arm("new", 3000, 1.3, **new), **settings).arms
    assert found.per_list.low > 0
    assert found.call == call


def test_the_objective_makes_the_call_and_outcomes_keep_their_units():
    control, new = arm("control", 3000, 1), arm("new", 3000, 0.7, guardrail=1.3)
    [found] = results(control, new, objective={"purchases": 2}).arms
    bought = found.outcomes["purchases"]
    assert (bought.before, bought.after) == pytest.approx(
        [a["outcome_0"].mean() for a in (control, new)]
    )
    assert (found.call, results(control, new).arms[0].call) == ("win", "loss")


def test_a_guardrail_that_is_zero_in_the_control_has_no_relative_gain():
    [found] = results(arm("control", 50, 1, guardrail=0), arm("new", 50, 1, guardrail=0)).arms
    assert found.guardrails == {"purchases": None}


@pytest.mark.parametrize(("share", "mismatch"), [(0.1, False), (0.13, True)])
def test_a_split_that_is_not_as_planned_is_flagged(share, mismatch):
    plan = {"test": {"control": 1 - share, "new": share}}
    [found] = results(arm("control", 9000, 1), arm("new", 1000, 1.3), planned_splits=plan).arms
    assert (found.ratio_mismatch, found.call == "win") == (mismatch, not mismatch)


@pytest.mark.parametrize(
    ("arms", "reason"),
    [
        ([arm("a", 50, 1), arm("b", 50, 1)], "no arm 'control'"),
        ([arm("control", 50, 1)], "no lists outside the control"),
        ([arm("control", 50, 1), arm("b", 1, 5)], "'b' has only one user"),
        ([arm("control", 50, 0), arm("b", 50, 1)], "control arm has no clicks"),
        ([arm(name, 500, 1).filter(pl.col("clicks") > 0) for name in ("control", "b")], "export"),
    ],
)
def test_a_test_that_says_nothing_is_left_out_with_the_reason(arms, reason):
    found = results(*arms)
    assert not found.arms
    assert reason in found.left_out["test"]


def test_one_useless_arm_does_not_take_the_others_with_it():
    found = results(arm("control", 50, 1), arm("b", 50, 0), arm("c", 50, 1))
    assert [result.arm for result in found.arms] == ["c"]
    assert list(found.left_out) == ["test / b"]


def test_lists_that_nearly_always_get_many_clicks_are_not_taken_for_a_filtered_export():
    assert results(arm("control", 2000, 20), arm("new", 2000, 20)).arms


@pytest.mark.parametrize("near_zero", ["control", "new"])
def test_a_guardrail_whose_mean_is_near_zero_gets_its_interval_from_the_difference(near_zero):
    arms = {name: arm(name, 50, 1, visits=1) for name in ("control", "new")}
    refunded = pl.Series([19.99, -19.98] + [0.0] * 48)
    arms[near_zero] = arms[near_zero].with_columns(outcome_0=refunded)
    control, new = (each["outcome_0"] for each in arms.values())
    gain = results(*arms.values()).arms[0].guardrails["purchases"]
    assert gain.value * control.mean() == pytest.approx(new.mean() - control.mean())
    error = ((control.var() + new.var()) / 50) ** 0.5
    assert gain.error * control.mean() == pytest.approx(error, rel=0.03)
