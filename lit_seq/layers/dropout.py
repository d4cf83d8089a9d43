"""Dropout (Srivastava et al. 2014), and the scaling of its rates during a run."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from lit_seq.kernels.pooled_dropout import pooled_dropout
from lit_seq.part import Fraction, check_setting


def drop(x: Tensor, p: float | Tensor) -> Tensor:
    """Zero each value with probability `p`, and scale up the others so that the mean stays."""
    if isinstance(p, Tensor) or (p and torch.compiler.is_compiling()):
        keep = torch.rand_like(x) >= p
        return x * keep / (1 - p)
    return pooled_dropout(x, p)


class Dropout(nn.Dropout):
    """A dropout module that calls `drop`, which is faster than torch's on a CPU and accepts a tensor as its rate."""

    def __init__(self, p: float) -> None:
        check_setting("dropout", p, Fraction)
        super().__init__(p)

    def forward(self, x: Tensor) -> Tensor:
        return drop(x, self.p) if self.training else x


class LockedDropout(Dropout):
    """Variational dropout of (B, T, D): one mask for all of a row's positions (Gal and Ghahramani 2016)."""

    def forward(self, x: Tensor) -> Tensor:
        return x * drop(torch.ones_like(x[:, :1]), self.p) if self.training else x


@contextlib.contextmanager
def scaled_dropout(module: nn.Module, factor: float, tensors_on: torch.device | None = None) -> Iterator[None]:
    """Temporarily multiply the rate of every `nn.Dropout` in `module` by `factor`.

    With `tensors_on`, the rates become tensors on that device, since `torch.compile` recompiles for each new float.
    """
    layers = module.modules() if factor != 1 or tensors_on else ()
    rates = [(child, child.p) for child in layers if isinstance(child, nn.Dropout) and child.p]
    for child, rate in rates:
        child.p = rate * factor
        if tensors_on and isinstance(child, Dropout):
            child.p = torch.full((), child.p, device=tensors_on)  # type: ignore[assignment]
    try:
        yield
    finally:
        for child, rate in rates:
            child.p = rate


def max_dropout(module: nn.Module) -> float:
    """Return the highest dropout rate in `module`. If it is 0, two training passes are the same."""
    rates = (child.p if isinstance(child, nn.Dropout) else getattr(child, "dropout", 0) for child in module.modules())
    return max((rate for rate in rates if isinstance(rate, float)), default=0.0)
