import math

import numpy as np
import polars as pl
import pytest

from evalgen.evaluation import offline
from evalgen.evaluation.changes import change_of, gain_per_list
from evalgen.schema.columns import Features
from harness.challengers import trial

RNG = np.random.default_rng(0)
TRUTH = RNG.uniform(0.02, 0.5, 20_000)
CLICKS = RNG.random(len(TRUTH)) < TRUTH


def scored(predicted, clicks=CLICKS, length=5):
    row = np.arange(len(predicted))
    lists = (row // length).astype(str)
    return pl.DataFrame(
        {
            "list_id": lists,
            "unit": lists,
            "position": row % length,
            "click": clicks,
            "predicted": predicted,
        }
    )


def test_measures_match_a_case_worked_by_hand():
    found = offline.measure(scored([0.8, 0.4, 0.5, 0.1], [True, True, False, False], length=2))
    assert found.auc == 0.75
    assert found.log_loss == pytest.approx(-math.log(0.8 * 0.4 * 0.5 * 0.9) / 4)
    assert found.seq_rmse == pytest.approx(math.sqrt((0.8**2 + 0.6**2) / 2))
    assert found.seq_corr == pytest.approx(1)


def test_undefined_measures_are_none():
    found = offline.measure(scored([0.2] * 4, [False] * 4, length=2))
    assert (found.auc, found.seq_corr) == (None, None)


def test_the_position_only_model_knows_each_logged_position(tmp_path):
    rows = pl.DataFrame({"position": [1, 7] * 1000, "click": [True, False, False, False] * 500})
    rows.write_parquet(tmp_path / "a[1].parquet")
    model = offline.PositionBaseline.fit([tmp_path / "a[1].parquet"], Features())
    predicted = model.predict(pl.DataFrame({"position": [1, 7, 3]}))
    assert predicted == pytest.approx([0.5, 0, 0.25], abs=0.01)


@pytest.mark.parametrize(("group", "surfaces"), [("context", ["matt", "gloss"]), ("item", [])])
def test_an_item_feature_called_surface_is_not_the_surface(group, surfaces, tmp_path):
    rows = pl.DataFrame({"surface": ["matt", "gloss", "matt"] * 100, "position": 1, "user_id": "u"})
    rows = rows.with_columns(list_id=pl.row_index().cast(str), click=pl.col("surface") == "matt")
    rows.write_parquet(shard := tmp_path / "rows.parquet")
    model = offline.PositionBaseline.fit([shard], Features(**{group: {"surface": "category"}}))
    found = offline.score(model, [shard])
    assert list(offline.by_surface(found)) == surfaces
    assert found["predicted"].n_unique() == max(1, len(surfaces))


@pytest.mark.parametrize(
    ("predicted", "passed"),
    [
        (TRUTH, True),
        (1.05 * TRUTH, True),
        (1.5 * TRUTH, False),
        (TRUTH**2 * TRUTH.sum() / (TRUTH**2).sum(), False),
    ],
    ids=["true", "slightly high", "too high", "right in total but overconfident"],
)
def test_calibration(predicted, passed):
    assert offline.check_calibration(scored(predicted)).passed == passed


def test_a_challenger_loses_only_when_it_is_clearly_worse():
    blurred, jittered = (TRUTH + TRUTH.mean()) / 2, TRUTH * RNG.uniform(0.97, 1.03, len(TRUTH))
    assert not offline.check_no_worse(scored(blurred), scored(TRUTH)).passed
    assert offline.check_no_worse(scored(TRUTH), scored(blurred)).passed
    assert offline.check_no_worse(scored(jittered), scored(TRUTH)).passed


def test_few_lists_do_not_excuse_a_much_worse_challenger():
    found = [trial(50, 0.03, np.random.default_rng(seed)) for seed in range(40)]
    assert sum(check.passed for check in found) <= 12


def test_an_equal_challenger_is_seldom_held():
    found = [trial(3000, 0, np.random.default_rng(seed)) for seed in range(40)]
    assert sum(check.passed for check in found) >= 38


def test_the_same_users_on_both_sides_narrow_a_gains_interval():
    proposal = scored(1.1 * TRUTH)
    paired = gain_per_list(scored(TRUTH), proposal)
    apart = gain_per_list(scored(TRUTH), proposal.with_columns(unit="x" + pl.col("unit")))
    assert paired.value == apart.value == pytest.approx(0.1)
    per_list = TRUTH.reshape(-1, 5).sum(axis=1)
    assert apart.error == pytest.approx(1.1 * per_list.std() / per_list.mean() / math.sqrt(2000))
    assert paired.error < 1e-9


def test_a_gains_interval_agrees_with_a_bootstrap_when_some_units_are_on_both_sides():
    rng = np.random.default_rng(1)
    taste = rng.gamma(2, 1, (900, 1))
    lists = rng.integers(1, 6, (900, 2))
    lists[:200, 0] = lists[-200:, 1] = 0
    clicks = lists * taste * [1, 1.2] * rng.uniform(0.8, 1.2, (900, 2))
    sides = (
        pl.DataFrame({"unit": range(900), "predicted": clicks[:, n], "lists": lists[:, n]})
        for n in (0, 1)
    )
    gain = change_of(*(side.filter(pl.col("lists") > 0) for side in sides), {"click": 1}).gain
    samples = rng.integers(900, size=(2000, 900))
    before, after = (clicks[samples].sum(axis=1) / lists[samples].sum(axis=1)).T
    assert gain.value == pytest.approx((after / before).mean() - 1, abs=0.005)
    assert gain.error == pytest.approx((after / before).std(), rel=0.05)
