"""A/B histories as they are logged, from files to the gate's predictions."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from evalgen.datasets.shards import Dataset
from evalgen.errors import EvalgenError
from evalgen.evaluation.history import History
from evalgen.evaluation.offline import UNIT, PositionBaseline
from evalgen.project import Project
from evalgen.schema.columns import Features
from evalgen.schema.evidence import Day, Health
from tests.logs.samples import Shop, jsonl_of, served

START = datetime(2026, 3, 1)
TREATED_RATE, USUAL_RATE = 0.5, 0.25


def lists_of(tests, first=0, count=400, day=0, users=None):
    """Lists of one item, whose `rate` is its chance of a click, once for each of `tests`."""
    rng, numbers = np.random.default_rng(first), range(first, first + count)
    arms = {test: rng.random(count) < 0.5 for test in tests}
    rate = np.where(arms[tests[-1]], TREATED_RATE, USUAL_RATE)
    lists = pl.DataFrame(
        {
            "list_id": [f"L{n}" for n in numbers],
            "user_id": users or [f"u{n}" for n in numbers],
            "timestamp": [START + timedelta(day, seconds=n) for n in numbers],
            "position": 1,
            "item_id": "i",
            "rate": rate,
            "click": rng.random(count) < rate,
        }
    )
    return pl.concat(
        lists.with_columns(experiment=pl.lit(test), arm=pl.Series(np.where(new, "new", "control")))
        for test, new in arms.items()
    )


def built(folder, rows, settings="", broken=(), excluded=()):
    """The history and the datasets of a project with these logs."""
    shop = Shop(folder, f'{settings}\n[features.item]\nrate = "number"')
    rows.write_parquet(folder / "logs" / "log.parquet")
    days = [
        Day(day=day, lists=lists, clicks_per_list=1, faults=["odd"] * (day in broken))
        for day, lists in sorted(rows.group_by(pl.col("timestamp").dt.date()).len().rows())
    ]
    health = Health(lists=len(rows), clicks=len(rows), days=days, checks=[], clicked_only=False)
    with shop.open() as warehouse:
        warehouse.ingest()
        history = History.build(Project(folder), warehouse, health, dict(excluded))
        return history, Dataset.build(Project(folder), warehouse, health, history.findings.groups)


class Truth:
    def __init__(self):
        self.asked = {}

    def predict(self, rows, member=None):
        self.asked.setdefault(member, set()).update(rows["list_id"])
        return {"click": rows["rate"].to_numpy(), "revenue": 9 - 10 * rows["rate"].to_numpy()}


def gate_of(history, dataset, model):
    return history.gate(
        model.predict, dataset.split.folds, PositionBaseline.fit(dataset.train, Features())
    )


def gain(rows, column="click"):
    means = dict(rows.group_by("arm").agg(pl.mean(column)).rows())
    return pytest.approx(means["new"] / means["control"] - 1)


def test_lists_in_several_tests_count_in_each_and_no_member_predicts_one_that_it_saw(tmp_path):
    overlaps = [["a"], ["a", "b"], ["c", "b"], ["c"], ["d"], ["d", "e"], ["f"], ["f"]]
    rows = pl.concat(lists_of(tests, 400 * day, day=day) for day, tests in enumerate(overlaps))
    history, dataset = built(tmp_path, rows)
    gate = gate_of(history, dataset, truth := Truth())
    assert [point.experiment for point in gate.points] == [*"abcdef"]
    for point in gate.points:
        own = rows.filter(experiment=point.experiment)
        assert (point.lists, point.observed) == (len(own), gain(own))
        assert point.predicted == gain(own, "rate")
    trained = pl.read_parquet(dataset.train + dataset.tune)
    for member, asked in truth.asked.items():
        assert asked.isdisjoint(trained.filter(pl.col("_fold") != member)["list_id"])


def test_the_worth_weighs_outcomes_and_a_whale_decides_nothing(tmp_path):
    rows = lists_of(["t"], count=1000).with_columns(revenue=9 - 10 * pl.col("rate"))
    whale = pl.int_range(pl.len()) == rows["arm"].index_of("new")
    spent = rows.with_columns(revenue=pl.when(whale).then(1e9).otherwise("revenue"))
    untested = lists_of(["t"], 1000, 1500, day=1).with_columns(experiment=None, arm=None, revenue=0)
    logs = pl.concat([spent, untested], how="vertical_relaxed")
    history, dataset = built(tmp_path, logs, "[objective]\nrevenue = 1\nclick = -2")
    [arm] = history.findings.counted
    clicks, revenue, worth = arm.outcomes.values()
    assert (revenue.before, revenue.after) == (6.5, pytest.approx(4, abs=0.05))
    assert worth.after == pytest.approx(revenue.after - 2 * clicks.after)
    at_stake = revenue.before + 2 * clicks.before
    assert worth.gain.value == pytest.approx((worth.after - worth.before) / at_stake)
    assert (arm.call, arm.per_list.low > 0) == ("loss", True)
    assert gate_of(history, dataset, Truth()).outcomes["[objective]"].experiments == 1


def test_a_test_that_runs_beside_all_others_costs_none_of_them(tmp_path):
    rows = pl.concat(lists_of(["all", test], 400 * day, day=day) for day, test in enumerate("xyz"))
    gate = gate_of(*built(tmp_path, rows), Truth())
    assert ([point.experiment for point in gate.points], [*gate.left_out]) == ([*"xyz"], ["all"])


def test_a_broken_day_counts_and_a_few_users_in_both_arms_do_not(tmp_path):
    sound = pl.concat([lists_of(["t"]), lists_of(["t"], 400, day=1).with_columns(click=False)])
    testers = lists_of(["t"], 800, 120, users=["x", "y", "z"] * 40)
    testers = testers.with_columns(click=pl.col("arm") == "control", rate=0.9)
    untested = lists_of(["t"], 1000, 600, day=2).with_columns(experiment=None, arm=None)
    rows = pl.concat([sound, testers, untested], how="vertical_relaxed")
    [point] = gate_of(*built(tmp_path, rows, broken=[date(2026, 3, 2)]), Truth()).points
    assert (point.lists, point.observed, point.predicted) == (800, gain(sound), gain(sound, "rate"))


def test_days_that_the_export_chose_by_their_clicks_do_not_count(tmp_path):
    whole, clicked = lists_of(["t"]), lists_of(["u", "t"], 400, day=1).filter("click")
    history, _ = built(tmp_path, pl.concat([whole, clicked]), broken=[date(2026, 3, 2)])
    assert history.findings.results.arms[0].per_list.value == gain(whole)
    assert "only lists with a click" in history.findings.left_out["u"]


def test_a_test_with_many_users_in_both_arms_is_left_out(tmp_path):
    rows = lists_of(["t"], count=200)
    other = pl.col("arm").replace({"new": "control", "control": "new"})
    rows = pl.concat([rows, rows.head(80).with_columns(pl.col("list_id") + "b", other)])
    found = built(tmp_path, rows)[0].findings
    assert not found.results.arms
    assert found.left_out["t"].startswith("80 of its 200 users were in both arms")


def test_lists_without_an_arm_can_be_the_control_beside_tests_that_name_theirs(tmp_path):
    bare, named, idle = lists_of(["t1"]), lists_of(["t2"], 400), lists_of(["t2"], 800)
    no_control = pl.col("arm").replace("control", None)
    rows = pl.concat([bare.with_columns(no_control), named, idle.with_columns(arm=None)])
    why = built(tmp_path, rows)[0].findings.left_out["t1"]
    assert why.startswith(f"{len(bare.filter(arm='control'))} lists of t1 have no arm")
    assert why.endswith('gate.control = ""')
    gate = gate_of(*built(tmp_path, rows, '[gate]\ncontrol = ""'), Truth())
    assert [point.observed for point in gate.points] == [gain(bare), gain(named)]
    assert [point.predicted for point in gate.points] == pytest.approx([1, 1])


@pytest.mark.parametrize(
    ("gate", "error"),
    [
        ('lower_is_better = ["refund"]', "lower_is_better: 'refund'.*Did you mean 'refunds'"),
        ('exclude = { sael-1 = "why" }', "exclude: 'sael-1'.*Did you mean 'sale-1'"),
        ('exclude = { promo = "why" }', "exclude: 'promo'.*There are: 'later', 'sale-1'"),
        ("planned_splits.Sale_1 = { control = 1, new = 1 }", "Did you mean 'sale-1'"),
        ("planned_splits.sale-1 = { contrl = 1, new = 1 }", "Did you mean 'control'"),
        ('exclude.later = "why"\nplanned_splits.sale-2 = { control = 1, new = 1 }', None),
    ],
)
def test_a_misspelt_name_is_an_error_and_a_test_to_come_is_not(tmp_path, gate, error):
    served = "serving.tests.later.arms = { control = {}, new = {} }"
    settings = f'logs.guardrails = ["refunds"]\n{served}\n[gate]\n{gate}'
    rows = lists_of(["sale-1"], count=40).with_columns(refunds=1)
    if error:
        with pytest.raises(EvalgenError, match=error):
            built(tmp_path, rows, settings)
    else:
        assert built(tmp_path, rows, settings)[0].findings.counted


def serve(folder, rows, **marks):
    """Write the service's records of these lists. Each of `marks` has a value for each list."""
    events = (
        served(row["list_id"], 0, user_id=row["user_id"], candidates=[{"item_id": "i"}], shown=[0])
        | {"timestamp": str(row["timestamp"])}
        | {key: values[n] for key, values in marks.items()}
        for n, row in enumerate(rows.to_dicts())
    )
    Shop(folder).drop("served/1.jsonl", jsonl_of(events))


@pytest.mark.parametrize("control", ["control", "", "A", "incoming"])
def test_a_trials_baseline_is_the_control_whatever_the_gate_calls_it(tmp_path, control):
    rows = lists_of(["own"], count=600)
    rows = rows.with_columns(pl.col("arm").replace("control", control or None))
    arms = ["control"] * 300 + ["treatment"] * 200 + ["incoming"] * 100
    serve(tmp_path, rows, trial=["trial-20260301-v2"] * 600, trial_arm=arms)
    history, _ = built(tmp_path, rows, f'[gate]\ncontrol = "{control}"')
    own, *trial = history.findings.counted
    assert (own.experiment, own.lists + own.control_lists) == ("own", 600)
    assert [(arm.lists, arm.control_lists) for arm in trial] == [(100, 300), (200, 300)]


def test_daily_trials_do_not_tie_a_test_beside_them_to_every_member(tmp_path):
    rows = pl.concat(lists_of(["own"], 200 * day, 200, day) for day in range(8))
    in_test = pl.int_range(pl.len()) % 4 == 0
    rows = rows.with_columns(pl.when(in_test).then(pl.col("experiment", "arm")))
    trials = [f"trial-20260301-{n // 200}" for n in range(1600)]
    serve(tmp_path, rows, trial=trials, trial_arm=(["control"] * 100 + ["treatment"] * 100) * 8)
    gate = gate_of(*built(tmp_path, rows), Truth())
    assert "own" in {point.experiment for point in gate.points}


def test_sessions_stand_in_for_users_in_tests(tmp_path):
    users = [f"u{n // 4}" for n in range(1200)]
    rows = lists_of(["fair", "mixed"], count=1200, users=users)
    by_user = pl.col("arm").first().over("user_id", "experiment")
    rows = rows.with_columns(arm=pl.when(experiment="fair").then(by_user).otherwise("arm"))
    known, _ = built(tmp_path / "users", rows)
    sessions = rows.rename({"user_id": "session_id"})
    anonymous, dataset = built(tmp_path / "sessions", sessions)
    [arm], [same] = anonymous.findings.counted, known.findings.counted
    assert (arm.experiment, arm.users + arm.control_users) == ("fair", 300)
    assert arm.per_list.low == pytest.approx(same.per_list.low)
    assert "were in both arms" in anonymous.findings.left_out["mixed"]
    shards = pl.read_parquet(dataset.train + dataset.tune + dataset.gate)
    assert shards.select(UNIT).n_unique() == 300


def test_a_trial_counts_only_once_it_has_ended(tmp_path):
    rows, name = (
        lists_of(["own"], count=600).with_columns(experiment=None, arm=None),
        "trial-20260301-a",
    )
    serve(tmp_path, rows, trial=[name] * 600, trial_arm=["control", "treatment"] * 300)
    history, _ = built(tmp_path, rows)
    assert [arm.experiment for arm in history.findings.counted] == [name]
    assert built(tmp_path, rows, excluded={"trial-20260302-b": "it is new"})[0] == history
    running, _ = built(tmp_path, rows, excluded={name: "it has not ended"})
    assert not running.findings.counted
    assert "has not ended" in running.findings.left_out[name]
