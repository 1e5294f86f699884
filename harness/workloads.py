"""Simulated logs of many shapes, for the benchmarks of speed."""

import json
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evalgen.schema.columns import Features
from evalgen.simulation import World, simulate_logs
from evalgen.simulation.logs import START
from evalgen.simulation.populations import Feed
from evalgen.simulation.truth import fresh_requests

DAYS = 20


@dataclass(frozen=True)
class Workload:
    lists: int
    slots: int = 10
    items: int = 1000
    users: int = 5000
    extras: int = 0
    """Item features that tell nothing: a vector of 64, tags, then categories and numbers."""
    ragged: bool = False
    """Whether most lists are short and a few as long as `slots`."""

    @cached_property
    def world(self) -> World:
        return World(Feed(self.slots), seed=7, items=self.items, users=self.users)

    @cached_property
    def features(self) -> Features:
        kinds = ["vector", "tags", *["category", "number"] * self.extras][: self.extras]
        extras = {f"extra_{n}": kind for n, kind in enumerate(kinds)}
        return Features(context=World.features.context, item=World.features.item | extras)

    def day(self, day: int) -> pl.DataFrame:
        """A twentieth of the lists. A third of them are in that day's A/B test."""
        start = START + timedelta(day)
        rows = simulate_logs(
            self.world, self.lists // DAYS, tests=1, tested_share=0.3, days=1, start=start
        )
        if self.ragged:
            length = 3 / ((pl.col("list_id").hash() % 1000 + 1) / 1000) ** 0.7
            rows = rows.filter(pl.col("position") <= length)
        return self._with_extras(rows)

    def write_logs(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        for day in range(DAYS):
            self.day(day).write_parquet(folder / f"day-{day:02}.parquet")

    def requests(self, count: int) -> list[dict[str, Any]]:
        return self.world.bodies(fresh_requests(self.world, count))

    def write_requests(self, file: Path, count: int) -> None:
        file.write_text("".join(json.dumps(body) + "\n" for body in self.requests(count)))

    def _with_extras(self, rows: pl.DataFrame) -> pl.DataFrame:
        rng, items = np.random.default_rng(0), rows["item_id"].str.slice(1).cast(int).to_numpy()

        def of_each_item(kind: str) -> pl.Series:
            if kind == "vector":
                return pl.Series(rng.normal(size=(self.items, 64)).round(3)).arr.to_list()
            if kind == "tags":
                return pl.Series(rng.integers(300, size=(self.items, 4)).astype(str).tolist())
            values = pl.Series(rng.integers(30, size=self.items))
            return "v" + values.cast(str) if kind == "category" else values / 7

        extras = [(n, k) for n, k in self.features.item.items() if n not in rows.columns]
        return rows.with_columns(of_each_item(kind)[items].alias(name) for name, kind in extras)


WORKLOADS = {
    "small": Workload(5_000),
    "short": Workload(200_000, slots=2),
    "long": Workload(2_000, slots=200),
    "ragged": Workload(40_000, slots=200, ragged=True),
    "wide": Workload(40_000, extras=60),
    "million": Workload(100_000, items=1_000_000, users=1_000_000),
}
