"""Kill runs, fill their disk and start two at once; then check that nothing was lost.

    python -m benchmarks.crashes [--kills 20] [--full-disks 6]

Each trial copies a small project that has a live release, adds a day of logs and disturbs the
run. A first run, which also creates every database, is disturbed in the same ways.
"""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import tomlkit
import typer

from evalgen.inference.ranker import Ranker
from evalgen.project import Project
from evalgen.releases.record import Record
from evalgen.simulation import POPULATIONS, World, simulate_logs
from evalgen.simulation.logs import START
from evalgen.simulation.truth import fresh_requests

WORLD = World(POPULATIONS["feed"], seed=0)
LISTS, MORE_LISTS, SLOTS = 4000, 400, 10
TINY = {"evaluator": {"epochs": 3, "width": 16}, "generator": {"steps": 10, "width": 16}}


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


def start(project: Project, *arguments: str, **options: Any) -> subprocess.Popen[str]:
    command = [sys.executable, "-m", "orchestration.cli", *arguments, "--project", project.root]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, process_group=0, **pipes, **options)


def start_run(project: Project, **options: Any) -> subprocess.Popen[str]:
    return start(project, "run", "--allow-unvalidated", **options)


def finish(process: subprocess.Popen[str]) -> str:
    output, messages = process.communicate()
    assert process.returncode == 0 and "Warning" not in messages, output + messages
    return output


def kill(project: Project, after: float) -> str:
    run = start_run(project)
    with suppress(subprocess.TimeoutExpired):
        run.communicate(timeout=after)
        return "it had ended"
    os.killpg(run.pid, signal.SIGKILL)
    return f"last said: {run.communicate()[1].splitlines()[-1:]}"


def fill_disk(project: Project, limit: int) -> str:
    """Every write that takes a file past `limit` bytes fails."""
    limits = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (limit, limit))
    run = start_run(project, preexec_fn=limits)
    messages = run.communicate()[1]
    assert run.returncode in (0, 1) and "Traceback" not in messages, messages
    return f"exit {run.returncode}: {messages.splitlines()[-1][:110]}"


def run_twice(project: Project) -> str:
    outcomes = sorted(finish(run).split(".")[0] for run in [start_run(project), start_run(project)])
    assert outcomes == ["Released", "Unchanged"], outcomes
    return " and ".join(outcomes)


def check_recovery(project: Project, had_release: bool) -> None:
    """The live release ranks, `status` answers, the next run completes, and no row is off."""
    status = json.loads(finish(start(project, "status", "--json")))
    assert status["release"] or not had_release
    if live := Record.read(project).live:
        [request] = WORLD.bodies(fresh_requests(WORLD, 1))
        assert len(Ranker.load(project.root / live).rank(request).order) == SLOTS
    finish(start_run(project))
    assert len(Record.read(project).releases) == 1 + had_release
    check_totals(project)


def check_totals(project: Project) -> None:
    totals = json.loads(finish(start(project, "ingest", "--json")))
    assert (totals["lists"], totals["rows"]) == (LISTS + MORE_LISTS, SLOTS * (LISTS + MORE_LISTS))


@dataclass
class Trials:
    folder: Path
    count: int = 0

    def __post_init__(self) -> None:
        self.fresh = small_project(self.folder / "fresh")
        self.released = small_project(self.folder / "released")
        began = time.monotonic()
        finish(start_run(self.released))
        self.seconds = time.monotonic() - began

    def attempt(self, label: str, disturb: Callable[[Project], str], first: bool) -> None:
        origin = self.fresh if first else self.released
        project = Project(shutil.copytree(origin.root, self.folder / "trial"))
        add_day(project)
        note = disturb(project)
        check_recovery(project, had_release=not first)
        shutil.rmtree(project.root)
        self.count += 1
        print(f"ok  {'first' if first else 'later'} run, {label}; {note}", flush=True)


def main(kills: int = 3, full_disks: int = 2, seed: int = 0) -> None:
    rng = np.random.default_rng(seed)
    with TemporaryDirectory() as folder:
        os.environ["BENTOML_HOME"] = f"{folder}/bentoml"
        trials = Trials(Path(folder))
        for i, share in enumerate((np.arange(kills) + rng.random(kills)) / max(kills, 1)):
            after = share * trials.seconds
            trials.attempt(f"killed at {after:.1f} s", partial(kill, after=after), i % 3 == 0)
        for i, limit in enumerate(np.geomspace(1e3, 3e6, full_disks).astype(int).tolist()):
            trials.attempt(
                f"writes fail past {limit:,} bytes", partial(fill_disk, limit=limit), i % 2 == 1
            )
        for first in (True, False):
            trials.attempt("two at once", run_twice, first)
        print(f"All {trials.count} trials recovered.")


if __name__ == "__main__":
    typer.run(main)
