"""One of the processes that torchrun starts: `python -m evalgen.training.worker JOB_FOLDER`."""

import math
import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed
from torch.distributed.elastic.multiprocessing.errors import record

from evalgen.errors import EvalgenError
from evalgen.models.evaluator import Evaluator
from evalgen.training.evaluator import fit_evaluator
from evalgen.training.job import CHECKPOINT, MODEL, Job
from evalgen.training.node import end_with_the_run
from evalgen.training.workers import Workers


def work(folder: Path) -> None:
    job = Job.read(folder)
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    # Gloo on CUDA devices too, because NCCL cannot add up the sparse gradients of large tables.
    timeout = timedelta(minutes=job.distributed.timeout_minutes)
    distributed.init_process_group("gloo", timeout=timeout)
    workers = Workers(distributed.get_rank(), distributed.get_world_size())
    torch.manual_seed(job.seed)
    evaluator = Evaluator(job.card)
    fit_evaluator(evaluator, job.train, job.tune, job.seed, workers, folder / CHECKPOINT)
    checksum = sum(float(weight.detach().double().abs().sum()) for weight in evaluator.parameters())
    if not math.isclose(workers.total(checksum), workers.size * checksum, rel_tol=1e-5):
        raise EvalgenError("The workers' weights differ. Install the same packages on every node.")
    if workers.rank == 0:
        evaluator.save(folder / MODEL)
    distributed.destroy_process_group()


if __name__ == "__main__":
    end_with_the_run()
    record(work)(Path(sys.argv[1]))
