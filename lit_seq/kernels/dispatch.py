"""The choice between the CPU and the GPU code path.

A CPU is compute-bound, so padding is dropped and tensor values are read freely. A GPU is bound by kernel launches and
syncs, so shapes are few and fixed, and no value is read. `LIT_SEQ_GPU_PATH=1` takes the GPU path on a CPU, to test it.
"""

import functools
import os
from collections.abc import Callable

import torch


def takes_cpu_path(device: torch.device) -> bool:
    """Whether code may read tensors' values and make shapes that depend on them."""
    return device.type == "cpu" and os.environ.get("LIT_SEQ_GPU_PATH") != "1"


def steps_between_reads(device: torch.device) -> int:
    """Return the number of decoding steps between checks for completion. Each check forces a GPU sync."""
    return 1 if takes_cpu_path(device) else 4


def to_device(tensor: torch.Tensor, device: torch.device | str) -> torch.Tensor:
    """Move a tensor to `device`. A copy to a GPU goes through pinned memory, so that it does not block the host."""
    if tensor.device.type == "cpu" and torch.device(device).type == "cuda":
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@functools.cache
def compiled(function: Callable) -> Callable:
    """Return `torch.compile(function)` with dynamic shapes, cached so that all models share it."""
    return torch.compile(function, dynamic=True)
