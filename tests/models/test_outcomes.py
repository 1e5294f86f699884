"""The outcomes that follow a click are learnt, and a release ranks by the goal."""

from datetime import datetime, timedelta
from functools import cache

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from evalgen.datasets.rows import predict_outcomes
from evalgen.models.evaluator import Evaluator
from evalgen.models.export import export_release
from evalgen.ranking.deployment import Deployment
from evalgen.ranking.ranker import Ranker
from evalgen.ranking.worth import list_worth
from evalgen.schema.columns import Features
from evalgen.schema.outcomes import Goal
from evalgen.settings.training import TrainingSettings
from evalgen.training import weighing
from evalgen.training.evaluator import train_evaluator
from evalgen.training.generator import train_generator

LISTS, SLOTS, DAYS = 4000, 4, 20
ITEMS = [f"{kind}{number}" for kind in ("flashy", "solid") for number in range(4)]
OUTCOMES = ["purchase", "revenue", "seconds", "margin", "seldom", "absent"]
FEATURES = Features(item={"price": "number"})
TRUTH = {
    "solid": {"click": 0.2, "purchase": 0.1, "revenue": 5, "seconds": 2.6, "margin": 0.1},
    "flashy": {"click": 0.4, "purchase": 0.02, "revenue": 1, "seconds": 3.2, "margin": -0.4},
}


def shop(rng):
    """Flashy items get twice the clicks, and solid ones are bought, up to eight days later."""
    items = rng.random((LISTS, len(ITEMS))).argsort()[:, :SLOTS].ravel()
    solid, day = items >= 4, np.linspace(0, DAYS, len(items), endpoint=False)
    clicks = rng.random(len(items)) < np.where(solid, 0.2, 0.4)
    bought = clicks & (rng.random(len(items)) < np.where(solid, 0.5, 0.05))
    bought &= (day + rng.uniform(0, 8, len(items)) < DAYS) & (day.astype(int) != 3)  # a lost file
    price = 50 * rng.lognormal(-0.125, 0.5, len(items))
    return pl.DataFrame(
        {
            "list_id": np.arange(LISTS).repeat(SLOTS).astype(str),
            "position": np.tile(np.arange(SLOTS), LISTS),
            "item_id": np.take(ITEMS, items),
            "timestamp": [datetime(2026, 1, 1) + timedelta(int(each)) for each in day],
            "price": price,
            "click": clicks,
            "purchase": bought,
            "revenue": np.where(bought.cumsum() == 9, 1e9, price) * bought,  # a slip of the finger
            "seconds": rng.exponential(2 + 3 * clicks),  # It needs no click.
            "margin": clicks * np.where(solid, 0.5, -1),
            "seldom": np.arange(len(items)) < 5,
        }
    )


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    file = tmp_path_factory.mktemp("shop") / "lists.parquet"
    shop(np.random.default_rng(0)).write_parquet(file)
    return [file]


@pytest.fixture(autouse=True)
def few_requests(monkeypatch):
    monkeypatch.setattr(weighing, "BATCHES", 1)


def settings(evaluator="default", generator="default"):
    return TrainingSettings(
        evaluator={"name": evaluator, "members": 2, "width": 16, "epochs": 3},
        generator={"name": generator, "width": 16, "steps": 10, "lists": 3},
    )


@pytest.fixture(scope="module")
def trained(shards):
    return cache(
        lambda name, outcomes=(*OUTCOMES,): train_evaluator(
            shards, [], FEATURES, settings(name), outcomes=outcomes
        )
    )


def predictions(evaluator, rows):
    predicted = evaluator.predict_outcomes(rows).mean(axis=1)
    return pl.DataFrame(predicted, evaluator.outcomes, orient="row")


def test_worth_weighs_the_outcomes_of_every_slot():
    predicted = np.array([[[0.5, 0.1], [0.25, 0]]])
    assert list_worth(predicted, {"click": 1, "purchase": 10}).tolist() == [1.75]
    assert list_worth(predicted, {"click": 1, "complaint": -10}, margins=0.2) == pytest.approx(0.1)


@pytest.mark.parametrize("name", ["default", "mlp"])
def test_each_outcome_is_predicted_as_it_will_stand(shards, trained, name, tmp_path):
    trained(name).save(tmp_path)
    evaluator, rows = Evaluator.load(tmp_path), pl.read_parquet(shards)
    assert set(evaluator.outcomes) == set(TRUTH["solid"])
    predicted = predictions(evaluator, rows)
    for kind, truth in TRUTH.items():
        means = predicted.filter(rows["item_id"].str.starts_with(kind)).mean().row(0, named=True)
        assert means == pytest.approx(truth, rel=0.12 if kind == "solid" else 0.3)
    assert_allclose(predicted["revenue"] / predicted["purchase"], rows["price"], rtol=0.25)


def test_in_logs_of_what_users_scrolled_to_no_outcome_depends_on_later_slots(shards):
    scrolled = TrainingSettings(evaluator={"name": "mlp", "epochs": 1, "scrolled_only": True})
    evaluator = train_evaluator(shards, [], FEATURES, scrolled, outcomes=["purchase"])
    evaluator.funnel.around.fill_(1)
    rows = pl.read_parquet(shards).head(SLOTS)
    assert_allclose(predictions(evaluator, rows)[:2], predictions(evaluator, rows[:2]), rtol=1e-4)


def test_the_level_is_that_of_the_days_on_which_orders_were_logged_right(shards, tmp_path):
    rows, day = pl.read_parquet(shards), pl.col("timestamp").dt.day()
    exported = (day > 6) | (pl.int_range(pl.len()) % 10 == 0)  # A few late orders of earlier lists
    rows = rows.with_columns(
        pl.col("revenue") * exported * pl.when(day == 8).then(100).otherwise(1)
    )
    rows.write_parquet(file := tmp_path / "lists.parquet")
    evaluator = train_evaluator([file], [], FEATURES, settings("mlp"), outcomes=["revenue"])
    assert predictions(evaluator, rows)["revenue"].mean() == pytest.approx(3, rel=0.15)


def test_an_arm_that_rearranged_its_lists_is_not_taken_for_the_incoming_order(
    shards, trained, tmp_path
):
    rows = pl.read_parquet(shards).with_columns(arm=pl.lit("control"))
    worst_first = rows.sort("list_id", "item_id").with_columns(
        rows["position"], list_id="x" + pl.col("list_id"), arm=pl.lit("flashy")
    )
    pl.concat([rows, worst_first]).write_parquet(file := tmp_path / "tested.parquet")
    evaluator, goal = trained("default", ("revenue",)), Goal(objective={"revenue": 1})
    plain, tested = (
        train_generator(evaluator, shards, tune, settings(), goal=goal).card.trade_off
        for tune in (shards, [file])
    )
    assert tested.chosen.gains == pytest.approx(plain.chosen.gains, abs=0.01)


def test_a_users_own_purchases_do_not_pass_for_an_effect_of_neighbours(shards, tmp_path):
    rng, rows = np.random.default_rng(0), pl.read_parquet(shards)
    users = np.arange(LISTS).repeat(SLOTS) % 180
    bought = rng.random(rows.height) < rng.uniform(0.3, 0.7, 180)[users]
    rows = rows.with_columns(
        user_id=users.astype(str), purchase=pl.col("click") & pl.Series(bought)
    )
    rows.write_parquet(file := tmp_path / "lists.parquet")
    evaluator = train_evaluator([file], [], FEATURES, settings("mlp"), outcomes=["purchase"])
    assert evaluator.funnel.around.abs().max() < 1


def test_other_outcomes_do_not_change_what_is_learnt_of_clicks(shards, trained):
    rows = pl.read_parquet(shards).head(400)
    assert_allclose(trained("mlp").predict(rows), trained("mlp", ()).predict(rows), atol=1e-6)


def test_a_release_ranks_by_its_objective_and_answers_with_every_outcome(shards, trained, tmp_path):
    evaluator, rows = trained("default", ("revenue",)), pl.read_parquet(shards).head(40)
    goal = Goal(objective={"revenue": 1})
    generator = train_generator(evaluator, shards, [], settings(), goal=goal)
    export_release(tmp_path, evaluator, generator, shards)
    ranker = Ranker.load(tmp_path)
    assert_allclose(predict_outcomes(rows, ranker), predictions(evaluator, rows), rtol=1e-3)
    request = {"candidates": [{"item_id": item, "price": 50} for item in ITEMS], "k": SLOTS}
    response = Deployment.of(ranker).rank(request)
    assert sorted(item["item_id"] for item in response["items"]) == ITEMS[4:]
    assert response["expected"] == pytest.approx({"click": 0.8, "revenue": 20}, rel=0.2)
    assert response["items"][0]["expected"]["revenue"] == pytest.approx(5, rel=0.25)
    clicks, revenue = (ranker.manifest.trade_off.curves["revenue"][end].gains for end in (0, -1))
    assert clicks["revenue"] < 0 < clicks["click"]
    assert revenue["click"] < 0 < revenue["revenue"]


def test_outcomes_are_exported_with_any_features_and_ragged_lists(workshop, logs, tmp_path):
    rng, shards = np.random.default_rng(0), [tmp_path / "lists.parquet"]
    rows = workshop.rows.with_columns(profit=pl.col("click") * rng.normal(0, 1e6, logs.height))
    rows.filter(rng.random(logs.height) < 0.8).write_parquet(shards[0])
    quick, goal = workshop.settings(), Goal(objective={"profit": 1})
    evaluator = train_evaluator(shards, [], workshop.features, quick, outcomes=["profit"])
    export_release(
        tmp_path, evaluator, train_generator(evaluator, shards, [], quick, goal=goal), shards
    )
    rows = pl.read_parquet(shards).head(50)
    assert_allclose(
        predict_outcomes(rows, Ranker.load(tmp_path)), predictions(evaluator, rows), 1e-3, 10
    )


def test_by_default_clicks_are_gained_only_while_no_guardrail_falls(shards, trained):
    goal = Goal(guardrails={"revenue": 1, "absent": 1})
    card = train_generator(trained("default", ("revenue",)), shards, [], settings(), goal=goal).card
    gains, margins = card.trade_off.chosen.gains, card.trade_off.margins
    assert gains["click"] > 0
    assert margins["revenue"] + 0.1 > gains["revenue"] >= margins["revenue"] > 0


def test_a_guardrail_that_every_gain_would_harm_leaves_the_incoming_order(shards, trained):
    evaluator, goal = trained("default", ("seconds",)), Goal(guardrails={"seconds": -1})
    card = train_generator(evaluator, shards, [], settings(), goal=goal).card
    assert card.trade_off.unmet == ["seconds"]
    assert card.search.incoming_margin == weighing.NEVER


@pytest.mark.parametrize("name", ["mlp_sl", "grnn_rl", "set2seq_rl_logged"])
def test_every_kind_of_generator_trains_for_an_objective(shards, trained, name):
    evaluator, goal = trained("default", ("revenue",)), Goal(objective={"revenue": 1})
    generator = train_generator(evaluator, shards, [], settings("mlp", name), goal=goal)
    assert all(np.isfinite(points).all() for points in generator.curves.values())
    assert generator.card.trade_off.chosen.gains["revenue"] > 0
