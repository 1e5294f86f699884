"""Keep the tests away from the developer's own bentos, MLflow server and project."""

import os
from tempfile import TemporaryDirectory

from orchestration.cli import collect_rarely, skip_last_collection

SLOWEST = (
    "docs", "season", "ui", "upgrade", "install", "distributed", "study", "pipeline", "ranker",
    "serving", "models",
)  # fmt: skip
"""These folders go first, so that no core waits for one long file at the end."""


def pytest_configure(config):
    collect_rarely()
    config.add_cleanup(skip_last_collection)
    home = TemporaryDirectory()
    config.add_cleanup(home.cleanup)
    os.environ["BENTOML_HOME"] = home.name
    for name in ("MLFLOW_TRACKING_URI", "EVALGEN_PROJECT"):
        os.environ.pop(name, None)
    if "PYTEST_XDIST_WORKER" in os.environ:  # What tests start has a user's allocator, not CI's.
        os.environ.pop("LD_PRELOAD", None)


def pytest_collection_modifyitems(items):
    turns = {folder: turn for turn, folder in enumerate(SLOWEST)}
    items.sort(key=lambda item: turns.get(item.path.parent.name, len(turns)))
