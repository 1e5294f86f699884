"""`score` and `rank` on files, beside the bare model calls on what is already in memory."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import evalgen
from evalgen.datasets.rows import predict
from evalgen.ranking.ranker import Ranker
from evalgen.ranking.search import best_lists
from harness.workloads import Workload
from orchestration.commands.score import score
from orchestration.commands.serve import rank

REQUESTS = 2000


def file_overheads(workload: Workload, project: Path) -> dict[str, str]:
    """For a project with a live release. The commands are called in this process."""
    ranker, folder = evalgen.load(project).live, project.parent
    rows = pl.read_parquet(project / "logs")
    rows.write_parquet(folder / "log.parquet")
    rows.write_csv(folder / "log.csv")
    workload.write_requests(requests := folder / "requests.jsonl", REQUESTS)
    found = {
        f"`score`, {rows.height:,} rows of {kind}": _ratios(
            partial(score, folder / f"log.{kind.lower()}", folder / f"out.{kind.lower()}", project),
            partial(predict, rows, ranker),
        )
        for kind in ("Parquet", "CSV")
    }
    found[f"`rank`, {REQUESTS:,} requests"] = _ratios(
        partial(rank, requests, folder / "responses.jsonl", project),
        partial(_search, ranker, workload.requests(REQUESTS)),
    )
    return found


def _search(ranker: Ranker, bodies: list[dict]) -> None:
    rng = np.random.default_rng(0)
    for body in bodies:
        encoded = ranker.encoder.encode(body | body["context"], body["candidates"], body["k"])
        prepared = ranker.networks.prepare(encoded, np.array([body["k"]]))
        best_lists(prepared, ranker.manifest.search, rng)


def _ratios(command: Callable[[], object], bare: Callable[[], object]) -> str:
    """The better of two turns each."""

    def clocks(work: Callable[[], object]) -> np.ndarray:
        start = np.array([time.perf_counter(), time.process_time()])
        work()
        return np.array([time.perf_counter(), time.process_time()]) - start

    ours, theirs = np.min([[clocks(command), clocks(bare)] for _ in range(2)], axis=0)
    return "{:.2f} times the wait, {:.2f} times the processor time".format(*ours / theirs)
