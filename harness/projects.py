"""A small project on simulated logs, whose night takes seconds."""

from datetime import timedelta
from pathlib import Path

import tomlkit

from evalgen.project import Project
from evalgen.simulation import POPULATIONS, World, simulate_logs
from evalgen.simulation.logs import START

WORLD = World(POPULATIONS["feed"], seed=0)
LISTS, MORE_LISTS, SLOTS = 4000, 400, 10
TINY = {
    "evaluator": {"epochs": 1, "width": 16},
    "generator": {"steps": 10, "width": 16, "lists": 4},
}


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
