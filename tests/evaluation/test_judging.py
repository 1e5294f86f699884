"""What a look makes of a release that trades one outcome for another."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from evalgen.evaluation.groups import look_at
from evalgen.releases import trials
from evalgen.releases.alarms import _missing_objective
from evalgen.releases.record import Record
from evalgen.schema.outcomes import Choice, TradeOff
from evalgen.settings import Settings
from harness.trials import FOR_REVENUE, START, TRIAL

LISTS = 30_000
GUARDED = Settings(logs={"guardrails": ["revenue"]})
BLEND = Settings(objective={"revenue": 1, "click": 4})


def traffic(clicks=1.0, revenue=1.0, arrived=1.0, days=1, rivals_clicks=1.0):
    """The release's outcomes are given as multiples of the incoming order's, 1 and 4 a list."""
    rng, user = np.random.default_rng(0), np.arange(LISTS)
    group = np.array([0, 0, 1, 1, 2])[user % 5]
    clicked = rng.poisson(np.array([clicks, rivals_clicks, 1])[group])
    bought = rng.random(LISTS) < 0.2 * arrived * np.array([revenue, 1, 1])[group]
    return pl.select(
        time=START + pl.duration(seconds=pl.Series(user * days * 86_400 // LISTS)),
        unit=pl.Series(user),
        surface=0,
        habit=1.0,
        outcomes=pl.Series(np.column_stack([clicked, bought * rng.gamma(2, 10, LISTS)])),
        expected=pl.Series(np.tile([1.0, 4.0], (LISTS, 1))),
        predicted=1.0,
        release=pl.Series(["new", "old", "old"]).gather(group),
        traffic=pl.Series(["ranked", "ranked", "holdout"]).gather(group),
        experiment=pl.lit(None, pl.String),
        trial=pl.lit(TRIAL.name),
        trial_arm=pl.Series(["treatment", "control", None]).gather(group),
    )


def look(lists, settings, **trade_offs):
    now = lists["time"].max() + timedelta(minutes=1)
    return look_at(lists, settings, now, "new", TRIAL, trade_offs=trade_offs)


def ending(lists, settings, **trade_offs):
    found, record = look(lists, settings, **trade_offs), Record(name="shop", trial=TRIAL)
    if trials.loss_in_trial(TRIAL, found, settings) or trials.loss_to_holdout(record, found):
        return "withdrawn"
    return "promoted" if trials.grounds_to_promote(found, settings) else "open"


def trade_off(clicks, weight, at_most=0.2):
    chosen = Choice(weights={"click": 0.5, "revenue": weight / 2}, gains={"click": clicks})
    start = Choice(weights={"click": 1, "revenue": 0}, gains={"click": at_most})
    return TradeOff(chosen=chosen, margins={}, curves={"revenue": [start]})


@pytest.mark.parametrize(
    ("settings", "truth", "end"),
    [
        (FOR_REVENUE, {"clicks": 0.8, "revenue": 1.3}, "promoted"),
        (FOR_REVENUE, {"clicks": 0.6, "revenue": 1.3}, "promoted"),
        (FOR_REVENUE, {"clicks": 1.2, "revenue": 0.8}, "withdrawn"),
        (FOR_REVENUE, {"clicks": 0.8, "arrived": 0}, "open"),
        (FOR_REVENUE, {"revenue": 0.8, "arrived": 0.1, "days": 4}, "open"),
        (FOR_REVENUE, {"revenue": 0.8, "arrived": 0.1, "days": 7}, "promoted"),
        (FOR_REVENUE, {"revenue": 0.6, "arrived": 0.1, "days": 4}, "open"),
        (FOR_REVENUE, {"revenue": 0.6, "arrived": 0.1, "days": 7}, "withdrawn"),
        (FOR_REVENUE, {"clicks": 0.6, "arrived": 0}, "withdrawn"),
        (BLEND, {"clicks": 0.8, "arrived": 0}, "open"),
        (BLEND, {"clicks": 1.2, "arrived": 0}, "open"),
        (BLEND, {"clicks": 0.8, "revenue": 1.3, "arrived": 0.1}, "open"),
        (BLEND, {"clicks": 0.8, "revenue": 1.05}, "withdrawn"),
        (GUARDED, {"clicks": 1.2, "revenue": 0.7}, "withdrawn"),
    ],
)
def test_the_objective_decides_and_clicks_stand_in_while_it_is_on_its_way(settings, truth, end):
    assert ending(traffic(**truth), settings) == end


def test_a_fall_in_clicks_that_the_release_predicted_is_no_breakage():
    assert ending(traffic(0.6, arrived=0), FOR_REVENUE, new=trade_off(-0.3, 1)) == "open"
    assert ending(traffic(0.4, arrived=0), FOR_REVENUE, new=trade_off(-0.3, 1)) == "withdrawn"


@pytest.mark.parametrize(
    ("clicks", "trade_offs", "is_withdrawn"),
    [
        (1.05, {"new": trade_off(0.1, 0.2)}, False),
        (1.14, {"new": trade_off(0.2, 0.21), "old": trade_off(0.2, 0.2)}, False),
        (1.05, {"new": trade_off(0.2, 0.21), "old": trade_off(0.2, 0.2)}, True),
        (1.14, {"new": trade_off(0.14, 0.2), "old": trade_off(0.2, 0.2)}, True),
        (0.93, {"new": trade_off(0.02, 0.9)}, True),
    ],
    ids=["an upgrade", "more weight", "far beyond it", "the same weight", "below incoming"],
)
def test_a_release_may_pay_for_its_guardrails_out_of_its_rivals_gain(
    clicks, trade_offs, is_withdrawn
):
    end = ending(traffic(clicks, rivals_clicks=1.2, days=4), GUARDED, **trade_offs)
    assert end == ("withdrawn" if is_withdrawn else "promoted")


def test_an_objective_that_never_arrives_raises_an_alarm_and_then_leaves_the_trial_to_clicks():
    waiting, overdue = (look(traffic(arrived=0, days=days), FOR_REVENUE) for days in (4, 7))
    assert not trials.grounds_to_promote(waiting, FOR_REVENUE)
    assert "too few events of revenue" in str([*_missing_objective(waiting, FOR_REVENUE)])
    assert "too few events to check revenue" in trials.grounds_to_promote(overdue, FOR_REVENUE)


@pytest.mark.parametrize(("revenue", "amount"), [(0.75, 1e7), (1.3, -1e7)])
def test_one_order_or_refund_does_not_decide(revenue, amount):
    lists = traffic(revenue=revenue)
    outcomes = lists["outcomes"].to_numpy().copy()
    outcomes[0, 1] = amount
    plain, odd = (
        look(each, FOR_REVENUE) for each in (lists, lists.with_columns(outcomes=outcomes))
    )
    assert odd.trial.gain.value == pytest.approx(plain.trial.gain.value, abs=0.01)
    assert (odd.trial.losses, odd.trial.harmless) == (plain.trial.losses, plain.trial.harmless)
