import numpy as np
import polars as pl

from evalgen.datasets.folds import (
    NO_FOLD,
    assign_folds,
    fold_groups,
    out_of_fold_member,
    rerun_groups,
)
from harness.ab_histories import memorises_users, simulate


def assigned(test, arms, users=None):
    users = np.arange(len(arms)) if users is None else users
    return pl.DataFrame({"experiment": test, "arm": arms.astype(str), "user_id": users.astype(str)})


def test_tests_that_reuse_an_assignment_are_grouped_and_others_are_not():
    rng = np.random.default_rng(0)
    bucket = rng.random(1000)
    tests = [
        assigned("a", bucket < 0.5),
        assigned("swapped", bucket >= 0.5),
        assigned("three arms", (3 * bucket).astype(int)),
        assigned("fresh", rng.random(1000) < 0.5),
        assigned("fresh 90/10", rng.random(1000) < 0.1),
        assigned("other users", bucket < 0.5, np.arange(1000, 2000)),
    ]
    groups = rerun_groups(pl.concat(tests))
    assert {test for test, group in groups.items() if group == "a"} == {
        "a",
        "swapped",
        "three arms",
    }
    assert len(set(groups.values())) == 4


def test_folds_are_balanced_and_keep_reruns_together():
    folds = assign_folds({"a": 10, "a2": 10, "b": 20, "c": 12, "d": 8}, {"a2": "a"}, 60, 3)
    assert folds == {"a": 0, "a2": 0, "b": 1, "c": 2, "d": 2}


def test_a_test_gets_no_fold_if_too_little_would_be_left_to_train_on():
    assert assign_folds({"huge": 80, "small": 10}, {}, 100, 3) == {"huge": NO_FOLD, "small": 0}
    assert assign_folds({"small": 10}, {}, 100, members=1) == {"small": NO_FOLD}


def test_only_a_member_that_saw_neither_a_test_nor_its_reruns_may_predict_it():
    folds = {"a": 0, "b": 1, "seen by all": NO_FOLD}
    assert out_of_fold_member(["b"], folds) == 1
    assert out_of_fold_member(["later"], folds) is None
    assert out_of_fold_member(["later", "a"], folds) == 0
    assert out_of_fold_member(["later", "a", "b"], folds) == NO_FOLD
    assert out_of_fold_member(["seen by all"], folds) == NO_FOLD


def test_a_chain_of_overlapping_tests_loses_only_those_at_which_it_is_cut():
    tests = [f"t{number:02}" for number in range(12)]
    sources = {test: tests[max(0, number - 1) : number + 1] for number, test in enumerate(tests)}
    lists = dict.fromkeys(tests, 100)
    folds = assign_folds(lists, fold_groups(sources, lists, 1200), 1200, 3)
    assert [out_of_fold_member(each, folds) for each in sources.values()].count(NO_FOLD) == 2
    assert sorted(folds.values()) == [0] * 4 + [1] * 4 + [2] * 4


def test_sharing_a_fold_is_what_stops_a_model_that_memorises_users():
    histories = [simulate(seed, 0.5, "reruns") for seed in range(4)]
    grouped, apart = (
        [h.gate(memorises_users(h, grouped)).verdict for h in histories]
        for grouped in (True, False)
    )
    assert "passed" not in grouped
    assert "passed" in apart
