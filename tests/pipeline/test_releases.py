"""Promotion, the release check, rollback and pruning."""

import json
import shutil
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from evalgen import store
from evalgen.errors import EvalgenError
from evalgen.evaluation.changes import change_of, gain_per_list
from evalgen.evaluation.forecasting import Totals
from evalgen.evaluation.offline import with_predictions
from evalgen.evaluation.release_check import check_release, stored_judge
from evalgen.ranking.ranker import Ranker
from evalgen.releases.evaluators import StoredEvaluator
from evalgen.releases.forecast import by_member
from evalgen.releases.lineage import latest
from evalgen.releases.record import Record, now
from evalgen.releases.rollback import resume, roll_back
from evalgen.releases.staleness import stale
from evalgen.simulation import simulate_logs
from evalgen.simulation.logs import START
from evalgen.simulation.truth import fresh_requests, true_gains
from harness.projects import WORLD, add_day
from tests.pipeline.helpers import configure, evalgen, materialise, night, status, up_to


def release_again(project, steps):
    evidence = night(configure(project, training={"generator": {"steps": steps}}))
    assert evidence.outcome == "released", evidence.reason
    return evidence.release


def test_rollback_pauses_releases_and_pruning_spares_what_is_in_use(released):
    first = status(released)["release"]
    arms = {"control": {}, "old": {"release": first}}
    configure(released, nightly={"keep_releases": 1}, serving={"tests": {"t": {"arms": arms}}})
    _, third, fourth = (release_again(released, steps) for steps in (11, 12, 13))
    assert {path.name for path in released.state.glob("releases/*")} == {first, third, fourth}
    assert len(list(released.state.glob("generators/*/"))) == 1

    assert roll_back(released).name == third
    assert roll_back(released).name == first
    with pytest.raises(EvalgenError, match="no previous release"):
        roll_back(released)
    paused = night(released)
    assert (paused.outcome, paused.release) == ("held", first)
    assert "evalgen resume" in paused.reason
    evalgen(released, "resume")
    champion, again = Record.read(released).champion, night(released)
    assert (again.outcome, again.release) == ("held", first)
    assert f"evalgen rollback {fourth}" in again.reason
    assert Record.read(released).champion == champion
    assert release_again(released, 14) not in (first, third, fourth)


def test_a_rolled_back_ranker_stays_out_under_another_name_until_it_is_asked_for(
    released, monkeypatch
):
    first = status(released)["release"]
    roll_back(released, "incoming")
    resume(released)
    monkeypatch.setattr(store, "code_version", lambda: "the next")
    assert "was rolled back" in night(released).reason
    before, again = released.state.glob("evaluators/*/model/*.safetensors")
    assert again.read_bytes() == before.read_bytes()  # as the logs and settings are the same
    assert (Record.read(released).live, Record.read(released).champion) == (None, None)
    roll_back(released, first)
    resume(released)
    assert night(released).outcome == "unchanged"


def test_the_same_ranker_from_other_logs_is_not_a_new_release(released):
    before = Record.read(released)
    rows = simulate_logs(WORLD, 400, tests=0, days=1, start=START + timedelta(10))
    rows.with_columns(click=False).write_parquet(released.logs / "no-clicks.parquet")
    evidence, after = night(released), Record.read(released)
    assert (evidence.outcome, len(evidence.health.broken_days)) == ("unchanged", 1)
    assert "nothing new to learn" in evidence.reason
    assert (after.live, after.previous, len(after.releases)) == (before.live, None, 1)
    assert after.live_release.created == before.live_release.created

    age = (now() - START) / timedelta(1) - 11  # of the day without clicks, from its end
    for days, why in [(0.5, "fit to train on"), (1.5, "no clicks for 2026-01-11")]:
        [found] = stale(configure(released, nightly={"stale_logs_days": age + days}), after)
        assert why in found


def test_a_rollback_during_a_run_wins(prepared):
    up_to(prepared, "bento")
    roll_back(prepared, "incoming")
    materialise(prepared, "live_release")
    assert status(prepared)["outcome"] == "held"
    assert Record.read(prepared).live is None


def test_a_damaged_release_is_no_rollback_target_and_a_run_mends_it(released):
    live = Record.read(released).live_release
    (released.root / live.folder / "step.onnx").write_bytes(b"")
    with pytest.raises(EvalgenError, match="damaged"):
        roll_back(released, live.name)
    assert night(released).outcome == "unchanged"
    assert Ranker.load(released.root / live.folder).release == live.name


def test_a_worse_challenger_leaves_the_champion_unless_that_cannot_go_on(released, webhook):
    before = Record.read(released)
    add_day(released)
    weak = {"evaluator": {"name": "wide", "epochs": 1}}
    configure(released, training=weak, nightly={"webhook": webhook.address})
    evidence = night(released)
    assert evidence.reason.startswith("The champion stays")
    assert Record.read(released).champion == before.champion
    assert Record.read(released).live == before.live
    assert [message["reason"] for message in webhook.messages] == [evidence.reason]

    configure(released, features={"item": {"price": None}})
    check = up_to(released, "ab_gate").champion_check
    assert check.passed
    assert "no longer declared" in check.detail


def test_nothing_lets_a_failed_gate_through(held):
    # Old tests, outside the training window, whose logged results contradict their lists.
    old = simulate_logs(WORLD, 16_000, tests=20, tested_share=1, start=START - timedelta(200))
    chance = pl.Series(np.random.default_rng(0).random(len(old)))
    odd = pl.col("experiment").rank("dense") % 2 == 1
    lost = (odd == (pl.col("arm") == "control")) & (chance < 0.6)
    old.with_columns(click=pl.col("click") & ~lost).write_parquet(held.logs / "old.parquet")
    evidence = night(held, allow_unvalidated=True)
    assert evidence.gate.verdict == "failed"
    assert (evidence.outcome, evidence.release) == ("held", None)
    assert evidence.split.train.first >= START

    excluded = dict.fromkeys(old["experiment"].unique(), "they changed prices")
    for gate in ({"max_test_age_days": 100}, {"max_test_age_days": 365, "exclude": excluded}):
        found = up_to(configure(held, gate=gate), "ab_gate").assessment.gate
        assert (found.verdict, found.left_out.keys()) == ("insufficient", excluded.keys())


def test_the_judge_refuses_a_ranker_that_is_worse(released):
    class Backwards(Ranker):
        def search(self, *given):
            ranking = super().search(*given)
            return ranking._replace(order=ranking.order[::-1])

    folder = released.root / Record.read(released).live
    dataset = latest(released, "list_datasets").dataset
    judge = stored_judge(released.state / "judges", dataset, released.settings)
    found = check_release(judge, dataset, Backwards.load(folder), Ranker.load(folder))
    assert not found.passed
    assert found.over_live.high < 0


def serve_a_broken_day(project, *, holdout, ranked):
    """Each side is given as the lists that a user asks for, and the chance of a click on one."""
    live, rng = status(project)["release"], np.random.default_rng(0)
    time = int((now() - timedelta(hours=3) - START.replace(1970)).total_seconds() * 1000)
    events = []
    for i in range(400):
        traffic, (lists, chance) = ("holdout", holdout) if i % 4 == 0 else ("ranked", ranked)
        served = {"release": live, "traffic": traffic, "user_id": f"u{i}", "context": {}}
        shown = {"candidates": [{"item_id": "i1"}], "shown": [0]}
        for visit in range(lists):
            which = {"list_id": f"s{i}-{visit}", "timestamp": time + i}
            events.append({"event": "served", **which, **served, **shown})
            if rng.random() < chance:
                events.append({"event": "feedback", **which, "item_id": "i1"})
    (project.logs / "served").mkdir()
    (project.logs / "served/a.jsonl").write_text("".join(json.dumps(e) + "\n" for e in events))
    bound = {"column": "items_per_list", "min_value": 2}
    suite = {"expectations": [{"type": "expect_column_values_to_be_between", "kwargs": bound}]}
    (project.root / "expectations.json").write_text(json.dumps(suite))
    return live


def test_a_clear_loss_per_user_holds_releases_until_resumed_although_its_day_is_broken(released):
    """Each list does as well as the holdout's, so the watch sees no loss."""
    live = serve_a_broken_day(released, holdout=(3, 0.4), ranked=(1, 0.4))
    evidence = night(released)
    assert (evidence.outcome, evidence.release) == ("held", live)
    assert evidence.health.broken_days
    assert "clearly losing: clicks per user" in evidence.reason
    assert evidence.live_gain.per_user.low < -2 / 3 < evidence.live_gain.per_user.high
    released = configure(released, serving={"holdout": 0.3})
    assert up_to(released, "ab_results").live_gain.per_user is None, "users have changed sides"
    resume(released)
    assert up_to(released, "ab_results").live_gain is None


def test_a_clear_loss_per_list_has_the_nights_ingest_withdraw_the_release(released):
    live = serve_a_broken_day(released, holdout=(1, 0.6), ranked=(1, 0.3))
    evidence, record = night(released), Record.read(released)
    assert (evidence.outcome, evidence.release, record.paused) == ("held", None, True)
    assert [(each.outcome, each.releases) for each in record.rulings] == [("withdrawn", [live])]
    assert evidence.health.broken_days
    assert evidence.live_gain.per_list.low < -0.5 < evidence.live_gain.per_list.high
    assert "Live gain" in evalgen(released, "status").stdout


def test_forecast_prefers_the_better_order(released, tmp_path):
    rows = simulate_logs(WORLD, 300, tests=0, start=START + timedelta(20)).drop("click")
    rows.write_parquet(tmp_path / "logged.parquet")
    rows.with_columns(position=11 - pl.col("position")).write_csv(tmp_path / "reversed.csv")
    result = evalgen(
        released, "forecast", tmp_path / "reversed.csv", tmp_path / "logged.parquet", "--json"
    )
    gain = json.loads(result.stdout)["gain"]
    assert gain["value"] > 0
    assert gain["low"] < gain["value"] < gain["high"]
    assert "unvalidated" in result.stderr


def test_a_forecast_on_requests_covers_the_truth_and_keeps_to_their_rules(released, tmp_path):
    file, bodies = tmp_path / "requests.jsonl", [*WORLD.bodies(fresh_requests(WORLD, 60))]
    fixed = [
        body
        | {
            "surface": "ads",
            "k": 1,
            "positions": None,
            "rules": {"pin": {body["candidates"][3]["item_id"]: 1}},
        }
        for body in bodies[:5]
    ]
    file.write_text("\n".join(map(json.dumps, bodies + fixed)))
    found = json.loads(evalgen(released, "forecast", "--requests", file, "--json").stdout)
    free, pinned = (each["outcomes"]["click"]["gain"] for each in found["surfaces"].values())
    truth = true_gains(WORLD, Ranker.load(released.root / Record.read(released).live), 60)
    assert (found["lists"], free["low"] < truth["click"] < free["high"]) == (65, True)
    assert [*pinned.values()] == pytest.approx([0, 0, 0], abs=1e-6)
    file.write_text('\n{"candidates": 3}')
    with pytest.raises(EvalgenError, match="line 2: candidates"):
        evalgen(released, "forecast", "--requests", file)


def test_an_erased_user_is_scored_and_forecast_as_a_stranger(released, tmp_path):
    rows, log, out = simulate_logs(WORLD, 20, tests=0), tmp_path / "log.csv", tmp_path / "out.csv"

    def predicted(user):
        rows.drop("click").with_columns(user_id=pl.lit(user)).write_csv(log)
        evalgen(released, "score", log, "--out", out)
        scored = pl.read_csv(out)
        assert set(scored["user_id"]) == {user}
        forecast = json.loads(evalgen(released, "forecast", log, log, "--json").stdout)
        return scored["click_probability"].sum(), forecast["baseline_clicks_per_list"]

    stranger, known = predicted("never seen"), predicted("u1")
    assert not set(stranger) & set(known)
    evalgen(released, "erase", "u1")
    assert predicted("u1") == pytest.approx(stranger)


def test_a_forecast_read_in_batches_is_that_of_all_rows_at_once(released):
    model = StoredEvaluator(released.root / Record.read(released).champion.folder).model
    rows = simulate_logs(WORLD, 300, tests=0)
    other = rows.filter(pl.col("position") > 1)[900:]
    whole = gain_per_list(with_predictions(rows, model), with_predictions(other, model))
    before, after = Totals(["click"]), Totals(["click"]).add(other, by_member(model, other))
    for batch in rows.iter_slices(700):
        before.add(batch, by_member(model, batch))
    batched = change_of(before.readings[0], after.readings[0], {"click": 1}).gain
    assert batched.value == pytest.approx(whole.value, abs=1e-6)
    assert batched.error == pytest.approx(whole.error, rel=0.02)


def test_an_export_of_clicked_lists_gives_no_gains_or_forecasts(held):
    file = held.logs / "first.parquet"
    rows = pl.read_parquet(file).filter(pl.col("click").any().over("list_id"))
    shutil.rmtree(held.state)
    rows.write_parquet(file)
    evidence = night(held)
    assert (evidence.outcome, evidence.validated, evidence.ab.arms) == ("released", False, [])
    assert "export every list" in evidence.gate.reason
    with pytest.raises(EvalgenError, match="only lists with a click"):
        evalgen(held, "forecast", file, file)
