"""The release check behind a strong upstream ranker whose score is not logged."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from evalgen.datasets.requests import with_other_items
from evalgen.datasets.splits import train_and_tune
from evalgen.evaluation import release_check
from evalgen.evaluation.release_check import check_release, stored_judge
from evalgen.ranking.deployment import Deployment
from evalgen.schema.columns import Features
from evalgen.schema.outcomes import Goal
from evalgen.settings import Settings
from evalgen.simulation import POPULATIONS, UPSTREAMS, World, simulate_logs
from evalgen.simulation.policies import logging_policy
from evalgen.simulation.truth import fresh_requests
from harness.served import with_unshown

WORLD = World(POPULATIONS["position_only"], items=300, upstream=UPSTREAMS["strong"])
GUARDED = Goal(guardrails={"revenue": 1})
SURFACE = pl.when(pl.col("user_id").hash() % 4 == 0).then(pl.lit("home")).otherwise(pl.lit("feed"))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder, requests = tmp_path_factory.mktemp("dataset"), fresh_requests(WORLD, 200)
    rows = simulate_logs(WORLD, 6000, tests=0)
    whole = with_unshown(WORLD, requests, logging_policy(WORLD, requests))
    whole = whole.with_columns(pl.col("list_id").cast(str))
    gate = rows.tail(3000)
    parts = (*train_and_tune(rows.head(-3000)), gate, whole)
    shards = {}
    for name, part in zip(("train", "tune", "gate", "whole"), parts, strict=True):
        part.with_columns(surface=SURFACE).write_parquet(folder / name)
        shards[name] = [folder / name]
    return SimpleNamespace(folder=folder, gate_candidates=[], **shards)


@pytest.fixture(scope="module")
def judge(dataset):
    settings = Settings(features=WORLD.features, training={"evaluator": {"epochs": 2}})
    return stored_judge(dataset.folder / "judges", dataset, settings)


@pytest.fixture(autouse=True)
def rankers_answer_for_themselves(monkeypatch):
    """The rankers here are rules, with no release for a deployment to load."""
    monkeypatch.setattr(Deployment, "of", lambda ranker: ranker)


def ranker(choose):
    """`choose` takes a request and gives the candidates' places."""
    return SimpleNamespace(
        features=WORLD.features, ranking=lambda request: SimpleNamespace(order=choose(request))
    )


def by_quality(request):
    """What a model does that gives the whole fall in clicks to position."""
    items = [int(c["item_id"][1:]) for c in request["candidates"]]
    return np.argsort(-WORLD.quality[items])[:10].tolist()


def test_the_judge_has_not_seen_the_lists_that_it_judges(judge, dataset):
    assert judge.card.data_info.rows == pl.read_parquet(dataset.train).height


@pytest.mark.parametrize("whole_sets", [False, True])
def test_a_ranker_that_ignores_the_incoming_order_is_held(judge, dataset, whole_sets):
    dataset = SimpleNamespace(**vars(dataset) | {"gate_candidates": dataset.whole * whole_sets})
    found = check_release(judge, dataset, ranker(by_quality), None)
    assert (found.passed, found.whole_sets) == (False, whole_sets)
    assert found.at_worst.value < found.over_logged.value < -0.1
    assert "least kind reading" in found.reason


def test_the_incoming_order_itself_passes_with_no_gain(judge, dataset):
    found = check_release(judge, dataset, ranker(lambda _: range(10)), ranker(by_quality))
    assert found.passed and found.over_live.low > 0.1
    assert found.at_worst.value == pytest.approx(0, abs=1e-6)
    assert list(found.surfaces) == ["feed", "home"]


def test_a_loss_on_one_surface_holds_the_release(judge, dataset):
    def choose(request):
        return [0, 1, 2, 3, 4, 5, 6, 7, 8, 25 if request["surface"] == "home" else 9]

    found = check_release(judge, dataset, ranker(choose), None)
    assert found.at_worst.value > -0.01 and not found.passed
    assert "on 'home'" in found.reason


class Shop:
    """A judge that goes by incoming place alone: three candidates differ from the first ten."""

    outcomes = ("click", "revenue")

    def __init__(self, judge):
        self.features, self.encoder = judge.features, judge.encoder
        self.card, self.ensemble = judge.card, judge.ensemble
        self.by_place = np.array([[0.1, 1]] * 10 + [[0.4, 0.1], [0.3, 1], [0.2, 3]])

    def predict_outcomes(self, rows, alone=False):
        place = rows["_place"].to_numpy().clip(max=12)
        return self.by_place[place, None]


@pytest.mark.parametrize(
    ("new", "live", "goal", "passed", "said"),
    [
        (10, None, GUARDED, False, "in the guardrail revenue"),
        (10, None, Goal(guardrails={"revenue": -1}), True, "in revenue"),
        (11, 10, GUARDED, True, "The live release yields"),
        (12, 11, GUARDED, True, "goes to the guardrails"),
        (9, 11, GUARDED, False, "over the live release"),
        (12, 11, Goal(objective={"revenue": 1}), True, "in revenue unless stated"),
        (10, None, Goal(objective={"revenue": 1, "click": 1}), False, "in worth unless stated"),
    ],
)
def test_the_goal_decides(judge, dataset, monkeypatch, new, live, goal, passed, said):
    def ending_with(place):
        return place and ranker(lambda _: [*range(9), place])

    monkeypatch.setattr(release_check, "MORE_LISTS", 20)
    dataset = SimpleNamespace(**vars(dataset) | {"gate_candidates": dataset.whole})
    prices = {"click": 1, "revenue": 0.1}
    found = check_release(Shop(judge), dataset, ending_with(new), ending_with(live), goal, prices)
    assert (found.passed, said in found.reason) == (passed, True)
    assert found.outcomes["revenue"].before == pytest.approx(10)


def test_stand_ins_do_not_pay_for_a_guardrail(judge, dataset, monkeypatch):
    def ending_with_the_last(request):
        return [*range(len(request["positions"]) - 1), len(request["candidates"]) - 1]

    monkeypatch.setattr(release_check, "MORE_LISTS", 20)
    shop = Shop(judge)
    shop.by_place[9] = 0.2, 0.5
    found = check_release(shop, dataset, ranker(ending_with_the_last), None, GUARDED)
    assert found.outcomes["revenue"].gain.value > 0
    assert not found.passed and "-10.0%" in found.reason


def test_lists_that_an_arm_rearranged_are_not_taken_for_the_incoming_order(
    judge, dataset, tmp_path
):
    arm = pl.when(pl.col("list_id").rle_id() < 30).then(pl.lit("control")).otherwise(pl.lit("b"))
    pl.read_parquet(dataset.gate).head(1000).with_columns(arm=arm).write_parquet(tmp_path / "gate")
    dataset = SimpleNamespace(**vars(dataset) | {"gate": [tmp_path / "gate"]})
    assert check_release(judge, dataset, ranker(by_quality), None).lists == 30


def test_stand_in_candidates_come_behind_a_lists_own_with_falling_scores():
    rows = pl.DataFrame({"list_id": np.arange(200).repeat(4).astype(str), "item_id": range(800)})
    rows = rows.with_columns(_place=pl.col("item_id") % 4).with_columns(
        position=pl.col("_place") + 1, score=pl.col("item_id") // 4 - 2.0 * pl.col("_place")
    )
    offered = with_other_items(rows, 2, Features(item={"score": "number"}), ["score"])
    one = offered.filter(list_id="100")
    assert one["score"].to_list() == [100, 98, 96, 94, 92, 90, 88, 86]
    assert one["position"].to_list() == [1, 2, 3, 4, None, None, None, None]
    assert one["_place"].to_list() == [*range(8)]
