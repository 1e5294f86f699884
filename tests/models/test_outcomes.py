"""Every evaluator learns a second outcome, and a release ranks by their joint worth."""

from functools import cache
from typing import get_args

import numpy as np
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose

from evalgen.datasets.rows import predict
from evalgen.models.evaluator import Evaluator
from evalgen.models.export import export_release
from evalgen.ranking.deployment import Deployment
from evalgen.ranking.ranker import Ranker
from evalgen.ranking.worth import list_worth
from evalgen.schema.columns import Features
from evalgen.schema.outcomes import Outcome
from evalgen.settings.training import EvaluatorName, GeneratorName, TrainingSettings
from evalgen.training.evaluator import fit_evaluator, untrained_evaluator
from evalgen.training.generator import train_generator

OUTCOMES = (Outcome(name="click", weight=1), Outcome(name="purchase", weight=10))
LISTS, SLOTS = 1500, 4
ITEMS = [f"{kind}{number}" for kind in ("flashy", "solid") for number in range(4)]


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    """Flashy items get twice the clicks of solid ones, and only solid ones are bought."""
    rng = np.random.default_rng(0)
    items = rng.random((LISTS, len(ITEMS))).argsort()[:, :SLOTS].ravel()
    solid = items >= 4
    clicks = rng.random(len(items)) < np.where(solid, 0.2, 0.4)
    file = tmp_path_factory.mktemp("shop") / "lists.parquet"
    pl.DataFrame(
        {
            "list_id": np.arange(LISTS).repeat(SLOTS).astype(str),
            "position": np.tile(np.arange(SLOTS), LISTS),
            "item_id": np.take(ITEMS, items),
            "timestamp": np.zeros(len(items), "datetime64[us]"),
            "click": clicks,
            "purchase": clicks & solid & (rng.random(len(items)) < 0.5),
        }
    ).write_parquet(file)
    return [file]


def settings(evaluator="default", generator="default", steps=8):
    return TrainingSettings(
        evaluator={"name": evaluator, "members": 2, "width": 16, "epochs": 15},
        generator={"name": generator, "width": 16, "steps": steps},
    )


@pytest.fixture(scope="module")
def trained(shards):
    @cache
    def train(name):
        torch.manual_seed(0)
        model = untrained_evaluator(shards, Features(), settings(name).evaluator, outcomes=OUTCOMES)
        fit_evaluator(model, shards, shards, seed=0)
        return model

    return train


def test_worth_weighs_the_outcomes_of_every_slot():
    assert list_worth(np.array([[[0.5, 0.1], [0.25, 0]]]), OUTCOMES).tolist() == [1.75]


@pytest.mark.parametrize("name", get_args(EvaluatorName))
def test_an_evaluator_predicts_each_outcome(shards, trained, name, tmp_path):
    trained(name).save(tmp_path)
    evaluator, rows = Evaluator.load(tmp_path), pl.read_parquet(shards)
    assert evaluator.outcomes == OUTCOMES
    predicted = evaluator.predict_outcomes(rows).mean(axis=1)
    assert_allclose(evaluator.predict(rows), predicted[:, 0], atol=1e-6)
    solid = rows["item_id"].str.starts_with("solid").to_numpy()
    assert_allclose(predicted[solid].mean(axis=0), [0.2, 0.1], atol=0.03)
    assert_allclose(predicted[~solid].mean(axis=0), [0.4, 0], atol=0.04)


def test_a_release_ranks_by_worth_and_answers_with_clicks(shards, trained, tmp_path):
    evaluator, rows = trained("default"), pl.read_parquet(shards).head(40)
    generator = train_generator(evaluator, shards, [], settings(steps=100))
    export_release(tmp_path, evaluator, generator, shards)
    ranker = Ranker.load(tmp_path)
    assert ranker.manifest.outcomes == OUTCOMES
    assert_allclose(predict(rows, ranker), evaluator.predict(rows), atol=1e-4)
    request = {"candidates": [{"item_id": item} for item in ITEMS], "k": SLOTS}
    ranking = Deployment.of(ranker).ranking(request)
    assert sorted(ranking.item_ids) == ITEMS[4:]
    assert max(ranking.click_probabilities) < 0.3


@pytest.mark.parametrize("name", get_args(GeneratorName))
def test_every_generator_trains_on_two_outcomes(shards, trained, name):
    generator = train_generator(trained("mlp"), shards, [], settings("mlp", name))
    assert all(np.isfinite(points).all() for points in generator.curves.values())
    assert generator.search.incoming_margin > 0
