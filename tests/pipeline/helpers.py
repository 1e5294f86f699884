import json

import tomlkit
from typer.testing import CliRunner

from evalgen.logs.warehouse import Warehouse
from evalgen.project import Project
from evalgen.releases.conclusion import conclude
from evalgen.releases.night import Night
from orchestration.cli import app
from serving.bento import build_bento


def evalgen(project, *arguments):
    """Run a command in this process. An EvalgenError comes through as it is."""
    arguments = [*map(str, arguments), "--project", str(project.root)]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def status(project):
    return json.loads(evalgen(project, "status", "--json").stdout)


def night(project, allow_unvalidated=True):
    """A night without Dagster, the report and MLflow, which take longer than the tiny models."""
    project = Project(project.root)
    with Warehouse.open(project) as warehouse:
        tonight = Night(project, warehouse, allow_unvalidated)
        tonight.ingest()
        return conclude(tonight, build_bento)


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
