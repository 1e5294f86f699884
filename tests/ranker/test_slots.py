"""Pages, gaps, surfaces, and the effects that only some rows have."""

import numpy as np
import polars as pl
import pytest

from evalgen.ranking.deployment import Deployment
from evalgen.ranking.ranker import Ranker
from evalgen.schema.columns import Features
from evalgen.settings.training import TrainingSettings
from evalgen.simulation import POPULATIONS, UPSTREAMS, World, simulate_logs
from evalgen.simulation.populations import PositionOnly
from evalgen.simulation.truth import fresh_requests
from evalgen.simulation.world import BARGAIN
from evalgen.training.evaluator import train_evaluator
from evalgen.training.frames import as_shards
from harness.releasing import release

PAGES = {"first": [1, 2, 3, 4], "gaps": [1, 4, 7, 10], "second": [11, 12, 13, 14]}
QUICK = TrainingSettings(evaluator={"members": 1, "epochs": 3}, generator={"steps": 20})


def trained(rows, features):
    with as_shards(rows) as shards:
        return train_evaluator(*shards, features, QUICK)


def pages(*names):
    return World(PositionOnly(slots=4), items=300, pages=[PAGES[name] for name in names])


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    """Search has three kinds of page. The home page is longer, and clicked only half as much."""
    # A second page has a quarter of the clicks. With no more lists, luck would move them by 2%.
    world = pages(*PAGES, "second", "second")
    search = simulate_logs(world, 60_000, tests=0).with_columns(surface=pl.lit("search"))
    home = simulate_logs(World(PositionOnly(slots=7), items=300), 8000, tests=0)
    kept = pl.Series(np.random.default_rng(0).random(home.height) < 0.5)
    home = home.with_columns(
        list_id="home" + pl.col("list_id"), click=pl.col("click") & kept, surface=pl.lit("home")
    )
    folder = tmp_path_factory.mktemp("release")
    release(pl.concat([search, home]), World.features, QUICK, folder)
    return Deployment.of(Ranker.load(folder))


def predicted_over_true(deployment, world, surface):
    requests = fresh_requests(world)
    rankings = [deployment.ranking(body | {"surface": surface}) for body in world.bodies(requests)]
    true = world.expected_clicks(requests, np.array([ranking.order for ranking in rankings]))
    return sum(ranking.expected_clicks for ranking in rankings) / true.sum()


@pytest.mark.parametrize("page", PAGES)
def test_each_page_is_predicted_in_its_own_slots(deployment, page):
    assert predicted_over_true(deployment, pages(page), "search") == pytest.approx(1, abs=0.05)


def test_each_surface_has_its_own_clicks_and_usual_length(deployment):
    home = World(PositionOnly(slots=7), items=300)
    assert predicted_over_true(deployment, home, "home") == pytest.approx(0.5, abs=0.04)
    request = {"candidates": [{"item_id": f"i{n}"} for n in range(20)]}
    home, search, unknown = (
        deployment.ranking(request | {"surface": s}) for s in ("home", "search", "?")
    )
    assert (len(home.order), len(search.order)) == (7, 4)
    assert unknown == search == deployment.ranking(request)


def test_positions_in_steps_of_ten_serve_requests_that_name_none():
    rows = simulate_logs(World(POPULATIONS["position_only"]), 300)
    model = trained(rows.with_columns(pl.col("position") * 10), World.features)
    assert model.encoder.encode({}, [{"item_id": "i"}], 3).slots.tolist() == [[0, 1, 2]]


def test_position_effects_vary_with_the_query():
    """Each query is too rare for an embedding, and no item is shown twice."""
    rng, lists = np.random.default_rng(0), 12_000
    query, position = rng.integers(1000, size=lists).repeat(6), np.tile(np.arange(1, 7), lists)
    true = np.where(query % 2, np.where(position == 1, 0.65, 0.05), 0.15)
    rows = pl.DataFrame(
        {
            "list_id": np.arange(lists).repeat(6).astype(str),
            "item_id": np.arange(6 * lists).astype(str),
            "query": query.astype(str),
            "position": position,
            "click": rng.random(len(true)) < true,
        }
    )
    fresh = rows.with_columns(item_id="new" + pl.col("item_id"))
    predicted = trained(rows, Features(context={"query": "category"})).predict(fresh)
    for value in (0.65, 0.05, 0.15):
        assert predicted[true == value].mean() == pytest.approx(value, rel=0.1, abs=0.03)


@pytest.mark.parametrize("otherwise", [pl.col("discount"), 0, None], ids=["lower", "0", "missing"])
def test_a_number_that_few_candidates_have_is_learnt(otherwise):
    world = World(POPULATIONS["position_only"], discounts=True)
    logged = pl.when(pl.col("discount") > BARGAIN).then("discount").otherwise(otherwise)
    rows = simulate_logs(world, 12_000, tests=0)
    model, shown = trained(rows.with_columns(logged), world.features), rows.head(5000)
    fifth = shown["position"] == 5

    def clicks(discount):
        changed = shown.with_columns(discount=pl.when(fifth).then(discount).otherwise("discount"))
        return model.predict(changed.with_columns(logged))[fifth].mean()

    assert clicks(0.995) > 1.25 * clicks(0.5)


@pytest.mark.parametrize("positions", [range(1, 31), range(101, 111)], ids=["long", "far"])
def test_positions_that_were_never_logged_go_on_falling(positions):
    """Or else the best candidates would seem to do best at the end."""
    world = World(POPULATIONS["position_only"], items=300, upstream=UPSTREAMS["strong"])
    model = trained(simulate_logs(world, 2000, tests=0), world.features)
    rows = pl.DataFrame({"position": positions}).with_columns(list_id=0, item_id=pl.lit("new"))
    as_sent = model.predict(rows)
    assert as_sent[-2] < 0.7 * as_sent[len(positions) // 3]
    places = np.arange(1, len(positions) + 1)
    places[-len(positions) * 2 // 3 :] = places[-len(positions) * 2 // 3 :][::-1].copy()
    assert model.predict(rows.with_columns(incoming_position=places)).sum() < as_sent.sum()
