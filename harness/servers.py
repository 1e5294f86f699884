"""Starting a service on loopback and putting it under load, with a client that costs little."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import psutil
import tomlkit

from evalgen.schema.columns import Features
from evalgen.store import write_atomically

HOST = "127.0.0.1"
EVALGEN = (sys.executable, "-m", "orchestration.cli")
BENTOML = (sys.executable, "-m", "bentoml")
CHECKOUT = Path(__file__).parent.parent


class Server(NamedTuple):
    port: int
    process: subprocess.Popen[bytes]

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    @property
    def processes(self) -> list[psutil.Process]:
        supervisor = psutil.Process(self.process.pid)
        return [supervisor, *supervisor.children(recursive=True)]

    @property
    def workers(self) -> list[psutil.Process]:
        found = []
        for process in self.processes:
            with suppress(psutil.NoSuchProcess):
                found += [process] if "--worker-id" in process.cmdline() else []
        return found

    def memory_mb(self) -> float:
        return sum(process.memory_info().rss for process in self._lasting()) / 2**20

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self._lasting())

    def _lasting(self) -> list[psutil.Process]:
        """Without `evalgen watch`, which comes and goes."""
        return [psutil.Process(self.process.pid), *self.workers]

    def kill(self) -> None:
        for process in self.processes if self.process.poll() is None else []:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


@contextmanager
def serving(
    command: Sequence[object], environment: Mapping[str, object] = {}, cwd: Path = CHECKOUT
) -> Iterator[Server]:
    """Run a `serve` command on a free port until the block ends."""
    port = free_port()
    inherited = {name: text for name, text in os.environ.items() if "EVALGEN_" not in name}
    chosen = {"BENTOML_DO_NOT_TRACK": "true", "OMP_NUM_THREADS": 1, **environment}
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            [*map(str, command), "--host", HOST, "--port", str(port)],
            env=inherited | {name: str(value) for name, value in chosen.items()},
            cwd=cwd,
            stdout=output,
            stderr=output,
        )
        server = Server(port, process)
        try:
            if not _becomes_ready(server):
                output.seek(0)
                raise RuntimeError(f"The service did not start:\n{output.read().decode()}")
            yield server
        finally:
            server.kill()


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


def _becomes_ready(server: Server) -> bool:
    patience = time.monotonic() + 120
    while server.process.poll() is None and time.monotonic() < patience:
        with suppress(httpx.TransportError):
            if httpx.get(f"{server.url}/readyz", trust_env=False).is_success:
                return True
        time.sleep(0.2)
    return False


def write_project(root: Path, features: Features, live: str | None, **tables: object) -> None:
    """The settings and the record of a project whose releases were put there by hand."""
    settings = {"features": features.model_dump(), **tables}
    write_atomically(root / "evalgen.toml", tomlkit.dumps(settings))
    record = {"format": 1, "name": "by-hand", "live": live and f"state/releases/{live}"}
    write_atomically(root / "state" / "record.json", json.dumps(record))


@dataclass
class Load:
    seconds: float = 0
    statuses: Counter[int] = field(default_factory=Counter)
    latencies: list[float] = field(default_factory=list)

    @property
    def per_second(self) -> float:
        return self.statuses[200] / self.seconds

    def percentile_ms(self, percent: float) -> float:
        return 1000 * float(np.percentile(self.latencies, percent))


def apply_load(
    server: Server, bodies: Sequence[bytes], seconds: float, callers: int, pause: float = 0
) -> Load:
    """Each caller sends its next request when it has an answer and `pause` seconds are over."""
    head = b"POST /rank HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    messages = cycle([head + b"Content-Length: %d\r\n\r\n%s" % (len(b), b) for b in bodies])
    load, started = Load(), time.perf_counter()

    async def call() -> None:
        reader, writer = await asyncio.open_connection(HOST, server.port)
        while (sent := time.perf_counter()) < started + seconds:
            writer.write(next(messages))
            headers = (await reader.readuntil(b"\r\n\r\n")).lower()
            await reader.readexactly(int(headers.split(b"content-length:")[1].split()[0]))
            load.latencies.append(time.perf_counter() - sent)
            load.statuses[int(headers.split()[1])] += 1
            if pause:
                await asyncio.sleep(pause)
        writer.close()

    async def everyone() -> None:
        await asyncio.wait_for(asyncio.gather(*(call() for _ in range(callers))), seconds + 120)

    asyncio.run(everyone())
    load.seconds = time.perf_counter() - started
    return load
