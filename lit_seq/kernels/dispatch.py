"""Choosing code for the hardware: the CPU or the GPU code path, and the CPU's matmul back end and malloc settings.

A CPU is compute-bound, so padding is dropped and tensor values are read freely. A GPU is bound by kernel launches and
syncs, so shapes are few and fixed, and no value is read. `LIT_SEQ_GPU_PATH=1` takes the GPU path on a CPU, to test it.

The matmul back end depends only on the processor, so runs repeat.
"""

import contextlib
import ctypes
import functools
import os
import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # from malloc.h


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


@functools.cache
def _processor_has(feature: str) -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get(feature))


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies bfloat16 matrices in hardware."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and _processor_has("avx512_bf16")


@functools.cache
def _keep_freed_memory() -> None:
    """Have glibc reuse the memory of freed tensors. Returned to the system, each page faults again in the next step."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        set_option = ctypes.CDLL(None).mallopt
        for mebibytes in (32, 128):  # older versions allow only the first
            set_option(_MMAP_THRESHOLD, mebibytes * 2**20)
        set_option(_TRIM_THRESHOLD, 2**30)
        set_option(_ARENA_MAX, 1)  # or each thread would keep what it has freed for itself


def fast_matmul(device: torch.device) -> AbstractContextManager[None]:
    """Send float32 products to oneDNN on recent AMD processors, where MKL leaves AVX-512 unused.

    The only public switch is the one that *allows* bfloat16 arithmetic. oneDNN takes that up on AMX alone, so on
    a processor without AMX the products stay in full float32.
    """
    _keep_freed_memory()
    return _onednn_precision("bf16", device)


def plain_product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` without `fast_matmul`, for shapes that hardly recur. oneDNN keeps a kernel for each."""
    return _PlainProduct.apply(left, right) if _is_recent_amd() else left @ right


class _PlainProduct(torch.autograd.Function):
    """A product that avoids oneDNN in the backward pass too."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        with _onednn_precision("ieee", left.device):
            return left @ right

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        left, right = ctx.saved_tensors
        return plain_product(gradient, right.mT), plain_product(left.mT, gradient)


def _is_recent_amd() -> bool:
    return _processor_has("sse4a") and _processor_has("avx512_bf16") and not _processor_has("amx_bf16")


@contextlib.contextmanager
def _onednn_precision(precision: str, device: torch.device) -> Iterator[None]:
    if device.type != "cpu" or not _is_recent_amd():  # the switch breaks Inductor's `get_float32_matmul_precision`
        yield
        return
    settings = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = settings.fp32_precision
    settings.fp32_precision = precision
    try:
        yield
    finally:
        settings.fp32_precision = before
