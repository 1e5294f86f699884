"""What this machine trains fastest on."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import nn


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def device_of(network: nn.Module) -> torch.device:
    return next(network.parameters()).device


@contextmanager
def one_thread() -> Iterator[None]:
    """Unless `OMP_NUM_THREADS` asks for more.

    The tensors are too small for threads to pay, and torch's threads spin while they wait for each
    other, which is ruinous when the service shares their cores.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(threads if os.environ.get("OMP_NUM_THREADS") else 1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@cache
def quickest_float(device: torch.device) -> torch.dtype:
    """bfloat16 where it has instructions of its own. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if native else torch.float32
