"""`watch`, `promote` and `status` on a project with live traffic."""

import json
from datetime import timedelta

import polars as pl
import pytest

from evalgen.errors import EvalgenError
from evalgen.logs.live.folder import discard_tally
from evalgen.ranking.deployment import Deployment
from evalgen.releases import trials, watch
from evalgen.releases.deploying import spec_of
from evalgen.releases.prune import releases_to_keep
from evalgen.releases.record import Record, now
from tests.pipeline.conftest import webhook  # noqa: F401
from tests.pipeline.helpers import configure, evalgen, status
from tests.serving.helpers import bodies
from tests.serving.live import append, bare_project, release, visits

STARTER = {"arms": {"control": {"order": "incoming"}, "treatment": {"order": "shuffled"}}}
PLAIN_ARM = {"arms": {"control": {}, "treatment": {"order": "shuffled"}}}


@pytest.fixture
def shop(tmp_path, releases, webhook, monkeypatch):  # noqa: F811
    """Release `r1` has proved itself. `shop.release(NAME)` makes another."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path.parent}/watched.db")
    monkeypatch.chdir(tmp_path.parent)  # where MLflow puts that store's files

    class Shop:
        project = bare_project(tmp_path, nightly={"webhook": webhook.address})
        messages = webhook.messages

        def release(self, name, **more):
            release(self.project, releases / "new", name, **more)

        def configure(self, **tables):
            self.project = configure(self.project, **tables)

        def visits(self, *arguments, **more):
            return visits(self.project, *arguments, **more)

        def __call__(self, *command):
            result = evalgen(self.project, *command)
            assert result.exit_code == 0
            return result.stdout + result.stderr

        @property
        def state(self):
            found = status(self.project)
            return found["release"], found["trial"] and found["trial"]["against"], found["paused"]

    made = Shop()
    made.release("r1")
    assert made.state == ("r1", "incoming", False)
    made("promote")
    return made


def test_a_release_that_loses_its_trial_is_withdrawn_and_the_next_night_may_try_again(shop):
    shop.release("r2")
    shop.visits(3000, {"r1": 0.6, "r2": 0.4})
    assert shop("watch").startswith("Withdrawn. Release r2 was withdrawn. Against release r1")
    assert shop.state == ("r1", None, False)
    assert Record.read(shop.project).champion.name == "r1"
    [message] = shop.messages
    assert (message["outcome"], "deploy shop:r1" in message["reason"]) == ("withdrawn", True)
    assert shop("watch").startswith("Left as it is.")
    assert "Release r2 was withdrawn" in shop("status")

    shop.release("r3")
    assert shop.state == ("r3", "r1", False)
    shop.visits(3000, {"r1": 0.6, "r3": 0.4})
    shop("watch")
    assert shop.state == ("r1", None, True)
    assert len(shop.messages) == 2
    assert not trials.set_aside(Record.read(shop.project))
    shop("resume")
    assert [name[-2:] for name in trials.set_aside(Record.read(shop.project))] == ["r2", "r3"]
    assert "paused" not in shop("status")


def test_a_release_that_does_no_harm_is_promoted_and_until_then_status_shows_its_trial(shop):
    shop.release("r2")
    lists = shop.visits(400, {"r2": 0.6})
    assert "release r2 is on trial with 20% of users" in shop("watch")
    trial = status(shop.project)["trial"]
    assert (trial["against"], trial["share"]) == ("r1", 0.2)
    assert trial["lists"] == sum(each.get("trial_arm") == "treatment" for each in lists)
    assert trial["gain"]["low"] < 0 < 0.2 < trial["gain"]["high"]
    shop.visits(4000, {"r2": 0.6}, seed=1)
    assert shop("watch").startswith("Promoted.")
    assert (shop.state, shop.messages) == (("r2", None, False), [])
    with pytest.raises(EvalgenError, match="not on trial"):
        shop("promote")


@pytest.mark.parametrize(
    ("rate", "days", "ends"), [(0.53, 4, True), (0.53, 2, False), (0.42, 4, False)]
)
def test_thin_traffic_promotes_after_some_days_unless_it_leans_to_a_loss(shop, rate, days, ends):
    shop.release("r2")
    shop.visits(500, {"r2": rate}, days=(days, 1))
    shop.release("r3")
    assert shop.state == ("r3", "r1", False)
    shop("watch")
    assert shop.state == ("r3", "r1", False), "the latest release has had no lists of its own"
    shop.visits(300, {"r3": rate}, days=(1, 0), seed=1)
    shop("watch")
    assert shop.state == ("r3", None if ends else "r1", False)


def test_releases_that_each_lose_too_little_to_tell_are_withdrawn_together(shop):
    for number in range(2, 10):
        shop.release(f"r{number}")
        shop.visits(
            800, {f"r{number}": 0.4}, days=(1 - number / 10, 0.9 - number / 10), seed=number
        )
    assert "the trial's releases lost" in shop("watch")
    assert shop.state == ("r1", None, False)


@pytest.mark.parametrize(
    "gap",
    ["a smoke test", "many", "a trickle", "an outage", "dead tracking", "a guardrail to come"],
)
def test_days_without_known_outcomes_promote_nothing(shop, gap):
    shop.release("r2")
    if gap == "a smoke test":
        shop.visits(10, {}, days=(4, 4))
        shop.visits(400, {"r2": 0.55}, days=(0.3, 0))
    elif gap == "many":
        shop.visits(150, {}, days=(8, 0.1))
        shop.visits(600, {"r2": 0.55}, days=(0.01, 0))
    elif gap == "a trickle":
        lists = shop.visits(12_000, {}, days=(3.5, 0), feedback=False)
        tracked = {"event": "feedback", "item_id": "i1"}
        arms = [[each for each in lists if each["release"] == name] for name in ("r1", "r2")]
        append(shop.project, [each | tracked for each in arms[0][::130] + arms[1][::100]])
        assert "clicks, so no release can be judged" in shop("watch")
    elif gap == "an outage":
        shop.visits(600, {"r2": 0.55}, days=(4, 0.5))
        shop.release("r3")
        for lists, days in ((30, (0.5, 0.48)), (150, (0.48, 0.02)), (30, (0.02, 0))):
            shop.visits(lists, {"r3": 0.9}, days=days, feedback=lists == 30)
    else:
        own = pl.DataFrame(shop.visits(600, {"r2": 0.55}, days=(4, 0.5)))
        shop.release("r3")
        shop.visits(150, {"r3": 0.6}, days=(0.5, 0), feedback=gap != "dead tracking")
    if gap == "a guardrail to come":
        shop.configure(logs={"guardrails": ["sales"]})
        rows = own.select("list_id", "click", sales="click", item_id=pl.lit("i1"), position=1)
        rows.write_csv(shop.project.logs / "own.csv")
        shop("ingest")
    look = watch.watch(shop.project).look
    assert not (look.trial.doubts or look.whole_trial.doubts)
    assert shop.state[1] == "r1"


def test_going_back_never_gives_everyone_a_release_that_has_not_proved_itself(shop):
    for name in ("r2", "r3", "r4"):
        shop.release(name)
    assert "release r3 is on trial" in shop("rollback")
    assert shop.state == ("r3", "r1", True)
    shop.visits(300, {})
    shop("resume")
    assert watch.watch(shop.project).look.trial.lists > 30, "a trial keeps its evidence"
    shop("promote")
    shop.visits(4000, {"r3": 0.2})
    shop("watch")
    assert shop.state == ("r1", None, True)
    shop("rollback", "r2")
    assert shop.state == ("r2", None, True)


def test_a_release_from_an_earlier_trial_comes_back_only_on_trial(shop, monkeypatch):
    shop.release("r2")
    monkeypatch.setattr(trials, "now", lambda: now() + timedelta(15))
    shop.release("r3")
    shop("rollback")
    assert shop.state == ("r2", "r1", True)
    shop("rollback", "r2")
    shop("resume")
    shop.release("r4")
    shop("rollback")
    assert shop.state == ("r2", None, True), "a person has chosen it"


def test_status_says_why_a_trial_gets_nowhere(shop):
    shop.release("r2")
    shop.visits(800, {}, days=(3, 0), feedback=False)
    said = shop("watch")
    assert "no clicks are known yet" in said and "no trial can end" in said
    shop.configure(serving={"shadow": True, "trial": 0.5})
    shop("watch")
    (shop.project.root / "evalgen.toml").write_text("[servng")
    said = shop("status")
    assert "serving.shadow is set" in said and "will be on trial with 50%" in said


def test_a_test_that_goes_on_serving_a_withdrawn_release_is_named(shop):
    shop.release("r2")
    arms = {"control": {}, "new": {"release": "r2"}}
    shop.visits(2000, {"r2": 0.2})
    shop.configure(serving={"tests": {"t": {"arms": arms}}})
    shop("watch")
    assert "arm 'new' of serving.tests.t still serves it" in shop("watch")


def test_an_earlier_release_that_loses_is_struck_off_and_the_live_one_stays(shop):
    shop.release("r2")
    shop.visits(4000, {"r2": 0.2}, bento="r2", days=(0.5, 0.1))
    shop.release("r3")
    assert "Release r2 was withdrawn" in shop("watch")
    shop.visits(2000, {"r3": 0.1}, days=(0.1, 0.05))
    shop.release("r4")
    shop.visits(300, {"r4": 0.7}, days=(0.05, 0))
    assert "Release r3 was withdrawn" in shop("watch")
    assert shop.state == ("r4", "r1", False)
    shop("rollback")
    assert shop.state == ("r1", None, True)


def test_a_file_that_is_withdrawn_leaves_the_trial_and_comes_back_when_restored(shop):
    shop.release("r2")
    shop.visits(300, {})
    shop("ingest")
    lists, file = status(shop.project)["trial"]["lists"], shop.project.logs / "served/a.jsonl"
    shop("withdraw", file)
    discard_tally(shop.project)
    shop("watch")
    assert status(shop.project)["trial"]["lists"] == 0 < lists
    shop("restore", file)
    shop("ingest")
    assert status(shop.project)["trial"]["lists"] == lists


def test_a_few_clicks_through_feedback_do_not_make_the_other_lists_unclicked(shop):
    shop.visits(30, {}, days=(1, 1))
    shop.visits(3000, {}, days=(1, 0), feedback=False)
    assert "Warning" not in shop("watch")


def test_a_loser_hands_the_trial_back_to_the_release_before_it(shop):
    shop.release("r2")
    shop.release("r3")
    shop.visits(2000, {"r3": 0.2})
    shop("watch")
    assert shop.state == ("r2", "r1", False)


@pytest.mark.parametrize(
    "tests", [{}, {"t": STARTER}, {"t": PLAIN_ARM}], ids=["none", "rules", "live"]
)
def test_todays_loss_to_the_holdout_is_seen_beside_two_good_weeks_and_any_test(shop, tests):
    shop.configure(serving={"trial": 1, "tests": tests})
    shop.visits(8000, {"r1": 0.6}, days=(14, 1))
    shop.release("r2")
    assert shop.state == ("r2", None, False)
    shop.visits(8000, {"r2": 0.25}, days=(1, 0), seed=1)
    assert "Against the holdout it lost" in shop("watch")
    assert shop.state == ("r1", None, True)


def test_a_trial_runs_inside_a_test_that_takes_every_user(shop):
    shop.configure(serving={"tests": {"t": PLAIN_ARM}})
    shop.release("r2")
    lists = shop.visits(5000, {"r2": 0.3})
    assert {each.get("experiment") for each in lists if each["traffic"] == "ranked"} == {"t"}
    shop("watch")
    assert shop.state == ("r1", None, False)


def test_a_slow_slide_ends_in_the_incoming_order_and_a_person_can_overrule_that(shop):
    shop.configure(serving={"trial": 1, "holdout": 0.2})
    for night in range(2, 14):
        shop.release(f"r{night}")
        shop.visits(600, {f"r{night}": 0.42}, days=(14 - night, 13 - night), seed=night)
    assert "have lost together" in shop("watch")
    assert shop.state == (None, None, True)
    assert "show your own order" in shop.messages[0]["reason"]
    shop("rollback", "r13")
    shop("watch")
    assert shop.state == ("r13", None, True)


def test_a_bento_that_loses_is_named_with_the_one_to_deploy_until_it_is_gone(shop, monkeypatch):
    shop.release("r2")
    shop.visits(4000, {"r2": 0.2}, bento="r2")
    assert "deploy shop:r1" in shop("watch")
    shop("resume")
    later = now() + timedelta(minutes=30)
    shop.visits(10, {}, bento="r2", days=(-0.02, -0.02))
    for minutes in (0, 60):  # Its logs may come late.
        monkeypatch.setattr(watch, "now", lambda m=minutes: later + timedelta(minutes=m))
        assert "Release r2 is still serving, and was withdrawn" in shop("watch")
    shop.visits(10, {}, bento="r1", days=(-0.05, -0.05))
    assert "still serving" not in shop("watch")
    assert [m["outcome"] for m in shop.messages if m["outcome"] != "drift"] == [
        "withdrawn",
        "deploy",
    ]


@pytest.mark.parametrize(("r1_lost", "deploy"), [(False, "r1"), (True, "r2")])
def test_a_losing_bento_gives_way_to_a_proven_one_or_else_to_one_that_served(shop, r1_lost, deploy):
    shop.release("r2")
    shop.visits(100, {}, bento="r2", days=(1, 0.5))
    shop.release("r3")
    shop.release("r4")
    if r1_lost:
        (shop.project.releases / "r1/encoder.json").write_text("")
    shop.visits(4000, {"r4": 0.2}, bento="r4")
    assert f"deploy shop:{deploy}" in shop("watch")
    assert shop.state == (deploy, "incoming" if r1_lost else None, True)


def test_a_release_that_a_bento_still_serves_is_not_pruned(shop):
    shop.configure(nightly={"keep_releases": 1}, serving={"trial": 1})
    for name in ("r2", "r3", "r4", "r5"):
        shop.release(name)
    shop.visits(20, {}, bento="r1", days=(5, 4))
    shop.visits(20, {}, bento="r2")
    shop("watch")
    kept = releases_to_keep(shop.project, Record.read(shop.project))
    assert [each.name for each in kept] == ["r2", "r4", "r5"]


@pytest.mark.parametrize("lost", ["click", "sales"])
def test_outcomes_in_the_teams_own_logs_are_watched_at_each_ingest(shop, lost):
    shop.configure(logs={"guardrails": ["sales"], "click_wait_minutes": 0})
    shop.release("r2")
    lists = shop.visits(3000, {"r2": 0.3}, feedback=False, days=(0.1, 0.01))
    assert shop("watch").startswith("Left")
    rows = pl.DataFrame(lists).select("list_id", "click", item_id=pl.lit("i1"), position=1)
    other = (pl.int_range(pl.len()) % 2).alias("sales" if lost == "click" else "click")
    rows.rename({"click": lost}).with_columns(other).write_csv(shop.project.logs / "own.csv")
    assert "Release r2 was withdrawn" in shop("ingest")
    assert shop.state == ("r1", None, False)


def test_the_objective_counts_at_once_from_feedback_and_only_once(shop):
    shop.configure(objective={"revenue": 1}, logs={"click_wait_minutes": 0})
    shop.release("r2")
    lists = shop.visits(1500, {"r2": 0.4}, days=(0.1, 0.01))

    def send(lists, value, name):
        event = {"event": "outcome", "item_id": "i1", "outcome": "revenue", "value": value}
        event |= {"timestamp": f"{now().isoformat()}Z"}
        ids = (each["list_id"] for each in lists)
        append(shop.project, [event | {"list_id": own, "event_id": name + own} for own in ids])

    def gain():
        return watch.watch(shop.project).look.trial.gain.value

    treated = [each for each in lists if each["release"] == "r2"]
    send(lists[::3] * 2, 30, "a")
    before = gain()
    trial = status(shop.project)["trial"]
    assert trial["gain"] == trial["outcomes"]["revenue"] != trial["outcomes"]["click"]
    shop("ingest")
    send([each for each in lists[::3] if each in treated], 30, "a")
    assert gain() == pytest.approx(before, abs=0.1)
    send([each for each in lists[::3] if each in treated], -28, "refund")
    assert "Release r2 was withdrawn. Against release r1 it lost: revenue -9" in shop("watch")


def test_more_clicks_do_not_promote_a_release_before_its_guardrails_are_known(shop):
    shop.configure(logs={"guardrails": ["sales"]})
    shop.release("r2")
    shop.visits(4000, {"r2": 0.7})
    shop("watch")
    assert shop.state == ("r2", "r1", False)


def test_each_line_counts_once_however_the_log_grows_repeats_or_is_damaged(shop):
    shop.release("r2")
    lists = shop.visits(600, {})
    file = shop.project.logs / "served/a.jsonl"
    whole = file.read_bytes()

    def seen():
        return watch.watch(shop.project).look.trial

    expected = seen()
    discard_tally(shop.project)
    for end in (1000, 1001, len(whole) // 2, len(whole)):
        file.write_bytes(whole[:end])
        found = seen()
    assert found == expected
    (file.parent / "retries.jsonl").write_bytes(b'[1]\n{"event": "served"}\n\xff\n   \n' + whole)
    stray = {"event": "feedback", "timestamp": lists[0]["timestamp"], "item_id": "not shown"}
    append(shop.project, [stray | {"list_id": each["list_id"]} for each in lists])
    assert seen() == expected
    for damaged in (shop.project.state / "watch").rglob("*.*"):
        damaged.write_bytes(b"x" * 20_000)
    assert seen() == seen() == expected
    file.unlink()
    (file.parent / "retries.jsonl").unlink()
    assert seen() == expected


def test_an_erased_user_leaves_the_tally(shop):
    shop.release("r2")
    treated = [
        each["user_id"] for each in shop.visits(300, {}, users=50) if each["release"] == "r2"
    ]
    shop("ingest")
    shop("erase", treated[0])
    assert 0 < status(shop.project)["trial"]["lists"] <= len(treated) - treated.count(treated[0])


def test_the_watch_outlasts_a_night_and_a_mistake_in_the_settings(shop):
    shop.release("r2")
    shop("watch")
    shop.visits(2000, {"r2": 0.2})
    (shop.project.root / "evalgen.toml").write_text("[servng")
    with shop.project.locked():
        assert "Withdrawn." in shop("watch")
    assert shop.messages[0]["outcome"] == "withdrawn"


def test_a_look_reports_a_night_that_was_killed(shop):
    for folder in ("runs", "dagster"):
        (shop.project.state / folder).mkdir()
    (shop.project.state / "runs/1.night").touch()
    shop("watch")
    assert [message["outcome"] for message in shop.messages] == ["failed"]


def test_a_look_is_due_once_a_minute_and_tells_only_news(shop):
    shop.release("r2")
    shop.visits(100, {})
    assert shop("watch", "--if-due") == ""
    shop.visits(2000, {"r2": 0.2})
    assert shop("watch", "--if-due") == ""
    (shop.project.state / "watch/asked").unlink()
    assert shop("watch", "--if-due").startswith("Withdrawn.")


def test_a_rollback_during_a_look_wins(shop, monkeypatch):
    shop.release("r2")
    shop.visits(4000, {"r2": 0.8})
    look = watch._look
    monkeypatch.setattr(watch, "_look", lambda *given: (look(*given), shop("rollback"))[0])
    shop("watch")
    assert shop.state == ("r1", None, True)
    assert len(Record.read(shop.project).rulings) == 1


def test_a_trial_is_against_the_incoming_order_if_the_proven_release_is_damaged(shop):
    shop.release("r2")
    (shop.project.releases / "r1/encoder.json").write_text("")
    assert Deployment(spec_of(shop.project), shop.project.releases).proven is None
    assert "Release r1 is damaged" in evalgen(shop.project, "status", "--check").output
    shop.release("r3")
    assert shop.state == ("r3", "incoming", False)


def test_a_trial_that_has_been_open_for_weeks_starts_afresh(shop, monkeypatch):
    shop.release("r2")
    monkeypatch.setattr(trials, "now", lambda: now() + timedelta(15))
    shop.release("r3")
    trial = Record.read(shop.project).trial
    assert (trial.against, trial.releases) == ("r1", ["r3"])


def test_dead_tracking_is_reported_once_and_is_no_loss(shop):
    shop.release("r2")
    shop.visits(2000, {}, days=(0.9, 0.5))
    assert "Warning" not in shop("watch")
    shop.visits(2000, {}, days=(0.5, 0), feedback=False, seed=1)
    for _ in range(2):
        assert "as much as was predicted. Check click tracking" in shop("watch")
    assert [message["outcome"] for message in shop.messages] == ["drift"]
    assert status(shop.project)["alarms"] == [shop.messages[0]["reason"]]
    assert shop.state == ("r2", "r1", False)


def test_a_second_page_under_the_same_id_is_no_drift(shop):
    first = shop.visits(2000, {}, days=(0.9, 0.5))
    second = {"positions": [2], "candidates": [{"item_id": "i2"}]}
    append(shop.project, [each | second for each in first] * 2)
    clicked = (each for each in first if not each["click"])
    append(shop.project, [each | {"event": "feedback", "item_id": "i2"} for each in clicked])
    look = watch.watch(shop.project).look
    assert look.alarms == {}
    assert look.over_time.lists == sum(each["traffic"] == "ranked" for each in first)


@pytest.mark.parametrize(
    ("name", "change", "said"),
    [
        ("price", lambda price: price, None),
        ("price", lambda price: price * 100, "are outside"),
        ("price", lambda price: price / 100, "are outside"),
        ("category", str.upper, "were not seen in training, such as 'C"),
    ],
)
def test_a_feature_that_has_left_its_training_range_is_named(shop, name, change, said):
    time = {"event": "served", "timestamp": now().isoformat() + "Z", "shown": [*range(10)]}
    for number, body in enumerate(bodies(150)):
        body["candidates"] = [each | {name: change(each[name])} for each in body["candidates"]]
        append(shop.project, [body | time | {"list_id": str(number)}])
    shop("watch")
    alarms = json.loads(shop("status", "--json"))["alarms"]
    assert [f"{name!r}" in alarm and said in alarm for alarm in alarms] == [True] * bool(said)
    shop.configure(nightly={"trusted_features": [name]})
    assert "Warning" not in shop("watch")
