"""The choice of matrix kernels on the CPU. It depends on the processor alone, so a run repeats exactly."""

import contextlib
import functools
from collections.abc import Iterator

import torch


@functools.cache
def _processor_has(feature: str) -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get(feature))


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies bfloat16 matrices in hardware."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and _processor_has("avx512_bf16")


@contextlib.contextmanager
def fast_matmul() -> Iterator[None]:
    """Send float32 products to oneDNN on recent AMD processors, where MKL leaves AVX-512 unused.

    The only public switch is the one that *allows* bfloat16 arithmetic. oneDNN takes that up on AMX alone, so on
    a processor without AMX the products stay in full float32.
    """
    if not _processor_has("avx512_bf16") or _processor_has("amx_bf16") or not _processor_has("sse4a"):
        yield
        return
    settings = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, settings.fp32_precision = settings.fp32_precision, "bf16"
    try:
        yield
    finally:
        settings.fp32_precision = before
