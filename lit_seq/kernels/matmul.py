"""Matrix kernels and their memory on the CPU. The choice depends on the processor alone, so a run repeats exactly."""

import contextlib
import ctypes
import functools
import platform
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager

import torch

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # from malloc.h


@functools.cache
def _processor_has(feature: str) -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get(feature))


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies bfloat16 matrices in hardware."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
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


def fast_matmul() -> AbstractContextManager[None]:
    """Send float32 products to oneDNN on recent AMD processors, where MKL leaves AVX-512 unused.

    The only public switch is the one that *allows* bfloat16 arithmetic. oneDNN takes that up on AMX alone, so on
    a processor without AMX the products stay in full float32.
    """
    _keep_freed_memory()
    return _onednn_precision("bf16")


def plain_matmul() -> AbstractContextManager[None]:
    """Undo `fast_matmul` for products whose shape hardly recurs: oneDNN compiles and keeps a kernel for each."""
    return _onednn_precision("ieee")


@contextlib.contextmanager
def _onednn_precision(precision: str) -> Iterator[None]:
    recent_amd = _processor_has("sse4a") and _processor_has("avx512_bf16") and not _processor_has("amx_bf16")
    if not recent_amd:
        yield
        return
    settings = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, settings.fp32_precision = settings.fp32_precision, precision
    try:
        yield
    finally:
        settings.fp32_precision = before
