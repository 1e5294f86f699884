"""Simulated trials, ruled on by the product's own comparisons and policy."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from evalgen.evaluation.groups import look_at
from evalgen.features.arrays import Array
from evalgen.logs.live.tally import HABIT_CLICKS
from evalgen.releases import trials
from evalgen.releases.record import Record
from evalgen.schema.live import CONTROL, TREATMENT, Trial
from evalgen.schema.outcomes import TradeOff
from evalgen.settings import Settings
from evalgen.simulation import POPULATIONS, World

START, SETTINGS = datetime(2026, 3, 2), Settings()
FOR_REVENUE = Settings(objective={"revenue": 1})
DAYS, MOST_LISTS = 9, 130_000
"""A trial is followed no further."""
TRIAL = Trial(name="trial", started=START, against="old", releases=["new"])
LOOKS = 1.1
"""Each look sees this many times the lists of the last, and at least 100 more."""

Users = Callable[[int, np.random.Generator], tuple[Array, Array]]
"""Gives the user and the clicks of so many lists."""


def feed(lists: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """The simulator's 5,000 feed users, whom a trial sees some twenty times each."""
    users, clicks = _feed_visits()
    drawn = rng.integers(len(users), size=lists)
    return users[drawn], clicks[drawn]


def shop(lists: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """50,000 users who differ widely in how often they come, and who click on one list in four."""
    activity, keenness = rng.lognormal(0, 1.2, 50_000), rng.gamma(2, 0.5, 50_000)
    users = rng.choice(len(activity), lists, p=activity / activity.sum())
    return users, rng.poisson(0.3 * keenness[users])


def feed_with_bot(lists: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """One more user has a third of the lists, and clicks everything."""
    (users, clicks), is_bot = feed(lists, rng), rng.random(lists) < 1 / 3
    return np.where(is_bot, users.max() + 1, users), np.where(is_bot, 10, clicks)


class Ending(NamedTuple):
    outcome: str
    lists: int
    """Those that the release had served."""
    days: float


def run_trial(users: Users, gain: float, per_day: int, history: int, seed: int) -> Ending:
    """A release with a true `gain` over one that is as good as the holdout's order.

    `history` lists were logged before. Clicks rise and fall by a quarter with the hour.
    """
    rng = np.random.default_rng(seed)
    count = min(per_day * DAYS, MOST_LISTS)
    lists = _traffic(*users(history + count, rng), gain, per_day, history, rng)
    return _follow(lambda seen: lists[:seen], count, per_day, SETTINGS, {})


def run_revenue_trial(
    clicks: float,
    revenue: float,
    per_day: int,
    seed: int,
    settings: Settings = FOR_REVENUE,
    trade_offs: Mapping[str, TradeOff] = {},
) -> Ending:
    """A release with these true gains, in a shop where one click in ten brings an order.

    Amounts are log-normal, and one in 300 is a hundred times that. An order comes a day after its
    list on average. The release's users buy more or less often, and for as much, as its gains need.
    """
    rng, count = np.random.default_rng(seed), per_day * DAYS
    lists = _traffic(*shop(count, rng), clicks, per_day, 0, rng)
    clicked, treated = lists["outcomes"].arr.first().to_numpy(), lists["release"] == "new"
    per_click = ((1 + revenue) / (1 + clicks)) ** (treated.to_numpy() / 2)
    amounts = rng.lognormal(3, 1, count) * np.where(rng.random(count) < 1 / 300, 100, 1)
    spent = rng.binomial(clicked.astype(int), 0.1 * per_click) * amounts * per_click
    arrival = np.arange(count) + rng.exponential(per_day, count)
    lists = lists.with_columns(expected=np.tile([clicked.mean(), clicked.mean() * 3.3], (count, 1)))

    def known(seen: int) -> pl.DataFrame:
        outcomes = np.column_stack([clicked, spent * (arrival < seen)])
        return lists[:seen].with_columns(outcomes=outcomes[:seen])

    return _follow(known, count, per_day, settings, trade_offs)


def _follow(
    known: Callable[[int], pl.DataFrame],
    count: int,
    per_day: int,
    settings: Settings,
    trade_offs: Mapping[str, TradeOff],
) -> Ending:
    record, seen, look = Record(name="shop", trial=TRIAL), 0, None
    while seen < count:
        seen = min(count, max(seen + 100, int(seen * LOOKS)))
        now = START + timedelta(seen / per_day)
        look = look_at(known(seen), settings, now, "new", TRIAL, trade_offs=trade_offs)
        if trials.loss_in_trial(TRIAL, look, settings) or trials.loss_to_holdout(record, look):
            return Ending("withdrawn", look.trial.lists, seen / per_day)
        if trials.grounds_to_promote(look, settings):
            return Ending("promoted", look.trial.lists, seen / per_day)
    return Ending("open", look.trial.lists, seen / per_day)


def _traffic(
    users: Array, clicks: Array, gain: float, per_day: int, history: int, rng: np.random.Generator
) -> pl.DataFrame:
    size, serving = users.max() + 1, SETTINGS.serving
    seen, clicked = (np.bincount(users[:history], w, size) for w in (None, clicks[:history]))
    habits = (clicked + HABIT_CLICKS) / (seen * clicked.sum() / max(history, 1) + HABIT_CLICKS)
    users, clicks = users[history:], clicks[history:]
    held_out = (rng.random(size) < serving.holdout)[users]
    treated = (rng.random(size) < serving.trial)[users] & ~held_out
    days = np.arange(len(users)) / per_day
    kept = (1 + gain * treated) / max(1, 1 + gain) * (1 + np.sin(2 * np.pi * days) / 8) / 1.125
    arm = pl.when(pl.Series(treated)).then(pl.lit(TREATMENT)).otherwise(pl.lit(CONTROL))
    return pl.select(
        time=pl.Series(np.datetime64(START, "us") + (days * 86_400e6).astype("timedelta64[us]")),
        unit=pl.Series(users),
        surface=0,
        habit=pl.Series(habits[users]),
        outcomes=pl.Series(rng.binomial(clicks, kept)[:, None].astype(float)),
        predicted=clicks.mean(),
        expected=pl.Series(np.full((len(users), 1), clicks.mean())),
        release=pl.Series(["old", "new"]).gather(treated.astype(int)),
        traffic=pl.Series(["ranked", "holdout"]).gather(held_out.astype(int)),
        experiment=pl.lit(None, pl.String),
        trial=pl.lit(TRIAL.name),
        trial_arm=pl.when(pl.Series(~held_out)).then(arm),
    )


@cache
def _feed_visits() -> tuple[Array, Array]:
    """Many more than a trial draws, so that a user's lists are seldom the same one twice."""
    world, rng = World(POPULATIONS["feed"]), np.random.default_rng(0)
    users, clicks = [], []
    for _ in range(20):
        requests = world.requests(50_000, rng)
        order = np.indices(requests.positions.shape)[1]
        users.append(requests.users)
        clicks.append(world.browse(requests, order, rng)[0].sum(axis=1))
    return np.concatenate(users), np.concatenate(clicks)
