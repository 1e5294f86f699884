from datetime import UTC, datetime, timedelta

import duckdb
import numpy as np
import polars as pl
import pytest

from evalgen.evaluation.live import live_gain
from evalgen.settings import Settings

START = datetime(2026, 3, 2)


def served(traffic, visits=4, rate=1.0, sales=1.0, seed=0):
    rng = np.random.default_rng([seed, len(traffic)])
    user = np.arange(1500).repeat(rng.poisson(visits, 1500))
    return pl.DataFrame(
        {
            "user": user,
            "timestamp": np.datetime64(START, "us")
            + rng.integers(0, 4 * 86_400 * 10**6, len(user)).astype("timedelta64[us]"),
            "clicks": rng.poisson(rate, len(user)),
            "sales": rng.poisson(sales, len(user)),
        }
    ).with_columns(
        list_id=traffic + pl.int_range(pl.len()).cast(str),
        arm=pl.lit(None, pl.String),
        visitor=traffic + pl.col("user").cast(str),
        traffic=pl.lit(traffic),
        release=pl.lit("r"),
        experiment=pl.lit(None, pl.String),
    )


def gain(ranked, holdout=None, tests=(), withdrawn=(), objective=(), **gate):
    lists = pl.concat([served("holdout") if holdout is None else holdout, ranked]).to_arrow()
    db = duckdb.connect().register("lists", lists)
    db.execute("CREATE VIEW impressions AS SELECT list_id, clicks AS click, sales FROM lists")
    tables = {"logs": {"guardrails": ["sales"]}, "gate": gate, "serving": {"tests": dict(tests)}}
    if objective:
        tables |= {"objective": objective, "logs": {}}
    return live_gain(db, Settings.model_validate(tables), None, withdrawn)


@pytest.mark.parametrize(
    ("ranked", "gate", "lost"),
    [
        ({}, {}, []),
        ({"rate": 1.2, "sales": 1.2}, {}, []),
        ({"rate": 0.8, "visits": 6}, {}, ["clicks per list"]),
        ({"rate": 1.1, "visits": 2.5, "sales": 2}, {}, ["clicks per user"]),
        ({"rate": 1.2, "sales": 0.8}, {}, ["sales per user"]),
        ({"sales": 1.2}, {"lower_is_better": ["sales"]}, ["sales per user"]),
    ],
)
def test_a_clear_loss_on_any_outcome_is_named(ranked, gate, lost):
    found = gain(served("ranked", **ranked), **gate).clear_losses
    assert [" ".join(loss.split()[:3]) for loss in found] == lost


@pytest.mark.parametrize(
    ("ranked", "objective", "lost"),
    [
        ({"rate": 0.8, "sales": 1.2}, {"sales": 1e-9}, False),
        ({"rate": 1.2, "sales": 0.8}, {"sales": 1e-9}, True),
        ({"rate": 1.2, "sales": 0.8}, {"sales": 1, "click": 0.05}, True),
        ({"rate": 1.3, "sales": 0.8}, {"sales": 1, "click": 2}, False),
        ({"rate": 0.8, "sales": 1.1}, {"sales": 1, "click": 2}, False),  # More sales are to come.
        ({"sales": 1.4}, {"sales": -0.5, "click": 1}, True),
    ],
)
def test_the_objective_decides_and_one_order_does_not(ranked, objective, lost):
    whale = pl.when(pl.int_range(pl.len()) == 0).then(10**6).otherwise("sales")
    found = gain(served("ranked", **ranked).with_columns(sales=whale), objective=objective)
    assert bool(found.clear_losses) == lost
    assert found.outcomes["clicks"].value == pytest.approx(ranked.get("rate", 1) - 1, abs=0.08)


def test_lost_clicks_hold_nothing_while_none_of_the_objective_has_arrived():
    ranked, holdout = served("ranked", rate=0.8, sales=0), served("holdout", sales=0)
    found = gain(ranked, holdout, objective={"sales": 1, "click": 0.05})
    assert (found.objective, found.clear_losses) == ("clicks", [])


def test_users_who_join_a_test_have_not_stayed_away():
    joins = (pl.col("user") % 2 == 0) & (pl.col("timestamp") > START + timedelta(1))
    ranked = served("ranked").with_columns(experiment=pl.when(joins).then(pl.lit("t")))
    found = gain(ranked)
    assert found.clear_losses == []
    assert found.lists == ranked["experiment"].null_count()


def test_lists_from_before_the_first_release_count_on_neither_side():
    earlier = served("ranked", rate=0.1, seed=1).with_columns(
        timestamp=pl.col("timestamp") - timedelta(4),
        list_id="earlier" + pl.col("list_id"),
        release=pl.lit(None, pl.String),
    )
    both, alone = gain(pl.concat([served("ranked"), earlier])), gain(served("ranked"))
    assert (both.lists, both.per_user.value) == (alone.lists, pytest.approx(alone.per_user.value))


def test_a_list_ahead_of_the_clock_does_not_move_the_two_weeks():
    now = datetime.now(UTC).replace(tzinfo=None)
    recently = pl.col("timestamp") + (now - timedelta(5) - START)
    ranked, holdout = (
        side.with_columns(recently) for side in (served("ranked", rate=0.5), served("holdout"))
    )
    stray = ranked[:1].with_columns(list_id=pl.lit("stray"), timestamp=datetime(2099, 1, 1))
    assert gain(pl.concat([ranked, stray]), holdout).clear_losses


def marked(rows, experiment, arm, **more):
    return rows.with_columns(experiment=pl.lit(experiment), arm=pl.lit(arm), **more)


def test_a_test_of_all_users_neither_blinds_the_live_gain_nor_is_blamed_on_the_release():
    tests = {"t": {"arms": {"control": {}, "worse": {"order": "shuffled"}}}}
    worse = marked(served("ranked", rate=0.3, seed=1), "t", "worse")
    worse = worse.with_columns(pl.col("list_id", "visitor") + "w")
    for rate, losses in ((1, 0), (0.8, 1)):
        own = marked(served("ranked", rate=rate), "t", "control")
        found = gain(pl.concat([own, worse]), tests=tests)
        assert (len(found.clear_losses), found.per_user, found.lists) == (losses, None, len(own))


def test_quiet_days_after_a_promotion_are_not_taken_for_the_releases_doing():
    late = pl.col("timestamp") > START + timedelta(2)
    ranked = served("ranked").filter(late | (pl.col("user") % 5 == 0))
    quiet = pl.when(late & (pl.int_range(pl.len()) % 2 == 0)).then(0).otherwise("clicks")
    ranked, holdout = (side.with_columns(clicks=quiet) for side in (ranked, served("holdout")))
    assert ranked["clicks"].mean() < 0.85 * holdout["clicks"].mean()
    found = gain(ranked, holdout).per_list
    assert found.low < 0 < found.high


def test_days_in_shadow_mode_count_on_neither_side():
    shadowed = pl.col("timestamp").dt.date() == (START + timedelta(1)).date()
    mode = pl.when(shadowed).then(pl.lit("shadow")).otherwise("traffic")
    found = gain(*(served(side).with_columns(traffic=mode) for side in ("ranked", "holdout")))
    assert found.per_user.low < 0 < found.per_user.high


def test_a_trials_lists_count_unless_their_release_lost_it():
    lost = marked(served("ranked", rate=0.5), "trial-20260302-r", "treatment")
    assert gain(lost).clear_losses
    assert gain(lost, withdrawn=["r"]) is None
