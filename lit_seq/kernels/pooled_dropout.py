"""A fast CPU implementation of `layers.dropout.drop`."""

import functools

import numpy as np
import torch
from torch import Tensor

from lit_seq.kernels.dispatch import takes_cpu_path

_LEVELS = 2**16
_BLOCK = 2**19


def pooled_dropout(x: Tensor, p: float) -> Tensor:
    """Dropout whose mask, on the CPU, is cut from two pools of random 16-bit numbers.

    torch draws its masks there one value at a time on one thread, which costs more than the layer they follow. Here a
    block of draws is the XOR of a window in each pool, and torch's generator places the windows, in one of 2**38 ways.
    """
    if p == 0:
        return x
    if not takes_cpu_path(x.device):
        return torch.nn.functional.dropout(x, p)
    first, second = _pools()
    keep = np.empty(x.numel(), bool)
    threshold = min(round(p * _LEVELS), _LEVELS - 1)
    for start in range(0, len(keep), _BLOCK):
        size = min(_BLOCK, len(keep) - start)
        one, other = torch.randint(_BLOCK, (2,)).tolist()
        draws = first[one : one + size] ^ second[other : other + size]
        np.greater_equal(draws, threshold, out=keep[start : start + size])
    mask = torch.from_numpy(keep.view(np.uint8)).to(x.dtype)
    return x * mask.mul_(_LEVELS / (_LEVELS - threshold)).view(x.shape)


@functools.cache
def _pools() -> np.ndarray:
    return np.random.default_rng(0).integers(_LEVELS, size=(2, 2 * _BLOCK), dtype=np.uint16)
