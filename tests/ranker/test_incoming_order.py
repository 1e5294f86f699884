"""The incoming place as evidence: behind rankers whose order is all that the logs show of them."""

import numpy as np
import polars as pl
import pytest

from evalgen.models.data_info import PlacePrior
from evalgen.ranking.deployment import Deployment
from evalgen.ranking.ranker import Ranker
from evalgen.schema.columns import Features
from evalgen.settings.training import TrainingSettings
from evalgen.simulation import POPULATIONS, UPSTREAMS, World, simulate_logs, true_gain
from evalgen.simulation.policies import logging_policy
from evalgen.simulation.truth import fresh_requests
from evalgen.training import data_info
from evalgen.training.batches import Lists
from evalgen.training.evaluator import train_evaluator, untrained_evaluator
from evalgen.training.frames import as_shards
from harness.releasing import release
from harness.served import logged, with_unshown

PAPER = {"evaluator": "bigrnn", "generator": "grnn_sl"}


def world_behind(upstream):
    return World(POPULATIONS["position_only"], items=500, upstream=UPSTREAMS[upstream])


def settings(evaluator="default", generator="default", epochs=2):
    return TrainingSettings(
        evaluator={"name": evaluator, "members": 1, "epochs": epochs, "width": 32},
        generator={"name": generator, "steps": 30, "width": 16, "lists": 4},
    )


def released(world, folder, **names):
    release(simulate_logs(world, 6000, tests=0), world.features, settings(**names), folder)
    return Ranker.load(folder)


def first_page(rows, features):
    with as_shards(rows) as (train, _):
        return data_info.fit_data_info(train, features).place_priors[0]


@pytest.fixture(scope="module")
def behind_strong_deep(tmp_path_factory):
    """The folder of a release of the default models."""
    released(world_behind("strong_deep"), folder := tmp_path_factory.mktemp("release"))
    return folder


def test_it_loses_nothing_behind_a_strong_ranker_whose_score_is_not_logged(
    behind_strong_deep, tmp_path
):
    world = world_behind("strong_deep")
    assert true_gain(world, Ranker.load(behind_strong_deep)) > -0.005
    assert true_gain(world, released(world, tmp_path, **PAPER)) > -0.005


def test_the_prior_and_not_only_the_margin_protects(behind_strong_deep, tmp_path, monkeypatch):
    world = world_behind("strong_deep")

    def gain_without_margin(ranker):
        search = ranker.manifest.search.model_copy(update={"incoming_margin": None})
        ranker.manifest = ranker.manifest.model_copy(update={"search": search})
        return true_gain(world, ranker)

    assert -0.05 < gain_without_margin(Ranker.load(behind_strong_deep)) < 0.01
    monkeypatch.setattr(data_info, "place_priors", lambda *_: [PlacePrior()] * 2)
    assert gain_without_margin(released(world, tmp_path)) < -0.2


def test_it_still_gains_behind_a_ranker_that_is_blind_to_item_quality(tmp_path):
    world = world_behind("blind")
    assert true_gain(world, released(world, tmp_path)) > 0.06


def test_a_caller_who_leaves_out_the_logged_score_is_protected_too(tmp_path):
    world = world_behind("strong_scored")
    ranker, requests = released(world, tmp_path), fresh_requests(world)
    bodies = world.bodies(requests)
    for candidate in (candidate for body in bodies for candidate in body["candidates"]):
        del candidate["score"]
    ranked = [ranking.order for ranking in map(Deployment.of(ranker).ranking, bodies)]
    orders = np.array(ranked), logging_policy(world, requests)
    ranked, incoming = (world.expected_clicks(requests, order).sum() for order in orders)
    assert ranked > 0.98 * incoming


def test_only_a_score_that_gives_the_order_takes_the_place_of_the_place():
    scored, rated = world_behind("strong_scored"), world_behind("strong_rated")
    rows = simulate_logs(scored, 2000, tested_share=0.3)
    assert first_page(rows, scored.features).beyond_score < 0.01
    assert first_page(simulate_logs(rated, 2000), rated.features).beyond_score > 0.9
    reciprocal_rank = rows.with_columns(score=1 / (60 + pl.col("position")))
    assert first_page(reciprocal_rank, scored.features).beyond_score > 0.99


@pytest.mark.parametrize("evaluator", ["default", "mlp"])
def test_lists_in_which_items_moved_correct_the_prior_and_settle_the_doubt(evaluator):
    """The caller sends its candidates unsorted, so their places are worth nothing."""
    world, rng = world_behind("strong"), np.random.default_rng(0)
    requests = world.requests(8000, rng)
    rows = logged(world, requests, logging_policy(world, requests), 0, rng)
    places = rng.permuted(requests.incoming_order, axis=1)[:, :10] + 1
    unsorted = rows.with_columns(incoming_position=places.ravel())
    with as_shards(unsorted) as shards:
        model = train_evaluator(*shards, world.features, settings(evaluator, epochs=8))
    shown = rows.head(2000)
    deep = shown.with_columns(incoming_position=pl.col("position") + 25)
    assert model.predict(deep).mean() / model.predict(shown).mean() == pytest.approx(1, abs=0.15)
    assert model.card.data_info.place_priors[0].doubt[1] < 0.2
    assert first_page(rows, world.features).doubt[1] == 1


def test_a_few_lists_in_which_items_moved_settle_the_doubt_but_outnumber_nothing():
    world, rng = world_behind("strong"), np.random.default_rng(0)
    requests = world.requests(8000, rng)
    order = logging_policy(world, requests)
    order[::4] = order[::4, ::-1]
    prior = first_page(logged(world, requests, order, 0, rng), world.features)
    assert prior.doubt[1] < 0.3
    assert prior.unmoved == pytest.approx(0.75, abs=0.01)


def test_a_declared_incoming_position_is_only_a_feature():
    rows = simulate_logs(world_behind("strong"), 300).with_columns(incoming_position=pl.lit(9.0))
    with as_shards(rows) as (train, _):
        features = Features(item={"incoming_position": "number"})
        model = untrained_evaluator(train, features, settings().evaluator)
        requests = next(
            Lists(train, model.card.data_info).request_batches(40, np.random.default_rng(0))
        )
    assert (requests.encoded.places == np.arange(20)).all()


def test_the_generator_trains_on_the_real_candidates_in_their_places(tmp_path):
    world = World(POPULATIONS["shelf"], items=60, upstream=UPSTREAMS["strong"])
    requests = fresh_requests(world, 1)
    rows = with_unshown(world, requests, np.array([[3, 20, 0, 1, 2, 5]]))
    rows.write_parquet(whole := tmp_path / "whole.parquet")
    with as_shards(simulate_logs(world, 1000)) as (train, _):
        info = untrained_evaluator(train, world.features, settings().evaluator).card.data_info
    encoded, lengths, _ = next(Lists([whole], info).request_batches(6, np.random.default_rng(0)))
    places = [3, 20, 0, 1, 2, 5, 4, *range(6, 17)]
    assert (lengths.tolist(), encoded.places[0].tolist()) == ([6], places)
    offered = info.encoder.item.coded[0].codes([f"i{item}" for item in requests.items[0, places]])
    assert encoded.item_codes[0, :, 0].tolist() == offered


@pytest.mark.parametrize(
    ("upstream", "placed", "expected"),
    [("strong", False, True), ("strong", True, False), ("strong_scored", False, False)],
)
def test_lists_that_an_arm_rearranged_are_kept_apart_unless_their_places_are_known(
    upstream, placed, expected
):
    world = world_behind(upstream)
    rows = simulate_logs(world, 1000).with_columns(
        arm=pl.col("arm").replace("control", "A"),
        incoming_position=pl.when(placed).then("position"),
    )
    with as_shards(rows) as (train, _):
        model = train_evaluator(train, [], world.features, settings(), control="A")
    differs = model.predict(rows) != model.predict(rows.drop("arm"))
    assert np.array_equal(differs, expected & (rows["arm"].to_numpy() == "treatment"))
    assert model.features == world.features


def test_places_that_count_excluded_candidates_are_no_evidence():
    rows = simulate_logs(world_behind("strong"), 2000, tests=0)
    excluded = 2 + (pl.col("list_id").hash() % 20).cast(int)
    offset = rows.with_columns(incoming_position=pl.col("position") + excluded)
    assert first_page(offset, Features()) == first_page(rows, Features())
    exact = offset.with_columns(_place=pl.col("incoming_position") - 1)
    assert first_page(exact, Features()).doubt[1] < 0.5


@pytest.mark.parametrize("error", [0, 0.15])
def test_it_loses_nothing_on_a_second_page_behind_a_score_that_is_logged(tmp_path, error):
    first, second = range(1, 11), range(11, 21)
    world, rng = world_behind("strong_scored"), np.random.default_rng(0)
    world.pages = [first, first, first, second]
    rows = simulate_logs(world, 6000, tests=0)
    rows = rows.with_columns(rows["score"] * rng.lognormal(0, error, rows.height))
    release(rows, world.features, settings(), tmp_path)
    world.pages = [second]
    assert true_gain(world, Ranker.load(tmp_path)) > -0.005
