"""Today's code on a project of the released version, through what users themselves use."""

import json
import shutil

import polars as pl
import pytest
from mlflow import MlflowClient, pyfunc
from typer.testing import CliRunner

import evalgen
from harness.projects import MORE_LISTS, SLOTS, add_day
from orchestration.cli import app
from tests.upgrade.released import SERVED_LISTS, ReleasedCode, build_project


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("upgrade")
    old = build_project(ReleasedCode.unpack(folder / "code"), folder)
    return old, shutil.copytree(old.project.root, folder / "backup")


@pytest.fixture
def old(built):
    """Each test finds the project untouched, and at the path where the released code made it."""
    old, backup = built
    shutil.rmtree(old.project.root)
    shutil.copytree(backup, old.project.root)
    return old


def run(old, *arguments):
    line = [*map(str, arguments), "--project", str(old.project.root)]
    done = CliRunner().invoke(app, line, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    assert "MLflow was not updated" not in done.output
    return done.stdout


def answer(old, command):
    return json.loads(run(old, command, "--json"))


def part_like(found, model):
    """Without the keys that `model` lacks, because later versions may say more."""
    if isinstance(model, dict):
        return {key: part_like(found[key], value) for key, value in model.items()}
    if isinstance(model, list):
        return [part_like(*pair) for pair in zip(found, model, strict=True)]
    return found


def assert_ranks_as_before(old):
    deployment = evalgen.load(old.project.root)
    for request, before in zip(old.requests, old.responses, strict=True):
        now = deployment.rank(request) | {"list_id": before["list_id"]}
        assert part_like(now, before) == before


def test_the_warehouse_holds_what_it_held(old):
    for served in (old.project.logs / "served").iterdir():
        served.unlink()
    (old.project.logs / "first.parquet").unlink()
    assert part_like(answer(old, "ingest"), old.totals) == old.totals


def test_what_the_old_service_logged_last_is_read(old):
    totals = answer(old, "ingest")
    added = [totals[name] - old.totals[name] for name in ("lists", "rows", "clicks")]
    assert added == [SERVED_LISTS, SLOTS * SERVED_LISTS, SERVED_LISTS]
    assert totals["quarantined_lists"] == 0


def test_an_erased_user_stays_erased_when_their_rows_are_sent_again(old):
    before = answer(old, "ingest")
    under_new_ids = old.erased_rows.with_columns(list_id="new-" + pl.col("list_id"))
    pl.concat([old.erased_rows, under_new_ids]).write_parquet(old.project.logs / "again.parquet")
    assert answer(old, "ingest") == before
    assert "Lists erased: 0." in run(old, "erase", old.erased_rows[0, "user_id"])


def test_a_withdrawn_file_stays_out_until_it_is_restored(old):
    before = answer(old, "ingest")["lists"]
    run(old, "restore", old.withdrawn)
    rows = pl.read_parquet(old.withdrawn).join(old.erased_rows, "user_id", "anti")
    assert answer(old, "ingest")["lists"] - before == rows["list_id"].n_unique() > MORE_LISTS / 2


def test_status_says_what_it_said(old):
    assert part_like(answer(old, "status"), old.status) == old.status
    assert f"Live: release {old.status['release']}" in run(old, "status")


def test_the_release_ranks_as_it_did(old):
    assert {response["release"] for response in old.responses} == {old.status["release"]}
    assert_ranks_as_before(old)


class Mlflow:
    def __init__(self, project):
        address = f"sqlite:///{project.state / 'mlflow' / 'mlflow.db'}"
        self.client = MlflowClient(address, address)

    def runs(self):
        experiments = [found.experiment_id for found in self.client.search_experiments()]
        return {run.info.run_id: run.data.metrics for run in self.client.search_runs(experiments)}

    def live_model(self, monkeypatch):
        [model] = self.client.search_registered_models("name LIKE '%-release'")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", self.client.tracking_uri)
        return pyfunc.load_model(f"models:/{model.name}@live")

    def live(self):
        [model] = self.client.search_registered_models("name LIKE '%-release'")
        return self.client.get_model_version_by_alias(model.name, "live").tags["id"]


def test_the_next_night_releases_and_a_rollback_returns_to_the_old_release(old, monkeypatch):
    mlflow, first = Mlflow(old.project), old.status["release"]
    old_runs = mlflow.runs()
    assert old_runs and mlflow.live() == first

    add_day(old.project)
    run(old, "run", "--allow-unvalidated")
    status = answer(old, "status")
    second = status["release"]
    assert status["outcome"] == "released"
    assert [kept["release"] for kept in status["releases"]] == [second, first]
    assert evalgen.load(old.project.root).rank(old.requests[0])["release"] == second
    assert mlflow.live() == second

    run(old, "rollback")
    assert answer(old, "status")["release"] == mlflow.live() == first
    assert_ranks_as_before(old)
    assert old_runs.items() < mlflow.runs().items()
    ranked, before = mlflow.live_model(monkeypatch).predict(old.requests[0]), old.responses[0]
    assert part_like(ranked["items"], before["items"]) == before["items"]
    assert "Predicted gain" in run(old, "forecast", old.withdrawn, old.withdrawn)
