"""A new input needs the code that makes it and the model that reads it, and nothing between."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from evalgen.datasets.requests import requests_of
from evalgen.datasets.rows import predict
from evalgen.features.arrays import Encoded, Input, Per
from evalgen.features.encoder import Encoder
from evalgen.models.export import export_release
from evalgen.models.recurrent import MLP
from evalgen.ranking.deployment import Deployment
from evalgen.ranking.ranker import Ranker
from evalgen.training.evaluator import train_evaluator
from evalgen.training.generator import train_generator


@pytest.fixture
def two_more_inputs(monkeypatch):
    encode_columns, embed = Encoder.encode_columns, MLP.embed

    def make(self, context, item):
        inputs = encode_columns(self, context, item)
        history = np.float32(inputs.context_codes[:, :1, None] % 3).repeat(4, axis=1)
        return inputs.replace(history=history, age=np.float32(inputs.item_codes[:, :1] % 5))

    def read(self, features):
        return embed(self, features) + features["history"].mean(1)[:, None] * features["age"] / 8

    for name, per in {"history": Per.LIST, "age": Per.CANDIDATE}.items():
        monkeypatch.setattr(Encoded, name, Input(per), raising=False)
    monkeypatch.setattr(Encoder, "encode_columns", make)
    monkeypatch.setattr(MLP, "embed", read)


def test_new_inputs_reach_a_release_and_its_shortlist(rich, two_more_inputs, tmp_path):
    settings = rich.settings("mlp")
    evaluator = train_evaluator(rich.shards, [], rich.features, settings)
    generator = train_generator(evaluator, rich.shards, [], settings)
    export_release(tmp_path, evaluator, generator, rich.shards)
    ranker, rows = Ranker.load(tmp_path), rich.list_of(70)
    assert {"history", "age"} <= {each.name for each in ranker.networks.embed.session.get_inputs()}
    assert_allclose(predict(rows, ranker), evaluator.predict(rows), atol=1e-4)
    [request] = requests_of(rows, rich.features)
    assert len(request["candidates"]) > generator.search.shortlist
    assert len(Deployment.of(ranker).ranking(request | {"k": 5, "positions": None}).item_ids) == 5
