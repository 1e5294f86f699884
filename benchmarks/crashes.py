"""Kill runs, fill their disk and start two at once; then check that nothing was lost.

    python -m benchmarks.crashes [--kills 20] [--full-disks 6]

Each trial copies a small project that has a live release, adds a day of logs and disturbs the
run. A first run, which also creates every database, is disturbed in the same ways.
"""

import json
import multiprocessing
import os
import resource
import shutil
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Timer
from typing import Any

import numpy as np
import tomlkit
import typer

import evalgen
from evalgen.project import Project
from evalgen.releases.record import Record
from evalgen.simulation import POPULATIONS, World, simulate_logs
from evalgen.simulation.logs import START
from evalgen.simulation.truth import fresh_requests
from orchestration import cli

WORLD = World(POPULATIONS["feed"], seed=0)
LISTS, MORE_LISTS, SLOTS = 4000, 400, 10
TINY = {"evaluator": {"epochs": 3, "width": 16}, "generator": {"steps": 10, "width": 16}}
RUN = ("run", "--allow-unvalidated")
PRELOADED = [
    "orchestration.execute", "evalgen.reports.plots", "serving.bento", "benchmarks.crashes",
    "great_expectations", "mlflow", "evalgen.study.comparison", "tea_tasting", "sklearn.metrics",
]  # fmt: skip


def small_project(folder: Path) -> Project:
    """Tiny models on ten days of simulated logs, with too few A/B tests to be validated."""
    (folder / "logs").mkdir(parents=True)
    simulate_logs(WORLD, LISTS, tests=4, days=10).write_parquet(folder / "logs/first.parquet")
    settings = {"features": WORLD.features.model_dump(), "training": TINY}
    (folder / "evalgen.toml").write_text(tomlkit.dumps(settings))
    return Project(folder)


def add_day(project: Project, day: int = 10) -> None:
    rows = simulate_logs(WORLD, MORE_LISTS, tests=0, days=1, start=START + timedelta(day))
    rows.write_parquet(project.logs / f"day-{day}.parquet")


class Command:
    """An `evalgen` command in a process of its own, forked from one that has done the imports."""

    def __init__(self, project: Project, *arguments: str, full_disk_after: float | None = None):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(PRELOADED)
        reader, writer = context.Pipe(duplex=False)
        line = ["evalgen", *arguments, "--project", str(project.root)]
        self.process = context.Process(target=_main, args=(line, writer, full_disk_after))
        self.process.start()
        writer.close()
        self.output = os.fdopen(os.dup(reader.fileno()))

    def wait(self) -> str:
        with self.output:
            text = self.output.read()
        self.process.join()
        assert "Traceback" not in text, text
        return text

    def finish(self) -> str:
        text = self.wait()
        assert self.process.exitcode == 0 and "Warning" not in text, text
        return text

    def result(self) -> dict[str, Any]:
        """The JSON that follows any messages."""
        text = self.finish()
        return json.loads(text[text.index("{") :])


def _main(line: list[str], output: Connection, full_disk_after: float | None) -> None:
    for stream in (sys.stdout, sys.stderr):
        os.dup2(output.fileno(), stream.fileno())
    if full_disk_after is not None:  # from then on, every write to a file fails
        timer = Timer(full_disk_after, resource.setrlimit, [resource.RLIMIT_FSIZE, (0, 0)])
        timer.daemon = True
        timer.start()
    sys.argv = line
    cli.main()


def kill(project: Project, after: float) -> str:
    run = Command(project, *RUN)
    run.process.join(after)
    run.process.kill()
    said = run.wait().splitlines()[-1:]
    return f"exit {run.process.exitcode}, after {said}"


def fill_disk(project: Project, after: float) -> str:
    run = Command(project, *RUN, full_disk_after=after)
    said = run.wait().splitlines()[-1]
    return f"exit {run.process.exitcode}, {said[:120]}"


def run_twice(project: Project) -> str:
    texts = [run.finish() for run in [Command(project, *RUN), Command(project, *RUN)]]
    outcomes = sorted(text.splitlines()[-2].split(".")[0] for text in texts)
    assert outcomes == ["Released", "Unchanged"], outcomes
    return " and ".join(outcomes)


def check_serving(project: Project, had_release: bool) -> None:
    """`status` answers, and what it calls live ranks a request."""
    live = Command(project, "status", "--json").result()["release"]
    assert live or not had_release
    if live:
        [request] = WORLD.bodies(fresh_requests(WORLD, 1))
        answer = evalgen.load(project.root).rank(request)
        assert (answer["release"], len(answer["items"])) == (live, SLOTS)


def check_totals(project: Project) -> None:
    totals = Command(project, "ingest", "--json").result()
    assert (totals["lists"], totals["rows"]) == (LISTS + MORE_LISTS, SLOTS * (LISTS + MORE_LISTS))


def attempt(origin: Project, disturb: Callable[[Project], str]) -> str:
    """Disturb a run on a copy of `origin` with one more day of logs, and check the recovery."""
    had_release = bool(Record.read(origin).live)
    with TemporaryDirectory() as folder:
        project = Project(shutil.copytree(origin.root, Path(folder) / "trial"))
        add_day(project)
        note = disturb(project)
        check_serving(project, had_release)
        Command(project, *RUN).finish()
        assert len(Record.read(project).releases) == 1 + had_release
        check_totals(project)
    return f"{'later' if had_release else 'first'} run: {note}"


def main(kills: int = 3, full_disks: int = 2, seed: int = 0) -> None:
    rng = np.random.default_rng(seed)
    with TemporaryDirectory() as folder:
        os.environ["BENTOML_HOME"] = f"{folder}/bentoml"
        fresh, released = (small_project(Path(folder) / name) for name in ("fresh", "released"))
        first_run, began = Command(released, *RUN), time.monotonic()
        first_run.finish()
        seconds = time.monotonic() - began
        for disturb, trials in ((kill, kills), (fill_disk, full_disks)):
            for i in range(trials):
                after = seconds * (i + rng.random()) / trials
                note = attempt(released if i % 3 else fresh, partial(disturb, after=after))
                print(f"ok  {disturb.__name__} at {after:.1f} s, {note}", flush=True)
        for origin in (fresh, released):
            print(f"ok  two at once, {attempt(origin, run_twice)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
