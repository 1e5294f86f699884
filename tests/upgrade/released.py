"""The released version of evalgen, and a project as it left it."""

import io
import json
import os
import subprocess
import tarfile
from dataclasses import dataclass
from pathlib import Path

import httpx
import polars as pl
import pytest

from evalgen.project import Project
from evalgen.simulation.truth import fresh_requests
from harness.projects import WORLD, add_day, small_project
from harness.servers import CHECKOUT, EVALGEN, serving

COMMIT = "c4e7b11"
SERVED_LISTS = 5
"""Few, because their made-up clicks are among those that judge the next night's model."""


@dataclass(frozen=True)
class ReleasedCode:
    folder: Path

    @classmethod
    def unpack(cls, folder):
        archive = subprocess.run(["git", "archive", COMMIT], cwd=CHECKOUT, capture_output=True)
        if archive.returncode:
            stop = pytest.fail if os.environ.get("CI") else pytest.skip
            stop(f"Commit {COMMIT} is not here; fetch the whole history. {archive.stderr.decode()}")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        return cls(folder)

    def evalgen(self, project, *arguments):
        done = subprocess.run(
            [*EVALGEN, *arguments, "--project", project.root],
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": str(self.folder)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def serving(self, project):
        command = [*EVALGEN, "serve", "--project", project.root]
        return serving(command, {"PYTHONPATH": self.folder}, self.folder)


@dataclass(frozen=True)
class OldProject:
    """The project, and what the released code said of it."""

    project: Project
    erased_rows: pl.DataFrame
    withdrawn: Path
    totals: dict
    """Before the last `SERVED_LISTS` were served, each with one click, and left to be ingested."""
    status: dict
    requests: list[dict]
    responses: list[dict]


def build_project(code, folder):
    project = small_project(folder / "shop")
    with (project.root / "evalgen.toml").open("a") as settings:
        settings.write("\n[logs]\nclick_wait_minutes = 0\n")
    add_day(project, 20)
    rows = pl.read_parquet(project.logs / "first.parquet")
    erased, withdrawn = rows["user_id"].mode().min(), project.logs / "day-20.parquet"
    code.evalgen(project, "ingest")
    code.evalgen(project, "erase", erased)
    code.evalgen(project, "withdraw", withdrawn)
    code.evalgen(project, "run", "--allow-unvalidated")

    visits = WORLD.bodies(fresh_requests(WORLD, 40))
    requests = [visit for visit in visits if visit["user_id"] != erased]
    with code.serving(project) as server:
        _rank_and_click(server.url, requests[:SERVED_LISTS])
        totals = json.loads(code.evalgen(project, "ingest", "--json"))
        _rank_and_click(server.url, requests[-SERVED_LISTS:])

    asked, answered = folder / "requests.jsonl", folder / "responses.jsonl"
    asked.write_text("\n".join(map(json.dumps, requests)))
    code.evalgen(project, "rank", asked, "--out", answered)
    return OldProject(
        project=project,
        erased_rows=rows.filter(user_id=erased),
        withdrawn=withdrawn,
        totals=totals,
        status=json.loads(code.evalgen(project, "status", "--json")),
        requests=requests,
        responses=[json.loads(line) for line in answered.read_text().splitlines()],
    )


def _rank_and_click(address, requests):
    with httpx.Client(base_url=address, trust_env=False) as client:
        for request in requests:
            shown = client.post("/rank", json=request).raise_for_status().json()
            click = {"list_id": shown["list_id"], "item_id": shown["items"][1]["item_id"]}
            client.post("/feedback", json=click).raise_for_status()
