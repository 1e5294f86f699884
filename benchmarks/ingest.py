"""Ingest with all its checks, beside DuckDB's bare CREATE TABLE AS from the same file.

    python -m benchmarks.ingest [--lists N] [--memory-mb N] [formats] [files] [days] [memory]

Both sides write a database file and close it. The logs are simulated.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import duckdb

from evalgen.logs import sql
from evalgen.logs.warehouse import Warehouse
from evalgen.project import Project
from evalgen.settings.training import TrainingSettings


@dataclass(frozen=True)
class Shape:
    lists: int
    length: int = 10
    features: int = 4
    items: int = 1000
    resent: float = 0
    """The share of lists whose rows are in the file twice."""
    layout: Literal["rows", "clicks apart", "served"] = "rows"

    def write(self, file: Path, day: int = 0) -> None:
        """Clicks apart go to a second file, whose name starts with `clicks-`."""
        rows = self._rows(day)
        queries = {file: rows}
        if self.layout == "clicks apart":
            queries = {
                file: f"SELECT * EXCLUDE (click) FROM ({rows})",
                file.with_name(f"clicks-{file.name}"): f"""
                    SELECT list_id, item_id FROM ({rows}) WHERE click = 1""",
            }
        elif self.layout == "served":
            queries = {file: self._served(rows)}
        with duckdb.connect() as db:
            for target, query in queries.items():
                db.execute(f"COPY ({query}) TO {sql.text(target)}")

    def project(self, folder: Path, memory_mb: int) -> Project:
        kinds = (f'f{n} = "{"number" if n % 2 else "category"}"\n' for n in range(self.features))
        settings = f"[training]\nmemory_mb = {memory_mb}\n[features.item]\n{''.join(kinds)}"
        if self.layout == "clicks apart":
            settings += '[logs]\nclicks = ["clicks-*"]\n'
        (folder / "evalgen.toml").write_text(settings)
        (folder / "logs").mkdir()
        return Project(folder)

    def _rows(self, day: int) -> str:
        features = "".join(
            f", hash(i, {n}) % 10000 / 100 AS f{n}"
            if n % 2
            else f", 'c' || hash(i, {n}) % 30 AS f{n}"
            for n in range(self.features)
        )
        rows, repeats = self.lists * self.length, int(self.lists * self.resent) * self.length
        return f"""
            SELECT md5({day} || '-' || list)[:16] AS list_id,
                TIMESTAMP '2026-01-01' + to_seconds(86400 * {day} + list % 86400) AS timestamp,
                'u' || hash(list, {day}) % {self.lists} AS user_id,
                i % {self.length} + 1 AS position,
                'i' || hash(i, {day}) % {self.items} AS item_id,
                (hash(i, 'click') % 10 = 0)::INT AS click {features}
            FROM (SELECT range % {rows} AS i, i // {self.length} AS list
                FROM range({rows + repeats}))"""

    def _served(self, rows: str) -> str:
        candidate = ", ".join(["item_id", *(f"f{n}" for n in range(self.features))])
        return f"""
            SELECT 'served' AS event, list_id, epoch_ms(timestamp) AS timestamp, user_id,
                'ranked' AS traffic, list(struct_pack({candidate}) ORDER BY position) AS candidates,
                range({self.length}) AS shown
            FROM ({rows}) GROUP BY list_id, timestamp, user_id
            UNION ALL BY NAME
            SELECT 'feedback' AS event, list_id, item_id FROM ({rows}) WHERE click = 1"""


def ingest_seconds(root: Path) -> float:
    start = time.perf_counter()
    with Warehouse.open(Project(root)) as warehouse:
        if warehouse.ingest().refused or not warehouse.totals().lists:
            raise SystemExit("The benchmark's log was not loaded.")
    return time.perf_counter() - start


def bare_seconds(project: Project) -> float:
    start = time.perf_counter()
    with duckdb.connect(project.root / "bare.duckdb") as db:
        for n, file in enumerate(project.logs.iterdir()):
            db.execute(f"CREATE TABLE bare{n} AS FROM {sql.text(file)}")
    return time.perf_counter() - start


def formats(usual: Shape, memory_mb: int) -> None:
    cases = [
        *((suffix, "10 items a list", usual) for suffix in ("csv", "csv.gz", "parquet", "jsonl")),
        ("csv", "2 items a list", replace(usual, lists=usual.lists * 5, length=2)),
        ("csv", "200 items a list", replace(usual, lists=usual.lists // 20, length=200)),
        ("csv", "40 features", replace(usual, lists=usual.lists // 4, features=40)),
        ("csv", "1,500 features", replace(usual, lists=usual.lists // 50, features=1500)),
        ("csv", "a million items", replace(usual, items=1_000_000)),
        ("csv", "10% of lists resent", replace(usual, resent=0.1)),
        ("csv", "clicks apart", replace(usual, layout="clicks apart")),
        ("jsonl", "the service's logs", replace(usual, layout="served")),
    ]
    print(f"{'Target for CSV: within 3 times':32}{'bare':>8}{'ingest':>9}{'ratio':>7}")
    for suffix, label, shape in cases:
        with TemporaryDirectory() as folder:
            project = shape.project(Path(folder), memory_mb)
            shape.write(project.logs / f"log.{suffix}")
            bare, ours = bare_seconds(project), ingest_seconds(project.root)
        print(f"{suffix:9}{label:23}{bare:7.2f}s{ours:8.2f}s{ours / bare:7.1f}")


def files(usual: Shape, memory_mb: int) -> None:
    """The service's logs in one file and in many, and the erasure of one user from each."""
    shape = replace(usual, lists=usual.lists // 2, layout="served")
    print(f"{f'{shape.lists:,} served lists':32}{'ingest':>8}{'erase':>9}")
    for count in (1, 3000):
        with TemporaryDirectory() as folder:
            project = shape.project(Path(folder), memory_mb)
            shape.write(whole := project.root / "whole.jsonl")
            lines, served = whole.read_bytes().splitlines(keepends=True), project.logs / "served"
            served.mkdir()
            for n in range(count):
                (served / f"{n}.jsonl").write_bytes(b"".join(lines[n::count]))
            seconds, start = ingest_seconds(project.root), time.perf_counter()
            with Warehouse.open(project) as warehouse:
                warehouse.erase([sql.one(warehouse.db, "SELECT min(user_id) FROM lists")])
        print(f"{f'files: {count:,}':32}{seconds:7.2f}s{time.perf_counter() - start:8.2f}s")


def days(usual: Shape, memory_mb: int) -> None:
    print(f"{'Target: within 1.5 times':32}{'day 1':>8}{'day 31':>9}{'ratio':>7}")
    for label, shape, grows in (
        ("a file a day", usual, False),
        ("clicks apart", replace(usual, layout="clicks apart"), False),
        ("one file that grows", replace(usual, lists=usual.lists // 10), True),
    ):
        with TemporaryDirectory() as folder:
            project = shape.project(Path(folder), memory_mb)
            first, *_, last = (_one_day(shape, project, day, grows=grows) for day in range(31))
        print(f"{label:32}{first:7.2f}s{last:8.2f}s{last / first:7.1f}")


def _one_day(shape: Shape, project: Project, day: int, *, grows: bool) -> float:
    shape.write(file := project.logs / f"day-{day:02}.csv", day)
    if grows and day:
        with (project.logs / "day-00.csv").open("ab") as log:
            log.write(file.read_bytes().partition(b"\n")[2])
        file.unlink()
    return ingest_seconds(project.root)


def _seconds_and_megabytes(root: Path) -> tuple[float, float]:
    seconds = ingest_seconds(root)
    status = Path("/proc/self/status").read_text()  # getrusage would count the parent's peak
    return seconds, int(status.partition("VmHWM:")[2].split()[0]) / 1024


def memory(usual: Shape, memory_mb: int) -> None:
    print(f"Target: within 11 times the time and 1.5 times the peak, with memory_mb = {memory_mb}")
    apart = replace(usual, layout="clicks apart")
    for shape in (replace(s, lists=n * s.lists) for s in (usual, apart) for n in (2, 20)):
        with TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as pool:
            project = shape.project(Path(folder), memory_mb)
            shape.write(project.logs / "log.csv")
            seconds, peak = pool.submit(_seconds_and_megabytes, project.root).result()
        print(f"{shape.layout:14}{shape.lists:12,} lists{seconds:8.1f}s{peak:7.0f} MB")


def main() -> None:
    parts = {part.__name__: part for part in (formats, files, days, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["formats"], help=", ".join(parts))
    parser.add_argument("--lists", type=int, default=100_000)
    parser.add_argument("--memory-mb", type=int, default=TrainingSettings().memory_mb)
    options = parser.parse_args()
    with TemporaryDirectory() as folder:  # so that no case pays for the imports
        _one_day(Shape(10), Shape(10).project(Path(folder), options.memory_mb), 0, grows=False)
    for name in options.parts:
        parts[name](Shape(options.lists), options.memory_mb)


if __name__ == "__main__":
    main()
