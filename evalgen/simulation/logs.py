"""Logs of simulated traffic, with a history of A/B tests randomised by user."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

from evalgen.features.arrays import Array
from evalgen.simulation.policies import POLICIES, logging_policy
from evalgen.simulation.world import Requests, World, named

START = datetime(2026, 1, 1)


def simulate_logs(
    world: World,
    lists: int,
    tests: int = 24,
    *,
    tested_share: float = 0.9,
    days: float = 28,
    start: datetime = START,
    scrolled_only: bool = False,
) -> pl.DataFrame:
    """Rows for `lists` visits. The tests run one after another on the first `tested_share`.

    Outcomes that arrive after the last day are missing, as they are in a real export.
    """
    rng = np.random.default_rng([world.seed, 2, start.toordinal()])
    requests = world.requests(lists, rng)
    order = logging_policy(world, requests)
    experiment, arm = np.full(lists, None), np.full(lists, None)
    tested = np.arange(int(lists * tested_share))
    for test, visits in enumerate(np.array_split(tested, tests) if tests else []):
        policy = POLICIES[test % len(POLICIES)]
        treated = visits[(rng.random(world.users) < 0.5)[requests.users[visits]]]
        order[treated] = policy(world, requests.only(treated), rng.uniform(0.4, 1), rng)
        experiment[visits] = f"{start:%m%d}-{test + 1:02}-{policy.__name__}"
        arm[visits], arm[treated] = "control", "treatment"
    clicked, seen = world.browse(requests, order, rng)
    seconds = np.linspace(0, timedelta(days).total_seconds(), lists, endpoint=False)
    visits_table = pl.DataFrame(
        {
            "list_id": named(f"{start:%Y%m%d}-", np.arange(lists)),
            "timestamp": np.datetime64(start, "us") + seconds.astype("timedelta64[s]"),
            "experiment": pl.Series(experiment.tolist(), dtype=pl.String),
            "arm": pl.Series(arm.tolist(), dtype=pl.String),
        }
    )
    outcomes, delays = world.convert(requests, order, clicked, rng)
    arrived = (seconds / timedelta(1).total_seconds() + delays < days)[:, None]
    rows = shown_rows(world, requests, order).with_columns(
        click=clicked.ravel(), **{name: (each * arrived).ravel() for name, each in outcomes.items()}
    )
    rows = visits_table[np.arange(lists).repeat(order.shape[1])].hstack(rows)
    return rows.filter(seen.ravel()) if scrolled_only else rows


def shown_rows(world: World, requests: Requests, order: Array) -> pl.DataFrame:
    """The ids, positions and features of the lists in `order` [batch, slots]."""
    users = requests.users.repeat(order.shape[1])
    rows = world.described(requests, order).with_columns(
        user_id=named("u", users),
        position=requests.positions.ravel(),
        segment=named("s", world.segment[users]),
    )
    return rows.select("user_id", "position", "item_id", *world.features.kinds)


def offered_rows(world: World, requests: Requests) -> pl.DataFrame:
    """The rows of all candidates, as if each request's were shown in their incoming order."""
    everything = requests.incoming_order
    return shown_rows(world, requests._replace(positions=everything + 1), everything)
