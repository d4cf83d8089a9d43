"""Dropout that is cheap on the CPU."""

import contextlib
import functools
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from lit_seq.errors import require_fraction

_LEVELS = 2**16
_BLOCK = 2**19


def drop(x: Tensor, p: float | Tensor) -> Tensor:
    """`F.dropout`, but on the CPU the mask is made from a pool of random numbers.

    torch draws its masks there one value at a time on one thread, which costs more than the layer they follow.
    """
    if not isinstance(p, Tensor) and p == 0:
        return x
    if isinstance(p, Tensor) or torch.compiler.is_compiling():
        return x * (torch.rand_like(x) >= p) / (1 - p)
    if x.device.type != "cpu":
        return nn.functional.dropout(x, p)
    dropped = min(round(p * _LEVELS), _LEVELS - 1)
    keep = torch.from_numpy(_at_least(dropped, x.numel()).view(np.uint8))
    return x * keep.to(x.dtype).mul_(_LEVELS / (_LEVELS - dropped)).view(x.shape)


@functools.cache
def _pools() -> np.ndarray:
    return np.random.default_rng(0).integers(_LEVELS, size=(2, 2 * _BLOCK), dtype=np.uint16)


def _at_least(threshold: int, count: int) -> np.ndarray:
    """Return whether each of `count` random 16-bit numbers reaches `threshold`.

    A block of them is the XOR of a window in each pool. torch's generator places the windows, in one of 2**38 ways.
    """
    (first, second), reached = _pools(), np.empty(count, bool)
    for start in range(0, count, _BLOCK):
        size, (one, other) = min(_BLOCK, count - start), torch.randint(_BLOCK, (2,)).tolist()
        draws = first[one : one + size] ^ second[other : other + size]
        np.greater_equal(draws, threshold, out=reached[start : start + size])
    return reached


class Dropout(nn.Dropout):
    """`drop` as a module."""

    def __init__(self, p: float) -> None:
        require_fraction(dropout=p)
        super().__init__(p)

    def forward(self, x: Tensor) -> Tensor:
        return drop(x, self.p) if self.training else x


class LockedDropout(Dropout):
    """Dropout of (B, T, D) with one mask for all of a row's positions (Gal and Ghahramani 2016)."""

    def forward(self, x: Tensor) -> Tensor:
        return x * drop(torch.ones_like(x[:, :1]), self.p) if self.training else x


@contextlib.contextmanager
def scaled_dropout(module: nn.Module, share: float, as_tensors: bool = False) -> Iterator[None]:
    """Multiply the rate of every `nn.Dropout` in `module` by `share`, for a while.

    `as_tensors` is for `torch.compile`, which would compile again for each rate that is a number.
    """
    layers = module.modules() if share != 1 or as_tensors else ()
    rates = [(child, child.p) for child in layers if isinstance(child, nn.Dropout) and child.p]
    for child, rate in rates:
        as_tensor = as_tensors and isinstance(child, Dropout)
        child.p = torch.tensor(rate * share) if as_tensor else rate * share  # type: ignore[assignment]
    try:
        yield
    finally:
        for child, rate in rates:
            child.p = rate


def greatest_dropout(module: nn.Module) -> float:
    """Return the greatest rate in `module`. If it is 0, two training passes are the same."""
    rates = (child.p if isinstance(child, nn.Dropout) else getattr(child, "dropout", 0) for child in module.modules())
    return max((rate for rate in rates if isinstance(rate, float)), default=0.0)
