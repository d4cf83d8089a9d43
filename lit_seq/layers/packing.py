"""Leaving padding out of everything but attention."""

from typing import Any

import torch
from torch import Tensor

_ROW_MULTIPLE = 64  # oneDNN compiles a kernel for each shape that it meets, so N takes few values


class Packing:
    """Moves between a padded (B, T, ...) tensor and a flat (N, ...) one of its real positions.

    Padding is dropped only on the CPU. On a GPU, finding it would make the host wait, and under `torch.compile` it
    would make shapes depend on data; there the flat form is a plain reshape. Either way it may hold rows that
    are not real, and the padded form holds arbitrary finite values at padding: neither may reach a loss.
    """

    def __init__(self, shape: torch.Size, mask: Tensor | None = None) -> None:
        self.shape = shape[:2]
        self.mask = mask
        self._packs = False
        if mask is None or mask.device.type != "cpu" or torch.compiler.is_compiling():
            return
        flat = mask.flatten()
        real = flat.nonzero()[:, 0]
        rows = len(real) + -len(real) % _ROW_MULTIPLE
        if 0 < rows < len(flat):
            self._packs = True
            self._position_of_row = torch.nn.functional.pad(real, (0, rows - len(real)))
            self._row_of_position = (flat.cumsum(0) - 1).clamp_(min=0)
            self._padding = (~flat).nonzero()[:, 0]
            self._spare_rows = torch.arange(len(real), rows)

    def pack(self, x: Tensor) -> Tensor:
        """(B, T, ...) to (N, ...)."""
        x = x.flatten(0, 1)
        return _Gather.apply(x, self._position_of_row, self._row_of_position, self._padding) if self._packs else x

    def unpack(self, x: Tensor) -> Tensor:
        """(N, ...) to (B, T, ...)."""
        if self._packs:
            x = _Gather.apply(x, self._row_of_position, self._position_of_row, self._spare_rows)
        return x.unflatten(0, self.shape)

    def pack_weights(self, weights: Tensor) -> Tensor:
        """(B, T) to (N,), with zero in every row that is not real."""
        packed = self.pack(weights if self.mask is None else weights * self.mask)
        return packed.index_fill(0, self._spare_rows, 0) if self._packs else packed


class _Gather(torch.autograd.Function):
    """`index_select` whose gradient is a gather too, rather than a slow scatter. Repeated rows get none."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, index: Tensor, inverse: Tensor, unread: Tensor) -> Tensor:
        ctx.save_for_backward(inverse, unread)
        return x.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        inverse, unread = ctx.saved_tensors
        return gradient.index_select(0, inverse).index_fill_(0, unread, 0), None, None, None
