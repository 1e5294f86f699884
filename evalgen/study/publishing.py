"""A study's files, and its run in MLflow."""

from collections.abc import Sequence
from pathlib import Path

from evalgen.progress import say
from evalgen.project import Project
from evalgen.releases.tracking.connection import Tracker
from evalgen.reports.page import Report
from evalgen.store import write_atomically
from evalgen.study.report import BEST, study_report
from evalgen.study.results import Results


def publish(project: Project, results: Results) -> Report:
    report, figures = study_report(results), project.reports / "study.json"
    write_atomically(figures, results.model_dump_json(indent=1))
    files = [figures, *report.write(project.reports / "study.html")]
    try:
        _track(Tracker(project), results, files)
    except Exception as error:  # each of MLflow's stores has errors of its own
        say(f"Warning: the study is written, but MLflow was not updated. {error}")
    return report


def _track(tracker: Tracker, results: Results, files: Sequence[Path]) -> None:
    from mlflow.entities import Metric

    figures = {
        f"evaluators/{name}/{measure}": value
        for measure in BEST
        for name, value in results.measured(measure).items()
    } | {
        f"generators/{name}/{search}": value
        for name, clicks in results.generators.items()
        for search, value in clicks
    }
    run = tracker.client.create_run(tracker.experiment, run_name="study").info
    metrics = [Metric(name, value, run.start_time, 0) for name, value in figures.items()]
    tracker.client.log_batch(run.run_id, metrics)
    for file in files:
        tracker.client.log_artifact(run.run_id, str(file))
    tracker.client.set_terminated(run.run_id)
