"""Keeping the project's own MLflow store whole when the project's folder moves.

MLflow stores an experiment's folder as an absolute path, and has no call to change it. So the
runs and model versions are made again in a new experiment, around the files that they had.
"""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

MOVED_FROM = "moved_from"


def follow_move(client: MlflowClient, name: str, artifacts: Path) -> None:
    """If it is cut off, the next call goes on where it stopped."""
    found = client.get_experiment_by_name(name)
    if found and found.artifact_location != artifacts.as_uri():
        if found.lifecycle_stage == "deleted":
            client.restore_experiment(found.experiment_id)
        client.rename_experiment(found.experiment_id, f"{name} before move {found.experiment_id}")
    for old in client.search_experiments(filter_string=f"name LIKE '{name} before move %'"):
        found = client.get_experiment_by_name(name)
        new = found.experiment_id if found else client.create_experiment(name, artifacts.as_uri())
        while runs := client.search_runs([old.experiment_id], order_by=["start_time"]):
            for run in runs:
                _carry(client, run, new, artifacts)
        client.delete_experiment(old.experiment_id)


def _carry(client: MlflowClient, old: Run, experiment: str, artifacts: Path) -> None:
    from mlflow.entities import Param

    was = old.info.run_id
    [new] = client.search_runs([experiment], f"tags.{MOVED_FROM} = '{was}'") or [
        client.create_run(experiment, old.info.start_time, old.data.tags | {MOVED_FROM: was})
    ]
    metrics = [point for name in old.data.metrics for point in client.get_metric_history(was, name)]
    client.log_batch(new.info.run_id, metrics, [Param(*each) for each in old.data.params.items()])
    client.set_terminated(new.info.run_id, old.info.status, old.info.end_time)
    if (artifacts / was).exists():
        shutil.move(artifacts / was, artifacts / new.info.run_id)
    for found in client.search_model_versions(f"run_id = '{was}'", order_by=["version_number"]):
        version = client.get_model_version(found.name, found.version)  # with its aliases
        source = str(version.source).replace(old.info.artifact_uri, new.info.artifact_uri)
        again = client.create_model_version(
            version.name, source, new.info.run_id, version.tags, description=version.description
        )
        for alias in version.aliases:
            client.set_registered_model_alias(version.name, alias, again.version)
        client.delete_model_version(version.name, version.version)
    client.delete_run(was)
