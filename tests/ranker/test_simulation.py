from itertools import permutations

import numpy as np
import polars as pl
import pytest

from evalgen.simulation import POPULATIONS, World, simulate_logs
from evalgen.simulation.policies import logging_policy
from evalgen.simulation.populations import PositionOnly
from evalgen.simulation.truth import climb_on_truth, fresh_requests


@pytest.mark.parametrize("name", POPULATIONS)
def test_stated_probabilities_are_those_of_the_sampled_clicks(name):
    world, visits = World(POPULATIONS[name]), 40_000
    one = fresh_requests(world, 1)
    many = one.only([0] * visits)
    clicked, _ = world.browse(many, logging_policy(world, many), np.random.default_rng(0))
    stated = world.click_probabilities(one, logging_policy(world, one))[0]
    assert np.all(abs(clicked.mean(axis=0) - stated) < 4 * np.sqrt(stated / visits))


@pytest.mark.parametrize("name", ["shop", "clickbait"])
def test_stated_outcomes_are_the_means_of_the_sampled_ones(name):
    world, visits, rng = World(POPULATIONS[name]), 40_000, np.random.default_rng(0)
    many = fresh_requests(world, 1).only([0] * visits)
    order = logging_policy(world, many)
    drawn, _ = world.convert(many, order, world.browse(many, order, rng)[0], rng)
    stated = world.expected_outcomes(many.only([0]), order[:1])
    for outcome, values in drawn.items():
        totals = values.sum(axis=1)
        assert abs(totals.mean() - stated[outcome][0]) < 4 * totals.std() / visits**0.5


def test_the_ceiling_is_the_best_list_where_all_can_be_tried():
    world = World(PositionOnly(slots=3))
    requests = fresh_requests(world, 20)
    every = np.array([list(permutations(range(6), 3))] * 20)
    climbed = climb_on_truth(world, requests, logging_policy(world, requests))
    best = world.expected_clicks(requests, every).max(axis=1)
    assert world.expected_clicks(requests, climbed) == pytest.approx(best)


def test_tests_are_randomised_by_user_and_some_win_and_some_lose():
    rows = simulate_logs(World(POPULATIONS["feed"]), 30_000, tests=7).drop_nulls("experiment")
    assert rows.group_by("experiment", "user_id").agg(pl.n_unique("arm"))["arm"].max() == 1
    rates = rows.pivot("arm", index="experiment", values="click", aggregate_function="mean")
    gains = rates["treatment"] / rates["control"] - 1
    assert gains.min() < -0.1
    assert gains.max() > 0.03
