import json
from typing import get_args

import pytest

from evalgen.models.curves import MOST_POINTS, curves_of, thinned
from evalgen.models.evaluator import Evaluator
from evalgen.settings.training import GeneratorName
from evalgen.training.evaluator import train_evaluator


def test_an_evaluator_keeps_its_falling_losses_beside_its_card(rich, tmp_path):
    evaluator = train_evaluator(rich.shards, rich.shards, rich.features, rich.settings(epochs=8))
    evaluator.save(tmp_path)
    stored = json.loads((tmp_path / "curves.json").read_text())
    assert stored.keys() == {"train_loss", "tune_loss"}
    for points in stored.values():
        steps, losses = zip(*points, strict=True)
        assert list(steps) == sorted(set(steps)) and 0 < losses[-1] < losses[0]
    assert Evaluator.load(tmp_path).curves == evaluator.curves


@pytest.mark.parametrize("name", get_args(GeneratorName))
def test_every_generator_reports_its_progress(bare, name):
    curves = bare.generator(name).curves
    assert curves and all(points and points[-1][1] > 0 for points in curves.values())


def test_long_curves_are_cut_down_and_keep_their_end():
    averaged = curves_of([{"loss": step} for step in range(1, 601)])["loss"]
    assert len(averaged) == MOST_POINTS and averaged[-1] == (600, 597.5)
    points = thinned({"loss": [(step, 0.0) for step in range(250)]})["loss"]
    assert len(points) == MOST_POINTS and (points[0][0], points[-1][0]) == (0, 249)
