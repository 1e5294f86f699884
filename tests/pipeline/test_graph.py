"""What Dagster builds and shows, when assets are materialised together or one at a time."""

import dagster as dg
import pytest

from assets.instance import opened
from evalgen.releases.lineage import latest
from evalgen.releases.record import Failure, now
from evalgen.releases.runs import note_failure
from harness.projects import add_day, small_project
from orchestration.jobs import definitions
from tests.pipeline.helpers import ASSETS, configure, evalgen, materialise, night, status, up_to

TRAINED = ("evaluators", "generators", "rankers", "releases")


def built(result):
    return [event.asset_key.to_user_string() for event in result.get_asset_materialization_events()]


def failed_checks(result):
    checks = result.get_asset_check_evaluations()
    return {check.check_name: check.metadata for check in checks if not check.passed}


def shown(project, asset):
    """The figures on an asset's page, or None if it has never been materialised."""
    with opened(project) as instance:
        event = instance.get_latest_materialization_event(dg.AssetKey(asset))
    return event and {k: v.value for k, v in event.asset_materialization.metadata.items()}


def stale(project):
    """The assets that Dagster has recorded as made from other versions than the latest."""
    with opened(project) as instance:
        events = {
            name: instance.get_latest_materialization_event(dg.AssetKey(name)) for name in ASSETS
        }
    tags = {name: event.asset_materialization.tags for name, event in events.items()}
    return {
        name
        for name in ASSETS
        for source, theirs in tags.items()
        if (used := tags[name].get(f"dagster/input_data_version/{source}"))
        and used != theirs["dagster/data_version"]
    }


def stored(project):
    return {folder for kind in TRAINED for folder in project.state.glob(f"{kind}/*/")}


def refusal(project, *assets):
    result = materialise(project, *assets, raise_on_error=False)
    assert not result.success and not built(result)
    [failure] = result.get_step_failure_events()
    return failure.event_specific_data.user_failure_data.description


def test_each_asset_alone_takes_its_own_step_and_together_they_release(tmp_path):
    project, made = small_project(tmp_path), {}
    for asset in ASSETS:
        before = stored(project)
        assert built(materialise(project, asset)) == [asset]
        made[asset] = [folder.parent.name for folder in stored(project) - before]
        assert bool(status(project)["release"]) == (asset in ASSETS[-2:])
        assert (project.reports / "nightly.html").exists() == (asset == "nightly_report")
    assert {asset: kinds for asset, kinds in made.items() if kinds} == {
        "evaluator": ["evaluators"],
        "generator": ["generators"],
        "release_check": ["rankers"],
        "bento": ["releases"],
    }
    assert shown(project, "bento")["tag"] == status(project)["bento"]
    assert stale(project) == set()
    assert evalgen(project, "run", "--allow-unvalidated").stdout.startswith("Unchanged.")


def test_new_logs_make_what_follows_stale_and_live_release_alone_trains_nothing(released):
    before = stored(released), status(released)["release"], shown(released, "evaluator")
    add_day(released)
    materialise(released, "live_release")
    assert "before the logs or settings last changed" in shown(released, "live_release")["reason"]
    materialise(released, "warehouse")
    assert stale(released) == {"data_health", "ab_results", "list_datasets"}
    materialise(released, "live_release")
    assert "before the logs or settings last changed" in status(released)["reason"]
    assert (stored(released), status(released)["release"], shown(released, "evaluator")) == before


def test_a_held_night_materialises_nothing_after_the_gate_and_offers_the_way_on(prepared):
    result = materialise(prepared, *ASSETS, allow_unvalidated=False)
    assert built(result) == [*ASSETS[:6], "nightly_report"]
    assert [shown(prepared, asset) for asset in ASSETS[6:11]] == [None] * 5
    reason, way_on = failed_checks(result)["not_held"].values()
    assert reason.value == status(prepared)["reason"]

    config = {"resources": {"night": {"config": {"project": str(prepared.root)}}}}
    with opened(prepared) as instance:
        assert instance.get_run_by_id(result.run_id).tags["outcome"] == "held"
        job = definitions.resolve_job_def(way_on.job_name)
        config["resources"]["night"]["config"] |= job.run_config["resources"]["night"]["config"]
        assert "live_release" in built(job.execute_in_process(config, instance))
    assert status(prepared)["outcome"] == "released"


@pytest.mark.parametrize("chosen", [ASSETS[7:11], ["generator"]])
def test_no_selection_goes_round_a_hold(held, chosen):
    result = materialise(held, *chosen)
    assert built(result) == []
    assert "`promoted_evaluator` was held" in failed_checks(result)["not_held"]["detail"].value
    assert status(held)["release"] is None and not any(held.state.glob("generators/*"))


def test_a_bento_does_not_go_live_once_newer_evidence_is_in(prepared):
    up_to(prepared, "bento")
    materialise(prepared, "promoted_evaluator", allow_unvalidated=False)
    assert built(materialise(prepared, "live_release")) == []

    up_to(prepared, "bento")
    configure(prepared, gate={"max_test_age_days": 1})
    materialise(prepared, "ab_results")
    assert "`list_datasets` was made before `ab_results`" in refusal(prepared, "live_release")
    assert status(prepared)["release"] is None


def test_a_bento_does_not_go_live_once_anything_that_led_to_it_has_changed(released):
    first, file = status(released)["release"], released.root / "evalgen.toml"
    settings, own = file.read_text(), released.root / "expectations.json"
    for asset, change in {
        "ab_results": {"gate": {"exclude": {"test-00": "it changed prices"}}},
        "evaluator": {"training": {"seed": 7}},
        "promoted_evaluator": {"gate": {"allow_unvalidated": True}},
        "generator": {"training": {"generator": {"steps": 11}}},
        "bento": {"serving": {"holdout": 0.5}},
    }.items():
        assert refusal(configure(released, **change), "live_release").startswith(f"`{asset}` was")
        file.write_text(settings)
    own.write_text('{"expectations": []}')
    assert refusal(released, "live_release").startswith("`data_health` was")
    own.unlink()

    evalgen(released, "rollback", first)
    evalgen(released, "resume")
    materialise(released, "ab_results", "ab_gate")
    assert refusal(released, "live_release").startswith("`release_check` was")
    assert "evalgen rollback" in evalgen(released, "withdraw", "logs/first.parquet").stderr
    assert refusal(released, "live_release").startswith("`data_health` was")


def test_live_release_alone_does_not_clear_the_failure_of_another_step(released):
    note_failure(released, Failure(time=now(), reason="The warehouse could not be read."))
    assert built(materialise(released, "live_release")) == ["live_release"]
    assert status(released)["failure"]
    assert night(released).outcome == "unchanged" and not status(released)["failure"]


def test_an_asset_asked_for_too_early_names_the_one_to_start_from(tmp_path):
    project = small_project(tmp_path)
    assert "`bento` has not been materialised" in refusal(project, "live_release")
    assert "`live_release` has been neither" in refusal(project, "nightly_report")
    up_to(project, "list_datasets")
    configure(project, training={"evaluator": {"members": 2}})
    assert "`list_datasets` was made before a change" in refusal(project, "evaluator")
    evalgen(project, "erase", "u1")
    assert "`data_health` was made before" in refusal(project, "evaluator")
    assert "`warehouse` has since been changed" in refusal(project, "data_health")
    materialise(project, "warehouse", "data_health")
    (project.state / "assets/data_health.json").write_text("")
    assert latest(project, "data_health") is None
    assert status(project)["failure"] is None


def test_a_refused_file_fails_a_check(held):
    (held.logs / "wrong.csv").write_text("list_id,position,item_id,click\na,first,b,1\n")
    [detail] = failed_checks(materialise(held, "warehouse"))["files_read"].values()
    assert detail.value.startswith("Refused logs/wrong.csv")


def test_a_rollback_and_a_resume_show_on_live_release(released):
    first = status(released)["release"]
    evalgen(released, "rollback", "incoming")
    found = shown(released, "live_release")
    assert (found["id"], found["bento"], found["paused"]) == ("incoming", None, True)
    assert "live_release" in stale(released)
    with opened(released) as instance:
        for job, op, config in [
            ("rollback", "go_back", {"release": first}),
            ("resume", "end_pause", {}),
        ]:
            config = {"ops": {op: {"config": config | {"project": str(released.root)}}}}
            definitions.resolve_job_def(job).execute_in_process(config, instance)
    found = shown(released, "live_release")
    assert (found["id"], found["paused"]) == (first, False)
    assert "live_release" not in stale(released)
    assert (status(released)["release"], status(released)["paused"]) == (first, False)
