import json

import dagster as dg
import tomlkit
from typer.testing import CliRunner

from assets.instance import opened
from evalgen.project import Project
from evalgen.releases.lineage import latest
from evalgen.releases.record import read_evidence
from orchestration.cli import app
from orchestration.jobs import definitions

ASSETS = [
    "warehouse", "data_health", "ab_results", "list_datasets", "evaluator", "ab_gate",
    "promoted_evaluator", "generator", "release_check", "bento", "live_release", "nightly_report",
]  # fmt: skip


def evalgen(project, *arguments):
    """Run a command in this process. An EvalgenError comes through as it is."""
    arguments = [*map(str, arguments), "--project", str(project.root)]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def status(project):
    return json.loads(evalgen(project, "status", "--json").stdout)


def materialise(project, *assets, allow_unvalidated=True, raise_on_error=True):
    """Some assets and their checks, as a selection in Dagster's UI would."""
    night = {"project": str(project.root), "allow_unvalidated": allow_unvalidated}
    config = {
        "resources": {"night": {"config": night}},
        "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
    }
    with opened(project) as instance:
        return definitions.resolve_job_def("nightly").execute_in_process(
            config,
            instance,
            raise_on_error=raise_on_error,
            asset_selection=[*map(dg.AssetKey, assets)],
        )


def up_to(project, asset):
    """Materialise the night as far as an asset, and give its artifact."""
    materialise(project, *ASSETS[: ASSETS.index(asset) + 1])
    return latest(project, asset)


def night(project, allow_unvalidated=True):
    """A night without its report, which takes longer than the tiny models."""
    materialise(project, *ASSETS[:-1], allow_unvalidated=allow_unvalidated)
    return read_evidence(project)


def configure(project, **tables):
    """Change keys in the project's settings."""
    file = project.root / "evalgen.toml"
    file.write_text(tomlkit.dumps(_merged(tomlkit.parse(file.read_text()).unwrap(), tables)))
    return Project(project.root)


def _merged(old, new):
    merged = old | {
        key: _merged(old.get(key, {}), value) if isinstance(value, dict) else value
        for key, value in new.items()
    }
    return {key: value for key, value in merged.items() if value is not None}
