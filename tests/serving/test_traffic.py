import re
import time
import tomllib
from collections import Counter
from datetime import date, datetime

import numpy as np
import pytest

import evalgen
from evalgen.ranking.deployment import Deployment
from evalgen.ranking.traffic import assign, preference
from evalgen.schema.live import Trial
from evalgen.settings.serving import Arm, ServingSettings
from harness.servers import CHECKOUT
from tests.serving.helpers import bodies

USERS = [f"u{number}" for number in range(20_000)]
HALVES = {"control": {}, "treatment": {"order": "incoming"}}


def treatments(visit="first", live=True, **serving):
    settings = ServingSettings(**serving)
    return [assign(settings, user, f"{visit}-{user}", live) for user in USERS]


def shares(values):
    return {value: count / len(USERS) for value, count in Counter(values).items()}


def test_by_default_a_twentieth_of_users_is_held_out_and_a_hundredth_of_lists_explores():
    first, second = ([t.traffic for t in treatments(visit)] for visit in ("first", "second"))
    assert shares(first) == pytest.approx(
        {"ranked": 0.94, "holdout": 0.05, "explore": 0.01}, abs=0.004
    )
    assert [t == "holdout" for t in first] == [t == "holdout" for t in second]
    assert shares(zip(first, second, strict=True)).get(("explore", "explore"), 0) < 0.001


def test_an_upgrade_moves_no_user():
    """Holdout, control, treatment or ranked. Replicas of different versions serve side by side."""
    found = treatments(holdout=0.3, explore=0, tests={"t": {"arms": HALVES, "share": 0.5}})
    assert "".join((t.arm or t.traffic)[0] for t in found[:30]) == "chhrrrthchhrctrtrrthrtchrrtrtt"


@pytest.mark.parametrize(("start", "end", "runs"), [(0, 0, True), (1, 2, False), (-2, -1, False)])
def test_a_test_runs_from_its_first_day_to_its_last(monkeypatch, start, end, runs):
    monkeypatch.setattr("evalgen.ranking.traffic.today", lambda: date(2026, 5, 10))
    days = {"start": date(2026, 5, 10 + start), "end": date(2026, 5, 10 + end)}
    settings = ServingSettings(holdout=0, tests={"t": {"arms": HALVES, **days}})
    assert (assign(settings, "user", "list", True).experiment == "t") == runs


def test_with_nothing_live_there_is_nothing_to_hold_out_or_explore():
    assert {t.traffic for t in treatments(live=False)} == {"ranked"}


def test_arms_are_sticky_weighted_and_free_of_holdout_and_exploration():
    arms = {"control": {"weight": 3}, "treatment": {"order": "incoming"}}
    serving = {"holdout": 0.2, "explore": 0.5, "tests": {"t": {"arms": arms, "share": 0.5}}}
    first, second = treatments("first", **serving), treatments("second", **serving)
    assert [t.arm for t in first] == [t.arm for t in second]
    assert shares(t.arm for t in first) == pytest.approx(
        {None: 0.6, "control": 0.3, "treatment": 0.1}, abs=0.01
    )
    assert {t.traffic for t in first if t.experiment} == {"ranked"}
    assert ServingSettings(**serving).planned_splits == {"t": {"control": 3, "treatment": 1}}


def test_tests_share_the_users_and_ending_one_moves_nobody_out_of_another():
    tests = {name: {"arms": HALVES} for name in "abc"}
    before = treatments(holdout=0, tests=tests)
    after = treatments(holdout=0, tests=tests | {"a": {"arms": HALVES, "end": date(2020, 1, 1)}})
    assert list(shares((t.experiment, t.arm) for t in before).values()) == pytest.approx(
        [1 / 6] * 6, abs=0.01
    )
    assert all(old == new for old, new in zip(before, after, strict=True) if old.experiment != "a")
    assert {t.experiment for t in after} == {"b", "c"}


def test_anonymous_lists_are_spread_over_the_arms():
    settings = ServingSettings(holdout=0, tests={"t": {"arms": HALVES}})
    arms = shares(assign(settings, None, list_id, True).arm for list_id in USERS)
    assert arms == pytest.approx({"control": 0.5, "treatment": 0.5}, abs=0.01)


@pytest.mark.parametrize(
    ("arm", "expected"),
    [
        ({"order": "incoming"}, [0, 1, 2, 3, 4]),
        ({"order": "ascending", "by": "price"}, [3, 2, 0, 4, 1]),
        ({"order": "descending", "by": "price"}, [0, 4, 2, 3, 1]),
        ({"order": "ascending", "by": "price", "depth": 3}, [2, 0, 1, 3, 4]),
        ({"order": "grouped", "by": "category"}, [0, 3, 1, 2, 4]),
    ],
)
def test_rule_made_orders(arm, expected):
    columns = zip([9.0, None, 5.0, 1.0, 9.0], ["x", None, "y", "x", None], strict=True)
    items = [{"price": price, "category": category} for price, category in columns]
    assert np.argsort(-preference(Arm(**arm), items, None)).tolist() == expected


def test_exploration_shows_every_candidate_sooner_or_later(make_project):
    deployment, [body] = evalgen.load(make_project(holdout=0, explore=1)), bodies(1)
    answers = [deployment.serve(body, logged=True) for _ in range(150)]
    assert {answer.response()["traffic"] for answer in answers} == {"explore"}
    assert {index for answer in answers for index in answer.ranking.order} == set(range(20))


def test_the_documented_starter_set_serves_different_lists_without_a_release(make_project):
    blocks = re.findall(r"```toml\n(.*?)```", (CHECKOUT / "docs/serving.md").read_text(), re.S)
    [starter] = [tomllib.loads(block)["serving"] for block in blocks if "starter" in block]
    deployment, [body] = evalgen.load(make_project(None, **starter)), bodies(1)
    lists = {}
    for user in USERS[:400]:
        answer = deployment.serve(body | {"user_id": user}, logged=True)
        lists[answer.treatment.experiment, answer.treatment.arm] = answer.ranking.order
    assert len({test for test, _ in lists}) >= 8
    assert all(
        (order == list(range(10))) == (arm == "control") for (_, arm), order in lists.items()
    )


def in_trial(against="old", with_incoming=False, name="trial-1", **serving):
    trial = Trial(
        name=name, started=datetime.min, against=against, releases=[], with_incoming=with_incoming
    )
    settings = ServingSettings(**serving)
    return [assign(settings, user, f"list-{user}", True, trial) for user in USERS]


def test_a_trial_gives_the_new_release_to_its_share_and_to_nobody_else():
    found = in_trial()
    assert shares((t.traffic, t.trial_arm, t.spared) for t in found) == pytest.approx(
        {
            ("ranked", "treatment", False): 0.188,
            ("ranked", "control", True): 0.752,
            ("holdout", None, True): 0.05,
            ("explore", None, False): 0.002,
            ("explore", None, True): 0.008,
        },
        abs=0.006,
    )
    again = zip(found, in_trial(name="trial-2"), strict=True)
    both = shares(a.trial_arm == b.trial_arm == "treatment" for a, b in again)[True]
    assert both == pytest.approx(0.2 * 0.188, abs=0.005), "each trial draws its own users"


def test_users_who_keep_the_incoming_order_in_a_trial_never_explore():
    assert all(not t.spared for t in in_trial(against=None, explore=0.5) if t.traffic == "explore")
    third = [t for t in in_trial(with_incoming=True, explore=0.5) if t.trial_arm == "incoming"]
    assert len(third) / len(USERS) == pytest.approx(0.05 * 0.95, abs=0.005)
    assert {(t.policy.order, t.traffic) for t in third} == {("incoming", "ranked")}


def test_a_trial_moves_nobody_out_of_a_test_and_leaves_its_rules_alone():
    tests = {"t": {"arms": HALVES}}
    found = in_trial(with_incoming=True, tests=tests)
    assert [t.arm for t in found] == [t.arm for t in treatments("list", tests=tests)]
    assert {(t.arm, t.trial_arm) for t in found if t.arm} == {
        ("control", "control"),
        ("control", "treatment"),
        ("treatment", None),
    }


def test_tests_that_all_order_by_rule_leave_the_release_some_users():
    tests = {"t": {"arms": {"control": {"order": "incoming"}, "b": {"order": "shuffled"}}}}
    found = treatments(explore=0, tests=tests)
    assert shares(t.experiment or t.traffic for t in found) == pytest.approx(
        {"t": 0.9025, "holdout": 0.05, "ranked": 0.0475}, abs=0.005
    )
    assert {t.experiment for t in treatments(live=False, tests=tests)} == {"t"}


@pytest.mark.parametrize("against", [None, "old"])
def test_each_arm_of_a_trial_gets_its_own_releases_list(make_project, against):
    root, [body] = make_project(holdout=0, explore=0, deadline_ms=60_000), bodies(1)
    trial = Trial(name="trial-1", started=datetime.min, against=against, releases=["new"])
    spec, folder = evalgen.load(root).spec, root / "state/releases"
    deployment = Deployment(spec.model_copy(update={"trial": trial}), folder)
    arms = set()
    for visit in range(20):
        sent = body | {"user_id": None, "session_id": f"s{visit}"}
        first, second = (deployment.serve(sent, logged=True).record() for _ in range(2))
        assert (first["trial_arm"], first["shown"]) == (second["trial_arm"], second["shown"])
        name = "new" if first["trial_arm"] == "treatment" else against
        alone = Deployment(spec.fixed_at(name), folder).ranking(sent)
        assert (first["release"], first["shown"]) == (name, alone.order)
        arms.add(first["trial_arm"])
    assert arms == {"control", "treatment"}


@pytest.mark.parametrize("logged", [True, False])
def test_in_shadow_mode_the_caller_keeps_its_order_and_the_log_has_both(make_project, logged):
    serving = {"shadow": True, "deadline_ms": 60_000, "tests": {"t": {"arms": HALVES}}}
    deployment, [body] = evalgen.load(make_project(**serving)), bodies(1)
    decision = deployment.serve(body, logged)
    response, record = decision.response(), decision.record()
    assert (response["traffic"], response["experiment"]) == ("shadow", None)
    assert [item["incoming_position"] for item in response["items"]] == [*range(1, 11)]
    assert record["shown"] != record["shadow"] == deployment.ranking(body).order
    assert len(record["shadow_probabilities"]) == len(record["click_probabilities"]) == 10


def test_a_callers_deadline_counts_from_its_arrival(make_project):
    root = make_project(holdout=0, explore=0, deadline_ms=60_000)
    deployment, [body] = evalgen.load(root), bodies(1)
    for allowed, late in ((50_000, False), (5000, True)):
        decision = deployment.serve(body | {"deadline_ms": allowed}, True, time.monotonic() - 10)
        assert (decision.late, decision.ranking.order == [*range(10)]) == (late, late)
