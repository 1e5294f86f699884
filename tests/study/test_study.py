"""`evalgen study`, run as a user runs it."""

import json
import shutil
from datetime import timedelta
from typing import get_args

import dagster as dg
import polars as pl
import pytest
from filelock import FileLock
from typer.testing import CliRunner

from assets.instance import opened
from evalgen.errors import EvalgenError
from evalgen.project import Project
from evalgen.releases.record import Record
from evalgen.releases.tracking.connection import Tracker
from evalgen.settings.training import EvaluatorName, GeneratorName
from evalgen.simulation import POPULATIONS, World, simulate_logs
from evalgen.simulation.logs import START
from evalgen.study import comparison
from orchestration.cli import app
from orchestration.execute import execute
from tests.pipeline.helpers import night

MARKUP = "<script>$x^$</script>"
TINY = """
[training.evaluator]
members = 2
width = 8
epochs = 1
[training.generator]
width = 8
steps = 3
"""
FEATURES = """
[features.item]
layout = "category"
score = "number"
"""


def project_of(folder, rows, settings):
    (folder / "logs").mkdir()
    rows.write_parquet(folder / "logs" / "lists.parquet")
    (folder / "evalgen.toml").write_text(settings)
    return Project(folder)


def simulated(lists, tests=0, population="shelf", **options):
    return simulate_logs(World(POPULATIONS[population], items=100), lists, tests, **options)


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    rows = simulated(1200, tests=6).with_columns(pl.col("layout") + MARKUP)
    project = project_of(tmp_path_factory.mktemp("study"), rows, TINY + FEATURES)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        result = CliRunner().invoke(app, ["study", "--project", str(project.root)])
        assert result.exit_code == 0, result.exception
        yield project


def figures_of(project):
    return json.loads((project.reports / "study.json").read_text())


def test_every_model_has_its_figures_and_nothing_is_released(studied):
    study = figures_of(studied)
    assert study["evaluators"].keys() == set(get_args(EvaluatorName))
    assert study["generators"].keys() == set(get_args(GeneratorName))
    for found in study["evaluators"].values():
        assert 0.3 < found["auc"] < 1 and found["seq_rmse"] > 0
        assert abs(found["seq_corr"]) < 1 and abs(found["ab_correlation"]) <= 1
    for clicks in study["generators"].values():
        assert 0 < clicks["greedy"] <= clicks["sampling_20"] <= clicks["sampling_40"]
    assert {trial["selector"] for trial in study["trials"]} == {"bigrnn", "transformer", "default"}
    assert all(trial["own"] != trial["judged"] for trial in study["trials"])
    assert [sum(row) for row in study["positions"]["attention"]] == pytest.approx([1] * 6)
    assert Record.read(studied).champion is None and Record.read(studied).live is None


def test_the_page_holds_its_plots_and_keeps_names_as_text(studied):
    page = (studied.reports / "study.html").read_text()
    assert page.count('src="data:image/png') == page.count("src=") == 3
    assert "&lt;script&gt;$x^$" in page and "<script" not in page


def test_the_plots_are_in_dagster_and_mlflow(studied):
    plots = {"ab_gains", "patterns", "positions"}
    with opened(studied) as instance:
        event = instance.get_latest_materialization_event(dg.AssetKey("study_report"))
    assert event.asset_materialization.metadata.keys() == plots
    tracker = Tracker(studied)
    [run] = tracker.client.search_runs([tracker.experiment])
    assert run.data.metrics["evaluators/mlp/auc"] == figures_of(studied)["evaluators"]["mlp"]["auc"]
    files = {file.path for file in tracker.client.list_artifacts(run.info.run_id)}
    assert files == {"study.html", "study.json", *(f"study-{plot}.png" for plot in plots)}


def test_a_second_study_trains_nothing_again(studied, capsys):
    first = figures_of(studied)
    execute(studied, "study")
    assert first | {"finished": None} == figures_of(studied) | {"finished": None}
    assert "Training" not in capsys.readouterr().err


def test_a_night_runs_during_a_study_and_takes_nothing_from_it(studied, tmp_path, monkeypatch):
    project = Project(shutil.copytree(studied.root, tmp_path / "project"))
    (project.reports / "study.json").unlink()
    compare = comparison.compare_generators

    def after_a_night(*given):
        FileLock(project.state / "run.lock").acquire(blocking=False).lock.release()
        with pytest.raises(EvalgenError, match="A study of this project is running"):
            execute(project, "study")
        before = set(project.state.glob("datasets/*"))
        simulated(50, start=START + timedelta(1)).write_parquet(project.logs / "more.parquet")
        night(project, allow_unvalidated=False)
        assert not before & set(project.state.glob("datasets/*"))
        return compare(*given)

    monkeypatch.setattr(comparison, "compare_generators", after_a_night)
    execute(project, "study")
    assert figures_of(project)["evaluators"] == figures_of(studied)["evaluators"]


def test_bare_scrolled_only_logs_leave_out_the_models_that_look_ahead(tmp_path):
    rows = simulated(500, population="feed", scrolled_only=True)
    project = project_of(tmp_path, rows.select("list_id", "position", "item_id", "click"), TINY)
    execute(project, "study")
    study, page = figures_of(project), (project.reports / "study.html").read_text()
    left_out = {name for name, found in study["evaluators"].items() if found["not_trained"]}
    assert left_out == {"bigrnn", "transformer", "deep_dpp"}
    assert study["selector"] == "grnn" and len(study["generators"]) == len(get_args(GeneratorName))
    assert page.count("scrolled to") == 3 and "untested" in page


@pytest.mark.parametrize(
    ("lists", "settings", "cause"),
    [(50, "", "too little to learn from"), (400, '[study]\npattern_feature = "score"', "layout")],
)
def test_a_study_that_cannot_work_stops_before_training(tmp_path, capsys, lists, settings, cause):
    with pytest.raises(EvalgenError, match=cause):
        execute(project_of(tmp_path, simulated(lists), settings + FEATURES), "study")
    assert "Training the" not in capsys.readouterr().err
