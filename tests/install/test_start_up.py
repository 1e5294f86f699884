"""Commands that train nothing must not wait for the libraries that do."""

import re
import subprocess
import sys

import pytest

HEAVY = {"torch", "dagster", "bentoml", "mlflow", "duckdb", "polars", "numpy"}


def evalgen(folder, *arguments, python=()):
    (folder / "evalgen.toml").touch()
    command = [sys.executable, *python, "-m", "orchestration.cli", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("command", ["--help", "--version", "status"])
def test_nothing_heavy_is_imported(tmp_path, command):
    done = evalgen(tmp_path, command, python=["-X", "importtime"])
    imported = set(re.findall(r"\| +(\w+)$", done.stderr, re.M))
    assert (done.returncode, "typer" in imported, imported & HEAVY) == (0, True, set())


@pytest.mark.parametrize(
    ("arguments", "head"),
    [
        ("rank gone.jsonl --out out.jsonl", "No such file or directory: gone.jsonl"),
        ("rank evalgen.toml --out .", ". is a folder"),
        ("rank evalgen.toml --out evalgen.toml/out", "Not a directory: evalgen.toml/out"),
        ("ui --dagster-port 3070 --mlflow-port 3070", "--dagster-port and --mlflow-port are"),
    ],
)
def test_an_error_starts_with_its_cause(tmp_path, arguments, head):
    done = evalgen(tmp_path, *arguments.split())
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith(f"Error: {head}")
