"""Dagster definitions and the command line."""

import os

# These libraries send usage data unless told not to, and some decide when they are imported.
os.environ |= {
    "BENTOML_DO_NOT_TRACK": "true",
    "DAGSTER_DISABLE_TELEMETRY": "true",
    "GX_ANALYTICS_ENABLED": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}
