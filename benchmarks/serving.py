"""How fast a request is ranked, in process and over HTTP, beside the plain ways to do it.

    python -m benchmarks.serving [--seconds 3] [--soak 600] [--keep DIR]

Everything runs on one thread and one worker. The client needs a second, quiet core.
"""

import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer
from pydantic_core import to_json

import evalgen
from benchmarks.peers import Trees
from benchmarks.plain import PaperMethod, TreesWithDPP
from evalgen.datasets.splits import train_and_tune
from evalgen.ranking.deployment import Deployment
from evalgen.ranking.ranker import Ranker
from evalgen.ranking.traffic import RANKED
from evalgen.settings.training import TrainingSettings
from evalgen.simulation import POPULATIONS, World, simulate_logs
from harness.releasing import release
from harness.servers import BENTOML, EVALGEN, Server, apply_load, serving, write_project
from serving import metrics
from serving.journal import Journal

SIZES = ((10, 20), (50, 100), (10, 500))
WORLD = World(POPULATIONS["feed"])
RULES = {"max_per": {"category": 3}, "min_gap": {"layout": 1}}
SETTINGS = {
    "default": TrainingSettings(),
    "paper": TrainingSettings(
        evaluator={"name": "bigrnn", "members": 1, "epochs": 1},
        generator={"name": "grnn_sl", "lists": 20},
    ),
}


def prepare(root: Path) -> None:
    rows = simulate_logs(WORLD, 20_000, tests=0)
    for name, settings in SETTINGS.items():
        if not (folder := root / "state" / "releases" / name).exists():
            release(rows, WORLD.features, settings, folder)
    if not (root / "trees.txt").exists():
        TreesWithDPP.save(Trees(*train_and_tune(rows), WORLD.features), root)
    write_project(root, WORLD.features, "default")


def bodies_of(k: int, candidates: int, count: int = 100) -> list[dict[str, Any]]:
    requests = WORLD.requests(count, np.random.default_rng(0), candidates)
    return [body | {"k": k} for body in WORLD.bodies(requests)]


def median_ms(
    calls: dict[str, Callable[[Any], object]], inputs: Sequence[Any], seconds: float
) -> dict[str, float]:
    """Processor time. The calls take short turns, so that a noisy moment slows them all alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(5):
        for name, call in calls.items():
            end, taken = time.thread_time() + seconds / 20, times[name]
            while (started := time.thread_time()) < end:
                call(inputs[len(taken) % len(inputs)])
                taken.append(time.thread_time() - started)
    return {name: 1000 * float(np.median(taken)) for name, taken in times.items()}


def in_process(root: Path, seconds: float) -> None:
    plain, trees = PaperMethod().eval(), TreesWithDPP(root)
    rankers = (Ranker.load(root / "state" / "releases" / name) for name in SETTINGS)
    default, paper = map(Deployment.of, rankers)
    calls = {
        "Plain torch": lambda body: plain.rank(**body),
        "The paper's configuration": paper.ranking,
        "Default": default.ranking,
        "Default, with a cap and a gap": lambda body: default.ranking(body | {"rules": RULES}),
        "LightGBM with DPP": lambda body: trees.rank(**body),
    }
    columns = [median_ms(calls, bodies_of(*size), seconds) for size in SIZES]
    rows = {
        name: [f"{ms[name]:.2f} ({ms['Plain torch'] / ms[name]:.1f}x)" for ms in columns]
        for name in calls
    }
    table("In process, ms (speed over plain torch)", rows)


def stages(root: Path, size: tuple[int, int], seconds: float) -> dict[str, float]:
    """What the service does for one request, apart from the framework, in milliseconds."""
    deployment, journal = evalgen.load(root), Journal(root / "logs")
    sent = [to_json(body) for body in bodies_of(*size)]
    answers = [deployment.answer(deployment.parser.request(body), RANKED, "id") for body in sent]
    calls = {
        "parsing": lambda i: deployment.parser.request(sent[i]),
        "encoding": lambda i: answers[i].task.encoded(deployment.live.encoder),
        "search": lambda i: deployment.serve(sent[i], logged=False),
        "logging": lambda i: journal.served(answers[i]),
        "metrics": lambda i: metrics.count(answers[i]),
        "response": lambda i: to_json(answers[i].response()),
    }
    ms = median_ms(calls, range(len(sent)), seconds)
    return ms | {"search": ms["search"] - ms["parsing"] - ms["encoding"]}


def measure(server: Server, size: tuple[int, int], seconds: float) -> dict[str, float]:
    """Throughput with four callers, then latency with one who keeps the worker half busy."""
    sent = [to_json(body) for body in bodies_of(*size)]
    apply_load(server, sent, 0.5, callers=1)
    before = server.cpu_seconds()
    full = apply_load(server, sent, seconds, callers=4)
    cpu_ms = 1000 * (server.cpu_seconds() - before) / full.statuses.total()
    calm = apply_load(server, sent, 2 * seconds, callers=1, pause=1 / full.per_second)
    if set(full.statuses + calm.statuses) != {200}:
        raise RuntimeError(f"Some requests failed: {full.statuses + calm.statuses}")
    latency = {f"p{percent}": calm.percentile_ms(percent) for percent in (50, 99)}
    return {"rate": full.per_second, "cpu": cpu_ms, **latency}


def over_http(root: Path, seconds: float) -> None:
    plain = [*BENTOML, "serve", "benchmarks.plain_service:Plain"]
    services = {
        "Plain torch, plain service": partial(serving, plain),
        "LightGBM with DPP, plain service": partial(serving, plain, {"TREES": root}),
        "Default, logging on": partial(serving, [*EVALGEN, "serve", "--project", root]),
    }
    found = {}
    for name, start in services.items():
        with start() as server:
            found[name] = [measure(server, size, seconds) for size in SIZES]
    cell = "{rate:.0f}/s, p50 {p50:.1f}, p99 {p99:.1f}, CPU {cpu:.2f}".format_map
    table("Over HTTP, ms", {name: map(cell, figures) for name, figures in found.items()})
    splits = [stages(root, size, seconds) for size in SIZES]
    for split, figures in zip(splits, found["Default, logging on"], strict=True):
        split["framework (the rest of the worker's time)"] = figures["cpu"] - sum(split.values())
    table("The default's ms", {name: [f"{s[name]:.2f}" for s in splits] for name in splits[0]})


def endure(root: Path, seconds: float) -> None:
    """Mixed sizes, with and without rules, from eight callers."""
    requests = [*bodies_of(*SIZES[0], 2000), *bodies_of(*SIZES[1], 40), *bodies_of(*SIZES[2], 10)]
    sent = [
        to_json(body | {"rules": RULES if i % 4 == 0 else None}) for i, body in enumerate(requests)
    ]
    np.random.default_rng(0).shuffle(sent)
    print("| Seconds of load | Requests | Errors | Memory, MB |\n|---|---|---|---|")
    with serving([*EVALGEN, "serve", "--project", root]) as server:
        for step in range(1, 11):
            statuses = apply_load(server, sent, seconds / 10, callers=8).statuses
            for file in (root / "logs" / "served").iterdir():
                file.unlink()  # Ten minutes of these would take gigabytes.
            total, elapsed = statuses.total(), step * seconds / 10
            errors = total - statuses[200]
            print(f"| {elapsed:.0f} | {total:,} | {errors} | {server.memory_mb():.1f} |")


def table(title: str, rows: dict[str, Iterable[str]]) -> None:
    print(f"| {title} | {' | '.join(f'{k} of {n}' for k, n in SIZES)} |\n{'|---' * 4}|")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")
    print(flush=True)


def main(
    seconds: Annotated[float, typer.Option(help="For each measurement; 0 skips them.")] = 3,
    soak: Annotated[float, typer.Option(help="Seconds of load at the end.")] = 0,
    keep: Annotated[Path | None, typer.Option(help="Keeps the models for the next run.")] = None,
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root = (keep or Path(scratch)).resolve()
        prepare(root)
        torch.set_num_threads(1)
        if seconds:
            in_process(root, seconds)
            over_http(root, seconds)
        if soak:
            endure(root, soak)


if __name__ == "__main__":
    typer.run(main)
