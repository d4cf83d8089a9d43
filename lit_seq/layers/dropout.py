"""Dropout that is cheap on the CPU."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from lit_seq.errors import require_fraction

_LEVELS = 2**16


class Dropout(nn.Dropout):
    """`nn.Dropout`, but on the CPU each 64-bit random word makes four values of the mask.

    torch draws its masks there one value at a time on one thread, which costs more than the layer they follow.
    """

    def __init__(self, p: float) -> None:
        require_fraction(dropout=p)
        super().__init__(p)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return x
        if x.device.type != "cpu" or torch.compiler.is_compiling():
            return super().forward(x)
        return x * self._noise(x.shape).to(x.dtype)

    def _noise(self, shape: torch.Size) -> Tensor:
        count, dropped = shape.numel(), min(round(self.p * _LEVELS), _LEVELS - 1)
        seed = int(torch.randint(2**62, ()))  # so that torch's seed still decides the mask
        draws = np.random.SFC64(seed).random_raw(math.ceil(count / 4)).view(np.uint16)[:count]
        keep = torch.from_numpy((draws >= dropped).view(np.uint8))
        return keep.float().mul_(_LEVELS / (_LEVELS - dropped)).view(shape)


def has_dropout(module: nn.Module) -> bool:
    """Whether two training passes through `module` can differ."""
    rates = (child.p if isinstance(child, nn.Dropout) else getattr(child, "dropout", 0) for child in module.modules())
    return any(isinstance(rate, float) and rate > 0 for rate in rates)
