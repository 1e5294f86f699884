"""The Dagster job and the commands, on real DuckDB, MLflow and BentoML."""

import json
import os
import subprocess
import sys
import time
from datetime import datetime

import bentoml
import polars as pl
import pytest
from typer.testing import CliRunner

from evalgen.errors import EvalgenError
from evalgen.releases.record import Record
from harness import crashes
from harness.projects import add_day, small_project
from orchestration.cli import app
from tests.pipeline.helpers import configure, evalgen, night, status


def test_too_little_history_holds_the_run_and_says_what_to_do(origins, held):
    run = origins[1]["held"]
    assert run.exit_code == 3
    assert "4 usable of the 8 tests" in run.stdout
    assert "--allow-unvalidated" in run.stdout
    found = status(held)
    assert (found["release"], found["bento"], found["outcome"]) == (None, None, "held")
    assert (found["gate"]["verdict"], found["gate"]["experiments"]) == ("insufficient", 4)


def test_allowing_it_releases_the_same_evaluator_unvalidated(origins, released):
    first, second = origins[1].values()
    assert second.exit_code == 0
    assert "Training the evaluator" in first.stderr
    assert "Training the evaluator" not in second.stderr
    found = status(released)
    assert (found["outcome"], found["validated"]) == ("released", False)
    assert bentoml.get(found["bento"])
    assert found["release"] in evalgen(released, "status").stdout
    assert (released.reports / "nightly.html").exists()


def test_a_failed_run_notifies_and_leaves_the_release(released, webhook):
    file = released.logs / "first.parquet"
    pl.read_parquet(file).with_columns(dwell=pl.col("click") * 9.5).write_parquet(file)
    configure(
        released, nightly={"webhook": webhook.address}, features={"item": {"dwell": "number"}}
    )
    before = status(released)["release"]
    with pytest.raises(EvalgenError, match="'dwell' gives the outcome away"):
        evalgen(released, "run")
    assert [message["outcome"] for message in webhook.messages] == ["failed"]
    assert status(released)["release"] == before
    assert "dwell" in status(released)["failure"]["reason"]


@pytest.mark.parametrize("lists", [0, 30])
def test_a_tiny_log_is_held(tmp_path, lists):
    project = small_project(tmp_path)
    file = project.logs / "first.parquet"
    pl.read_parquet(file).head(10 * lists).write_parquet(file) if lists else file.unlink()
    evidence = night(project)
    assert (evidence.outcome, evidence.gate.verdict) == ("held", "insufficient")
    assert f"too little to learn from: {lists} usable lists" in evidence.reason


def test_a_refused_file_stops_nothing_and_shows_in_status(released):
    (released.logs / "wrong.csv").write_text("list_id,position,item_id,click\na,first,b,1\n")
    assert night(released).outcome == "unchanged"
    assert "Warning: Refused logs/wrong.csv" in evalgen(released, "status").stdout


def test_status_check_names_what_is_stale(released):
    fresh = configure(released, nightly={"stale_logs_days": (datetime.now().year - 2025) * 366})
    assert evalgen(fresh, "status", "--check").exit_code == 0
    served = released.logs / "served"
    served.mkdir()
    for name, age in (("old.jsonl", 3 * 86_400), ("new.jsonl", 0)):
        (served / name).write_text('{"event":"served"}\n')
        os.utime(served / name, (time.time() - age,) * 2)
    configure(released, nightly={"stale_logs_days": 2, "stale_release_days": 1e-9})
    result = evalgen(released, "status", "--check", "--json")
    assert result.exit_code == 1
    stale = json.loads(result.stdout)["stale"]
    assert all(
        word in text for word, text in zip(["release", "logs", "feedback"], stale, strict=True)
    )
    (served / "new.jsonl").write_text('{"event":"feedback"}\n')
    assert "feedback" not in evalgen(released, "status", "--check").stdout


@pytest.mark.parametrize("own_log", [False, True])
def test_feedback_is_missed_only_by_a_team_that_sends_it(tmp_path, own_log):
    project = small_project(tmp_path)
    (project.logs / "first.parquet").unlink()
    (project.logs / "served").mkdir()
    then, lines = time.time() - 1.5 * 86_400, []
    shown = {"timestamp": int(1000 * then), "candidates": [{"item_id": "i1"}], "shown": [0]}
    for number in range(5):
        lines.append({"event": "served", "list_id": f"s{number}", **shown})
        if not own_log:
            lines.append({"event": "feedback", "list_id": f"s{number}", "item_id": "i1"})
    file = project.logs / "served/old.jsonl"
    file.write_text("".join(json.dumps(line) + "\n" for line in lines))
    os.utime(file, (then, then))
    if own_log:
        rows = "".join(f"s{number},1,i1,1\n" for number in range(5))
        (project.logs / "own.csv").write_text(f"list_id,position,item_id,click\n{rows}")
    assert night(project).health.clicks == 5
    said = evalgen(project, "status", "--check").stdout
    assert "latest logs" not in said
    assert ("no feedback" in said) != own_log


def imported_by(project, *arguments):
    script = (
        "import sys; from orchestration.cli import app;"
        "app(sys.argv[1:], standalone_mode=False); print(*sys.modules)"
    )
    line = [sys.executable, "-c", script, *arguments, "--project", project.root]
    result = subprocess.run(line, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return set(result.stdout.splitlines()[-1].split())


def test_status_imports_nothing_heavy(released):
    assert not {"torch", "dagster", "bentoml", "duckdb"} & imported_by(released, "status")


def test_dagster_storage_that_cannot_be_opened_is_named(released):
    (released.state / "dagster/dagster.yaml").write_text("storage: {nonsense: {}}")
    with pytest.raises(EvalgenError, match=r"could not be opened(?s:.*)dagster\.yaml"):
        evalgen(released, "run")
    assert "Dagster's storage" in status(released)["failure"]["reason"]


def test_an_unchanged_run_imports_nothing_that_only_work_needs(released):
    evalgen(released, *crashes.RUN)  # MLflow follows the copy
    heavy = {"torch", "mlflow", "matplotlib", "great_expectations", "sklearn", "tea_tasting"}
    assert not heavy & imported_by(released, *crashes.RUN)
    assert status(released)["outcome"] == "unchanged"


def test_a_newer_record_is_refused(released):
    (released.state / "record.json").write_text('{"format": 2}')
    with pytest.raises(EvalgenError, match="Upgrade evalgen"):
        Record.read(released)


@pytest.mark.parametrize("file", ["evalgen.toml", "logs/mine.csv"])
def test_the_demo_leaves_a_real_project_alone(tmp_path, file):
    (tmp_path / "logs").mkdir()
    (tmp_path / file).write_text("# mine")
    with pytest.raises(EvalgenError, match="will not touch"):
        CliRunner().invoke(app, ["demo", str(tmp_path)], catch_exceptions=False)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / file]


def test_a_full_disk_a_kill_and_two_runs_at_once_cost_nothing(released):
    add_day(released)
    assert crashes.fill_disk(released, after=0.5).startswith("exit 1, Error")
    run = crashes.Command(released, *crashes.RUN)
    assert any("Training the generator" in line for line in run.output)
    run.process.kill()
    run.wait()
    crashes.check_serving(released, had_release=True)
    crashes.run_twice(released)
    crashes.check_totals(released)
