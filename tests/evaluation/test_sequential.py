import numpy as np
import pytest

from evalgen.evaluation.groups import OTHER_RISK
from evalgen.evaluation.sequential import Estimate, Sample, estimate
from harness.trials import run_trial, shop


def sample(treated, user=None, surface=0, habit=1.0):
    user = np.arange(len(treated)) if user is None else user
    return Sample(treated, user, *(np.broadcast_to(a, user.shape) for a in (surface, habit)))


def test_a_mean_that_is_looked_at_after_every_value_leaves_its_bound_no_oftener_than_the_risk():
    counts = np.arange(1, 5001)
    means = np.random.default_rng(0).normal(size=(1000, len(counts))).cumsum(axis=1) / counts
    margins = np.array([Estimate(0, n**-0.5).interval(0.05).high for n in counts])
    assert 0.01 < (means > margins).any(axis=1).mean() < 0.05
    assert (means > 1.645 * counts**-0.5).any(axis=1).mean() > 0.4, "a fixed test would not do"


@pytest.mark.parametrize("outcome", ["clicks", "rare", "revenue", "refunds"])
def test_the_error_is_honest_for_users_who_differ_and_return(outcome):
    rng, scores = np.random.default_rng(0), []
    for _ in range(300):
        user = rng.zipf(1.4, 4000) % 1000
        rate = rng.gamma(2, 0.5, 1000)[user]
        values = rng.poisson(rate if outcome == "clicks" else rate / 12).astype(float)
        values *= rng.lognormal(3, 1.2, len(user)) if outcome in ("revenue", "refunds") else 1
        values *= rng.choice([-1, 1], len(user)) if outcome == "refunds" else 1
        found = estimate(sample((rng.random(1000) < 0.2)[user], user), values)
        scores.append(found.gain / found.error)
        assert found.interval(OTHER_RISK).low < 0 < found.interval(OTHER_RISK).high
    assert 0.8 < np.std(scores) < 1.1


def test_a_share_that_grows_while_clicks_are_still_on_their_way_is_no_loss():
    rng, late = np.random.default_rng(0), np.arange(40_000) >= 30_000
    treated = rng.random(len(late)) < np.where(late, 0.95, 0.2)
    clicks = rng.poisson(np.where(late, 0.3, 1.0)).astype(float)
    assert clicks[treated].mean() < 0.7 * clicks[~treated].mean()
    found = estimate(sample(treated), clicks)
    assert abs(found.gain) < 2.5 * found.error < 0.04


def test_what_users_clicked_before_narrows_the_interval_and_leaves_the_gain():
    rng = np.random.default_rng(0)
    keenness, user = rng.gamma(2, 0.5, 2000), rng.integers(2000, size=40_000)
    treated = user % 5 == 0
    clicks = rng.poisson(keenness[user] * np.where(treated, 1.1, 1)).astype(float)
    blind, told = (estimate(sample(treated, user, habit=h), clicks) for h in (1, keenness[user]))
    assert told.error < blind.error / 2
    assert told.gain == pytest.approx(0.1, abs=2.5 * told.error)


def test_a_bot_with_most_of_the_lists_neither_hides_a_loss_nor_makes_one():
    rng = np.random.default_rng(0)
    user = np.where(rng.random(40_000) < 0.8, 0, rng.integers(5000, size=40_000))
    treated = user % 5 == 0
    for gain, bots_clicks in ((-0.3, 10), (0, 0)):
        clicks = np.where(user == 0, bots_clicks, rng.poisson(1 + gain * treated)).astype(float)
        found = estimate(sample(treated, user), clicks)
        assert found.gain == pytest.approx(gain, abs=0.07)
        assert (found.interval(0.01).high < 0) == (gain < 0)


@pytest.mark.parametrize(
    ("lists", "users", "rate"), [(1000, 30, 1), (1000, 1000, 0.02), (99, 99, 0)]
)
def test_few_users_or_few_events_tell_nothing(lists, users, rate):
    user = np.arange(lists) % users
    clicks = np.random.default_rng(0).poisson(rate, lists).astype(float)
    assert estimate(sample(user % 5 == 0, user), clicks) is None


@pytest.mark.parametrize(("gain", "outcome"), [(-0.3, "withdrawn"), (0.2, "promoted")])
def test_simulated_trials_end_as_they_should(gain, outcome):
    ends = [run_trial(shop, gain, 20_000, 20_000, seed) for seed in range(3)]
    assert {end.outcome for end in ends} == {outcome}
    assert max(end.lists for end in ends) < 10_000
