"""Keep the tests away from the developer's own bentos, MLflow server and project."""

import os
from tempfile import TemporaryDirectory


def pytest_configure(config):
    home = TemporaryDirectory()
    config.add_cleanup(home.cleanup)
    os.environ["BENTOML_HOME"] = home.name
    for name in ("MLFLOW_TRACKING_URI", "EVALGEN_PROJECT"):
        os.environ.pop(name, None)
