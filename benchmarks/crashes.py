"""Kill runs, fill their disk and start two at once; then check that nothing was lost.

    python -m benchmarks.crashes [--kills 20] [--full-disks 6]

Each trial copies a small project that has a live release, adds a day of logs and disturbs the
run. A first run, which also creates every database, is disturbed in the same ways.
"""

import os
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer

from evalgen.project import Project
from evalgen.releases.record import Record
from harness.crashes import RUN, Command, check_serving, check_totals, fill_disk, kill, run_twice
from harness.projects import add_day, small_project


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
