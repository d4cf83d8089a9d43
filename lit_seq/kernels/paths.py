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


@functools.cache
def compiled(function: Callable) -> Callable:
    """Return `function` through `torch.compile`: once for all shapes and all models."""
    return torch.compile(function, dynamic=True)
