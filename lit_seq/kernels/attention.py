"""Fast implementations of attention, and of appending to a KV cache."""

from contextlib import AbstractContextManager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from lit_seq.kernels.cross_entropy import at_least_float32
from lit_seq.kernels.dispatch import plain_product, takes_cpu_path
from lit_seq.kernels.pooled_dropout import pooled_dropout

_MAX_SCORES = 2**24
_SIMD_WIDTH = 16


def fused_is_better(query: Tensor, key: Tensor, dropout: float) -> bool:
    """Whether to use torch's fused attention: on an accelerator, or when the scores are too many to hold at once."""
    if dropout and query.device.type == "mps":  # the MPS kernel ignores or rejects dropout
        return False
    large = not torch.compiler.is_compiling() and query.shape[:3].numel() * key.shape[2] > _MAX_SCORES
    return large or not takes_cpu_path(query.device)


def without_cudnn() -> AbstractContextManager[Any]:
    """Allow every back end of fused attention but cuDNN's, which takes long to make a plan for each new shape."""
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


def fused_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float, causal: bool
) -> Tensor:
    """Call `F.scaled_dot_product_attention` without its cuDNN back end."""
    with without_cudnn():
        return F.scaled_dot_product_attention(query, key, value, mask, dropout, causal)


def batched_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float) -> Tensor:
    """Attention for sentences on the CPU, several times faster than the fused kernel's one product for each head.

    The scores are changed in place, and short rows are padded, since torch's softmax is seven times slower on them.
    It works in float32: nearly every batch has new shapes, and oneDNN, which multiplies bfloat16, would compile and
    keep a kernel for each.
    """
    keys = key.shape[2]
    with torch.autocast("cpu", enabled=False):
        scores = plain_product(at_least_float32(query), at_least_float32(key).mT).mul_(query.shape[3] ** -0.5)
        if mask is not None:
            scores += torch.zeros_like(mask, dtype=scores.dtype).masked_fill_(~mask, -torch.inf)
        if keys < _SIMD_WIDTH:
            scores = F.pad(scores, (0, _SIMD_WIDTH - keys), value=-torch.inf)
        weights = pooled_dropout(scores.softmax(3), dropout)[..., :keys]
        return plain_product(weights, at_least_float32(value)).to(value.dtype)


def select_into_buffer(cached: Tensor, rows: Tensor) -> Tensor:
    """`cached[rows]` in a KV buffer with one spare position, so that a step of search copies the cache only once."""
    if cached.device.type == "mps":  # some MPS kernels ignore the strides of `out`
        return cached.index_select(0, rows)
    _, heads, length, width = cached.shape
    selected = cached.new_empty(len(rows), heads, length + 1, width)[:, :, :length]
    return torch.index_select(cached, 0, rows, out=selected)


def append(cached: Tensor, new: Tensor) -> Tensor:
    """`torch.cat([cached, new], 2)`, without a copy if the strides show `select_into_buffer`'s spare position."""
    rows, heads, length, width = cached.shape
    total = length + new.shape[2]
    strides = (heads * total * width, total * width, width, 1)
    if torch.is_grad_enabled() or cached.storage_offset() or cached.stride() != strides:
        return torch.cat([cached, new], 2)
    extended = cached.as_strided((rows, heads, total, width), strides)
    extended[:, :, length:] = new
    return extended
