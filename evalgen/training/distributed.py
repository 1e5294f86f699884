"""Training an evaluator on several workers: torchrun is started on each node, and watched."""

import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError

from evalgen.errors import EvalgenError
from evalgen.models.evaluator import Evaluator
from evalgen.progress import say
from evalgen.schema.columns import Features
from evalgen.settings import Settings
from evalgen.settings.distributed import DistributedSettings
from evalgen.settings.gate import CONTROL
from evalgen.settings.training import TrainingSettings
from evalgen.store import code_version, fingerprint, write_atomically
from evalgen.training.evaluator import train_evaluator, untrained_evaluator
from evalgen.training.fitting import saved_step
from evalgen.training.job import CHECKPOINT, JOB, MODEL, Job
from evalgen.training.node import Launch

GRACE_SECONDS = 5
"""After one node fails, the others have this long to say why, and then as long to end."""


def run_training(
    train: Sequence[Path], tune: Sequence[Path], settings: Settings, checkpoints: Path
) -> Evaluator:
    """On the workers of `[distributed]`, or without any in this process."""
    features, training, control = settings.features, settings.training, settings.gate.control
    if settings.distributed.workers:
        return train_on_workers(
            train,
            tune,
            features,
            training,
            settings.distributed,
            checkpoints,
            control,
            settings.outcomes,
        )
    return train_evaluator(train, tune, features, training, control, settings.outcomes)


def train_on_workers(
    train: Sequence[Path],
    tune: Sequence[Path],
    features: Features,
    settings: TrainingSettings,
    distributed: DistributedSettings,
    checkpoints: Path,
    control: str = CONTROL,
    outcomes: Sequence[str] = (),
) -> Evaluator:
    """As `train_evaluator`. After a failure, the same call resumes from the last checkpoint.

    Every node must see the shards and `checkpoints` under the same paths.
    """
    job = Job(
        card=untrained_evaluator(train, features, settings.evaluator, control, outcomes).card,
        train=[shard.resolve() for shard in train],
        tune=[shard.resolve() for shard in tune],
        seed=settings.seed,
        distributed=distributed,
    )
    folder = _folder_for(job, checkpoints.resolve())
    write_atomically(folder / JOB, job.model_dump_json())
    if step := _saved_step(folder):
        say(f"Resuming from the checkpoint at step {step:,}.")
    if failures := _run_nodes(distributed, folder):
        step = _saved_step(folder)
        way_on = f"to resume from the checkpoint at step {step:,}" if step else "to start afresh"
        raise EvalgenError(
            "\n".join(
                [f"Training stopped. Run again {way_on}. The logs are in {folder}.", *failures]
            )
        )
    evaluator = Evaluator.load(folder / MODEL)
    shutil.rmtree(folder)
    return evaluator


def _folder_for(job: Job, checkpoints: Path) -> Path:
    """Named by all that a checkpoint depends on. Those of other jobs can be of no more use."""
    shards = [[(str(s), s.stat().st_mtime_ns) for s in role] for role in (job.train, job.tune)]
    workers = (job.distributed.workers or 1) * (1 + len(job.distributed.other_nodes))
    folder = checkpoints / fingerprint(job.card, shards, job.seed, workers, code_version())
    for other in checkpoints.glob(f"*/{JOB}"):
        if other.parent != folder:
            shutil.rmtree(other.parent)
    return folder


def _saved_step(folder: Path) -> int:
    try:
        return saved_step(folder / CHECKPOINT)
    except SafetensorError as error:
        raise EvalgenError(f"{folder / CHECKPOINT} is damaged. Delete it and run again.") from error


def _run_nodes(settings: DistributedSettings, folder: Path) -> list[str]:
    """The last words of each node that failed."""
    commands = [[], *settings.other_nodes]
    logs = [folder / f"node-{rank}.log" for rank in range(len(commands))]
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server((str(settings.address), 0)))
        nodes = [
            stack.enter_context(_node(command, _launch(settings, folder, rank, listener), log))
            for rank, (command, log) in enumerate(zip(commands, logs, strict=True))
        ]
        while None in (codes := [node.poll() for node in nodes]) and not any(codes):
            time.sleep(0.2)
        deadline = time.monotonic() + GRACE_SECONDS
        while any(node.poll() is None for node in nodes) and time.monotonic() < deadline:
            time.sleep(0.2)
    return [
        f"Node {rank} (exit code {node.returncode}): {_last_line(log)}"
        for rank, (node, log) in enumerate(zip(nodes, logs, strict=True))
        if node.returncode
    ]


def _launch(
    settings: DistributedSettings, folder: Path, rank: int, listener: socket.socket
) -> Launch:
    address, port = listener.getsockname()
    arguments = [
        f"--nnodes={1 + len(settings.other_nodes)}",
        f"--node-rank={rank}",
        f"--nproc-per-node={settings.workers or 1}",
        f"--master-addr={address}",
        f"--master-port={port}",
        f"--rdzv-conf=timeout={max(1, round(60 * settings.timeout_minutes))}",
        f"--log-dir={folder / 'torchrun'}",
        *("--module", "evalgen.training.worker", str(folder)),
    ]
    return Launch(
        arguments=arguments,
        interface=settings.interface,
        meeting_point=(address, port),
        listener=None if rank else listener.fileno(),
    )


@contextmanager
def _node(command: list[str], launch: Launch, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Run beside the log, where no file of the user's can shadow our packages."""
    with log.open("wb") as output:
        try:
            node = subprocess.Popen(
                [*command, sys.executable, "-m", "evalgen.training.node"],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=log.parent,
                pass_fds=[] if launch.listener is None else [launch.listener],
            )
        except OSError as error:
            raise EvalgenError(
                f"A node could not be started: {error}. Check distributed.other_nodes."
            ) from error
    assert node.stdin
    try:
        with suppress(BrokenPipeError):  # It has ended already, which the watch will see.
            node.stdin.write(f"{launch.model_dump_json()}\n".encode())
        yield node
    finally:
        node.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            node.wait(GRACE_SECONDS)
        node.kill()
        node.wait()


def _last_line(log: Path) -> str:
    return log.read_text(encoding="utf-8", errors="replace").strip().rpartition("\n")[2]
