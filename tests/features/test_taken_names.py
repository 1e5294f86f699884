"""A project whose feature has the name of an optional log column works from logs to logs."""

import numpy as np
import polars as pl
import pytest

import evalgen
from evalgen.datasets.requests import as_offered, rerank
from evalgen.schema.columns import Features
from evalgen.settings.training import TrainingSettings
from evalgen.simulation import POPULATIONS, World, simulate_logs
from harness.releasing import release
from harness.servers import write_project
from serving.journal import Journal
from tests.logs.samples import Shop

FEATURES = Features(item={"incoming_position": "number", "surface": "category"})
SETTINGS = TrainingSettings(
    evaluator={"members": 1, "width": 16, "epochs": 1}, generator={"width": 16, "steps": 5}
)
CANDIDATES = [
    {"item_id": "i1", "incoming_position": 7.5, "surface": "matt"},
    {"item_id": "i2", "incoming_position": 0, "surface": "gloss"},
    {"item_id": "i3", "incoming_position": -2, "surface": "matt"},
]
"""As incoming positions, these would be refused."""


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("shop"))
    write_project(shop.root, FEATURES, "live", logs={"click_wait_minutes": 0})
    rows = simulate_logs(World(POPULATIONS["feed"], items=80, users=300), 400, tests=0)
    rng = np.random.default_rng(0)
    rows.select("list_id", "position", "item_id", "click").with_columns(
        incoming_position=rng.normal(size=rows.height),
        surface=rng.choice(["matt", "gloss"], rows.height),
    ).write_csv(shop.root / "logs" / "lists.csv")
    release(shop.ingest().rows, FEATURES, SETTINGS, shop.root / "state" / "releases" / "live")
    return shop


def test_a_release_takes_them_as_features_and_nothing_else(shop):
    deployment = evalgen.load(shop.root)
    assert [surface.name for surface in deployment.live.encoder.surfaces] == [None]
    for answer in (deployment.rank, deployment.score):
        items = answer({"candidates": CANDIDATES})["items"]
        places = {item["item_id"]: item["incoming_position"] for item in items}
        assert places == {"i1": 1, "i2": 2, "i3": 3}
    others = [each | {"incoming_position": 1.5} for each in CANDIDATES]
    scores = (deployment.score({"candidates": each}) for each in (CANDIDATES, others))
    assert len({score["expected_clicks"] for score in scores}) == 2


def test_the_release_check_asks_again_with_the_logged_values(shop):
    ranker, rows = (
        evalgen.load(shop.root).live,
        shop.rows.filter(pl.col("_place").is_null()).head(50),
    )
    again = rerank(as_offered(rows, ranker.encoder), ranker)
    assert sorted(again["incoming_position"]) == sorted(rows["incoming_position"])
    assert again["position"].equals(rows["position"])


def test_served_lists_come_back_with_the_values_that_were_sent(shop):
    decision = evalgen.load(shop.root).serve({"candidates": CANDIDATES}, logged=False)
    journal = Journal(shop.root / "logs")
    journal.served(decision)
    journal.feedback({"list_id": decision.list_id, "item_id": "i1"})
    rows = shop.ingest().rows.filter(list_id=decision.list_id).sort("item_id")
    assert rows.select("item_id", "incoming_position", "surface").to_dicts() == CANDIDATES
    assert rows["_place"].to_list() == [0, 1, 2]
