"""What every evaluator and every generator must do."""

from typing import get_args

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from evalgen.datasets.requests import requests_of
from evalgen.datasets.rows import encode_lists, predict
from evalgen.models.evaluator import Evaluator
from evalgen.models.export import export_release
from evalgen.models.generator import Generator
from evalgen.ranking.decoding import EMPTY
from evalgen.ranking.deployment import Deployment
from evalgen.ranking.ranker import Ranker
from evalgen.ranking.search import propose
from evalgen.settings.training import EvaluatorName, GeneratorName

EVALUATORS, GENERATORS = get_args(EvaluatorName), get_args(GeneratorName)
LENGTHS = (1, 3, 50)
every_evaluator = pytest.mark.parametrize("name", EVALUATORS)
every_generator = pytest.mark.parametrize("name", GENERATORS)


def mixed(workshop):
    return pl.concat(map(workshop.list_of, LENGTHS))


def unseen(rows, suffix):
    """The same lists, with ids and category values that no log holds."""
    return rows.with_columns(pl.col(pl.String) + suffix)


def prepare(workshop, generator, rows, lengths):
    evaluator = workshop.evaluator("default")
    offered = encode_lists(rows, evaluator.encoder).all_padded()
    return generator.prepare(evaluator, offered, np.array(lengths))


def scores_of(ready, candidates):
    """The first two slots' scores for the first request, when it takes its first candidate."""
    taken = np.zeros((len(ready.lengths), 1), int)
    second, _ = ready.steps.step(ready.steps.state, taken, 1)
    return np.stack([ready.steps.scores[0, 0, :candidates], second[0, 0, :candidates]])


@every_evaluator
def test_padding_changes_no_click_probability(workshop, name):
    evaluator = workshop.evaluator(name)
    alone = np.concatenate([evaluator.predict(workshop.list_of(n)) for n in LENGTHS])
    assert_allclose(evaluator.predict(mixed(workshop)), alone, atol=1e-5)
    assert ((alone > 0) & (alone < 1)).all() and np.ptp(alone) > 1e-3


@every_evaluator
def test_unseen_values_get_ordinary_click_probabilities(workshop, name):
    rows = workshop.rows.head(500)
    known, unknown = (workshop.evaluator(name).predict(r) for r in (rows, unseen(rows, "?")))
    assert not np.array_equal(known, unknown)
    assert 0.3 < unknown.mean() / known.mean() < 3


@every_evaluator
def test_labels_never_affect_a_prediction(workshop, name):
    rows, evaluator = workshop.rows.head(100), workshop.evaluator(name)
    for relabelled in (rows.with_columns(~pl.col("click")), rows.drop("click")):
        assert_array_equal(evaluator.predict(relabelled), evaluator.predict(rows))


@every_evaluator
def test_a_reloaded_evaluator_predicts_the_same(workshop, name, tmp_path):
    workshop.evaluator(name).save(tmp_path)
    rows = mixed(workshop)
    assert_array_equal(
        Evaluator.load(tmp_path).predict(rows), workshop.evaluator(name).predict(rows)
    )


@every_evaluator
@pytest.mark.parametrize("loss", ["cross_entropy", "squared", "list_squared"])
def test_each_loss_trains_each_member_towards_the_clicks(rich, name, loss):
    evaluator = rich.evaluator(name, members=2, epochs=3, loss=loss)
    first, second = (evaluator.predict(rich.rows, member) for member in range(2))
    assert_allclose(evaluator.predict(rich.rows), (first + second) / 2, atol=1e-6)
    lists = rich.rows.select("list_id", "click", predicted=first).group_by("list_id").sum()
    assert lists.select(pl.corr("click", "predicted")).item() > 0.1


@every_generator
def test_padding_changes_no_generator_score(workshop, name):
    generator, short, long = workshop.generator(name), workshop.list_of(6), workshop.list_of(50)
    alone = prepare(workshop, generator, short, [3])
    padded = prepare(workshop, generator, pl.concat([short, long]), [3, 25])
    assert_allclose(scores_of(padded, 6), scores_of(alone, 6), atol=1e-4)


@every_generator
@pytest.mark.parametrize("method", ["greedy", "sampling", "beam"])
def test_lists_are_full_and_repeat_no_item(workshop, name, method):
    generator = workshop.generator(name)
    search = generator.search.model_copy(update={"method": method, "lists": 2, "temperature": 1})
    rows = pl.concat([workshop.list_of(2), workshop.list_of(3), unseen(workshop.list_of(60), "?")])
    ready = prepare(workshop, generator, rows, LENGTHS)
    pool = propose(ready, search, np.random.default_rng(0))
    for lists, length, candidates in zip(pool, LENGTHS, (2, 3, 60), strict=True):
        for order in lists:
            assert len(set(order[:length]) & set(range(candidates))) == length
            assert (order[length:] == EMPTY).all()


@every_generator
def test_a_reloaded_generator_scores_the_same_whatever_the_labels(workshop, name, tmp_path):
    generator, rows = workshop.generator(name), workshop.list_of(8)
    generator.save(tmp_path)
    reloaded = prepare(workshop, Generator.load(tmp_path), rows.with_columns(~pl.col("click")), [4])
    original = prepare(workshop, generator, rows, [4])
    assert_array_equal(scores_of(reloaded, 8), scores_of(original, 8))


@pytest.mark.parametrize(
    ("evaluator", "generator"),
    [*((e, "default") for e in EVALUATORS), *zip(EVALUATORS[1:], GENERATORS[1:], strict=False)],
)
def test_a_release_agrees_with_torch(workshop, evaluator, generator, tmp_path):
    model = workshop.evaluator(evaluator)
    export_release(tmp_path, model, workshop.generator(generator, evaluator), workshop.shards)
    ranker = Ranker.load(tmp_path)
    rows = pl.concat([mixed(workshop), unseen(mixed(workshop), "?")])
    assert_allclose(predict(rows, ranker), model.predict(rows), atol=1e-4)
    for request in requests_of(rows, workshop.features):
        offered = [candidate["item_id"] for candidate in request["candidates"]]
        assert sorted(Deployment.of(ranker).ranking(request).item_ids) == sorted(offered)
