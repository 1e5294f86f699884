"""The speed of everything but the service, on simulated logs. Run it on a quiet machine.

python -m benchmarks.speed [commands] [ingest] [training] [files] [scale]
"""

import argparse
from collections.abc import Mapping

import torch

from benchmarks import ingest
from benchmarks.commands import RUN, bench_of, costs_by_workload, fixed_costs
from benchmarks.files import file_overheads
from benchmarks.training import input_overhead, race, table_overhead
from evalgen.settings.training import TrainingSettings
from harness.workloads import WORKLOADS, Workload

BUDGET_MB = 1024


def table(columns: Mapping[str, Mapping[str, object]]) -> None:
    print(f"| | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for row in next(iter(columns.values())):
        print(f"| {row} | {' | '.join(str(column[row]) for column in columns.values())} |")
    print(flush=True)


def commands() -> None:
    table({name: costs_by_workload(workload) for name, workload in WORKLOADS.items()})
    table({"small": fixed_costs(WORKLOADS["small"])})


def ingesting() -> None:
    for part in (ingest.formats, ingest.days):
        part(ingest.Shape(100_000), TrainingSettings().memory_mb)


def training() -> None:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    inputs = {name: f"{input_overhead(WORKLOADS[name]):.2f}" for name in ("short", "million")}
    table({"From shards, over tensors in memory": inputs})
    tables = {name: f"{table_overhead(name):.2f}" for name in ("default", "wide_deep")}
    table({"The largest id tables, over small ones": tables})
    races = {}
    for lists in (20_000, 200_000):
        plain, seconds = race(Workload(lists, items=3000, users=10_000))
        races[f"{lists:,} lists"] = {
            "The plain Bi-GRNN's best log loss": f"{plain.loss:.4f}",
            "Its time to that loss": f"{plain.seconds:.1f} s",
            "The default's": f"{seconds:.1f} s",
            "Times as fast": f"{plain.seconds / seconds:.1f}",
        }
    table(races)
    torch.set_num_threads(threads)


def files() -> None:
    workload = Workload(100_000)
    with bench_of(workload, evaluator={"epochs": 1}, generator={"steps": 200}) as bench:
        bench.cost(*RUN)
        table({"Over the bare model calls": file_overheads(workload, bench.project)})


def scale() -> None:
    nights = {}
    for lists in (200_000, 2_000_000):
        with bench_of(Workload(lists, items=50_000, users=100_000), memory_mb=BUDGET_MB) as bench:
            nights[f"{lists:,} lists"] = {
                "`ingest`": bench.cost("ingest"),
                "`run`, after that": bench.cost(*RUN),
                "`state/`": f"{bench.state_megabytes():,.0f} MB",
            }
    table(nights)


PARTS = {
    "commands": commands,
    "ingest": ingesting,
    "training": training,
    "files": files,
    "scale": scale,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    for name in parser.parse_args().parts:
        PARTS[name]()
