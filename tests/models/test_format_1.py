"""Models and releases of format 1, as the code of that format wrote them and ranked with them."""

import json
from pathlib import Path

import polars as pl
import pytest
from numpy.testing import assert_allclose

from evalgen.models.evaluator import Evaluator
from evalgen.models.export import export_graphs
from evalgen.models.generator import Generator
from evalgen.ranking.deployment import Deployment
from evalgen.ranking.networks import Networks
from evalgen.ranking.ranker import Ranker
from evalgen.settings.training import GeneratorSettings

STORED = sorted((Path(__file__).parent / "format-1").iterdir())
pytestmark = pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)


def cases(folder):
    return map(json.loads, (folder / "ranked.jsonl").read_text().splitlines())


@pytest.mark.parametrize("more", [{}, {"surface": "home", "positions": [7, 8, 9, 11, 12, 13]}])
def test_a_release_ranks_as_it_did(folder, more):
    deployment = Deployment.of(Ranker.load(folder / "release"))
    for case in cases(folder):
        ranking = deployment.ranking(case["request"] | more)
        assert ranking.item_ids == case["item_ids"]
        assert_allclose(ranking.click_probabilities, case["click_probabilities"], atol=1e-5)


def test_an_evaluator_predicts_as_it_did_also_when_saved_again(folder, tmp_path):
    Evaluator.load(folder / "evaluator").save(tmp_path)
    for case in cases(folder):
        request = case["request"]
        shown = pl.DataFrame({"item_id": case["item_ids"]})
        rows = shown.join(pl.DataFrame(request["candidates"]), "item_id", maintain_order="left")
        rows = rows.with_columns(
            list_id=0, position=2 * pl.row_index() + 5, user_id=pl.lit(request["user_id"])
        )
        for stored in (folder / "evaluator", tmp_path):
            predicted = Evaluator.load(stored).predict(rows)
            assert_allclose(predicted, case["click_probabilities"], atol=1e-5)


def test_an_evaluator_can_be_released_again(folder, tmp_path):
    evaluator = Evaluator.load(folder / "evaluator")
    generator = Generator.untrained(evaluator, GeneratorSettings())
    networks = Networks(
        export_graphs(evaluator, generator), evaluator.counts, generator.card.weights
    )
    for case in cases(folder):
        request = case["request"]
        by_id = {candidate["item_id"]: candidate for candidate in request["candidates"]}
        shown = [by_id[item_id] for item_id in case["item_ids"]]
        predicted = networks.outcomes(evaluator.encoder.encode(request, shown, len(shown)))[..., 0]
        assert_allclose(predicted[0], case["click_probabilities"], atol=1e-5)
