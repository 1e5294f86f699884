"""Every command and the Python API, each as a user calls it: seconds, and peak resident memory."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.request import urlopen

import polars as pl
import tomlkit

import evalgen
from evalgen.settings import Settings
from evalgen.training.frames import rows_of, train_on_frame
from harness.servers import EVALGEN, free_port
from harness.workloads import Workload

RUN = ("run", "--allow-unvalidated")
REQUESTS = 500

# A child's peak starts from its parent's size, so a small process stands between.
_METER = """import resource, subprocess, sys
code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(code)"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.megabytes:,.0f} MB"


@dataclass(frozen=True)
class Bench:
    """A scratch folder with a project in it, and a BentoML store of its own."""

    folder: Path

    @property
    def project(self) -> Path:
        return self.folder / "project"

    @property
    def environment(self) -> dict[str, str]:
        own = {"EVALGEN_PROJECT": self.project, "BENTOML_HOME": self.folder / "bentoml"}
        return os.environ | {name: str(path) for name, path in own.items()}

    def cost(self, *arguments: object) -> Cost:
        command = [sys.executable, "-c", _METER, *EVALGEN, *map(str, arguments)]
        start = time.perf_counter()
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"evalgen {arguments[0]} exited {done.returncode}:\n{done.stderr}")
        return Cost(time.perf_counter() - start, int(done.stdout) / 1024)

    def state_megabytes(self) -> float:
        return sum(file.stat().st_size for file in (self.project / "state").rglob("*")) / 2**20

    def seconds_to_answer(self, command: str, ports: list[str], path: str) -> float:
        """From starting a server to its first answer on the first of its `ports`."""
        options = {option: str(free_port()) for option in ports}
        arguments = [*EVALGEN, command, *(word for pair in options.items() for word in pair)]
        start, silent = time.perf_counter(), subprocess.DEVNULL
        with subprocess.Popen(arguments, env=self.environment, stdout=silent, stderr=silent) as up:
            try:
                while up.poll() is None and time.perf_counter() < start + 120:
                    with suppress(OSError), urlopen(f"http://127.0.0.1:{options[ports[0]]}{path}"):
                        return time.perf_counter() - start
                    time.sleep(0.05)
            finally:
                up.terminate()
        raise SystemExit(f"evalgen {command} did not answer.")


@contextmanager
def bench_of(workload: Workload, **training: object) -> Iterator[Bench]:
    with TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        workload.write_logs(bench.project / "logs")
        settings = {"features": workload.features.model_dump(), "training": training}
        (bench.project / "evalgen.toml").write_text(tomlkit.dumps(settings))
        yield bench


def costs_by_workload(workload: Workload) -> dict[str, str]:
    """The commands that work on logs. `score`, `forecast` and the frame get a day's lists."""
    with bench_of(workload) as bench:
        logs, folder = bench.project / "logs", bench.folder
        days = sorted(logs.iterdir())
        workload.write_requests(requests := folder / "requests.jsonl", REQUESTS)
        commands = {
            "`init`": ("init", folder / "other", "--logs", logs),
            "`ingest`": ("ingest",),
            "`run`": RUN,
            "`run`, unchanged": RUN,
            "`score`, a day": ("score", days[0], "--out", folder / "scores.parquet"),
            "`forecast`, two days": ("forecast", *days[:2]),
            f"`rank`, {REQUESTS} requests": ("rank", requests, "--out", folder / "ranked.jsonl"),
        }
        costs = {name: str(bench.cost(*arguments)) for name, arguments in commands.items()}
        answered = bench.seconds_to_answer("serve", ["--port"], "/readyz")
        costs["`serve`, until ready"] = f"{answered:.1f} s"
        return costs | _python_costs(workload, bench.project, pl.read_parquet(days[0]))


def fixed_costs(workload: Workload) -> dict[str, str]:
    """The commands that cost the same on any logs, or bring their own, and the study."""
    with bench_of(workload) as bench:
        bench.cost(*RUN)
        commands = [["--help"], ["status"], ["rollback", "incoming"], ["resume"], ["study"]]
        costs = {f"`{words[0]}`": str(bench.cost(*words)) for words in commands}
        costs["`demo`"] = str(bench.cost("demo", bench.folder / "demo"))
        answered = bench.seconds_to_answer("ui", ["--dagster-port", "--mlflow-port"], "/")
        return costs | {"`ui`, until ready": f"{answered:.1f} s"}


def _python_costs(workload: Workload, project: Path, frame: pl.DataFrame) -> dict[str, str]:
    settings, bodies = Settings(features=workload.features), workload.requests(100)
    loading, ranker = timed(lambda: evalgen.load(project))
    ranking, _ = timed(lambda: list(map(ranker.rank, bodies)))
    scoring, _ = timed(lambda: list(map(ranker.score, bodies)))
    training, evaluator = timed(lambda: train_on_frame(frame, settings))
    predicting, _ = timed(lambda: evaluator.predict(rows_of(frame, settings)))
    return {
        "`evalgen.load`": f"{loading:.2f} s",
        "`.rank`, a request": f"{1000 * ranking / len(bodies):.1f} ms",
        "`.score`, a request": f"{1000 * scoring / len(bodies):.1f} ms",
        "`train_on_frame`, a day": f"{training:.1f} s",
        "`rows_of` and `.predict`, a day": f"{predicting:.2f} s",
    }


def timed(work: Callable[[], object]) -> tuple[float, object]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result
