"""Which of the two code paths a device takes.

On a CPU the arithmetic decides the speed, so padding is dropped and values are read freely. On a GPU the host does,
so shapes are few and fixed, and no value is read. `LIT_SEQ_GPU_PATH=1` takes the GPU's path on a CPU, to test it.
"""

import functools
import os
from collections.abc import Callable

import torch


def takes_cpu_path(device: torch.device) -> bool:
    """Whether code may read tensors' values and make shapes that depend on them."""
    return device.type == "cpu" and os.environ.get("LIT_SEQ_GPU_PATH") != "1"


def steps_between_reads(device: torch.device) -> int:
    """Return how often a decoding loop asks whether it is done. Asking makes the host wait for a GPU."""
    return 1 if takes_cpu_path(device) else 4


def to_device(tensor: torch.Tensor, device: torch.device | str) -> torch.Tensor:
    """`tensor.to(device)`. A copy to a GPU goes through pinned memory, so that the host does not wait for it."""
    if tensor.device.type == "cpu" and torch.device(device).type == "cuda":
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@functools.cache
def compiled(function: Callable) -> Callable:
    """Return `function` through `torch.compile`: once for all shapes and all models."""
    return torch.compile(function, dynamic=True)
