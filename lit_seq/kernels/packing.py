"""Packing (unpadding) a batch outside attention, so that the linear layers and the loss do no work on padding."""

from typing import Any

import torch
from torch import Tensor

from lit_seq.kernels.dispatch import takes_cpu_path

_MIN_ROUNDED = 512  # a smaller batch is not given more rows than its padded form has


def rounded_up(size: int) -> int:
    """Round up to a multiple of 64, or of about `size` / 32 if larger, since oneDNN compiles a kernel per shape."""
    return size + -size % max(64, 2 ** size.bit_length() // 64)


class Packing:
    """Moves between a padded (B, T, ...) tensor and a flat (N, ...) one of its real positions.

    Padding is dropped only on the CPU. On a GPU, finding it would force a sync, and under `torch.compile` it would
    make shapes depend on data; there the flat form is a plain reshape. Either way the flat form may hold filler
    rows, and the padded form holds arbitrary finite values at padding: neither may reach a loss.
    """

    def __init__(self, shape: torch.Size, mask: Tensor | None = None) -> None:
        self.shape = shape[:2]
        self.mask = mask
        self._packs = False
        if mask is None or torch.compiler.is_compiling() or not takes_cpu_path(mask.device):
            return
        flat = mask.flatten()
        real = flat.nonzero()[:, 0]
        rows = rounded_up(len(real))
        if 0 < rows < len(flat) or rows > len(flat) >= _MIN_ROUNDED:
            self._packs = True
            self._position_of_row = torch.nn.functional.pad(real, (0, rows - len(real)))
            self._row_of_position = (flat.cumsum(0) - 1).clamp_(min=0)
            self._padding = (~flat).nonzero()[:, 0]
            self._spare_rows = torch.arange(len(real), rows)
            self._by_head: dict[tuple[int, int], tuple[Tensor, Tensor, Tensor, Tensor]] = {}

    def pack(self, x: Tensor) -> Tensor:
        """Pack a padded tensor (B, T, ...) into flat rows (N, ...)."""
        x = x.flatten(0, 1)
        return _Gather.apply(x, self._position_of_row, self._row_of_position, self._padding) if self._packs else x

    def unpack(self, x: Tensor) -> Tensor:
        """Unpack flat rows (N, ...) into a padded tensor (B, T, ...)."""
        if self._packs:
            x = _Gather.apply(x, self._row_of_position, self._position_of_row, self._spare_rows)
        return x.unflatten(0, self.shape)

    def split_heads(self, x: Tensor, parts: int, heads: int, groups: int | None = None) -> Tensor:
        """Unpack (N, parts * D) to (parts, B, H, T, D / H). With `groups`, B is `groups`, and beams are joined on T."""
        width = x.shape[1] // (parts * heads)
        if not self._packs:
            return x.view(groups or self.shape[0], -1, parts, heads, width).permute(2, 0, 3, 1, 4).contiguous()
        of_slot, of_row, _, spare = self._head_indices(parts, heads)
        return _Gather.apply(x.view(-1, width), of_slot, of_row, spare).view(parts, self.shape[0], heads, -1, width)

    def merge_heads(self, x: Tensor) -> Tensor:
        """Concatenate the heads of (B, H, T, D / H), and pack the result to (N, D)."""
        _, heads, _, width = x.shape
        if not self._packs:
            return x.transpose(1, 2).reshape(-1, heads * width)
        of_slot, of_row, padding, _ = self._head_indices(1, heads)
        return _Gather.apply(x.reshape(-1, width), of_row, of_slot, padding).view(-1, heads * width)

    def _head_indices(self, parts: int, heads: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the gather indices that unpack and transpose the heads at once, for `parts` fused projections.

        They number the vectors of single heads: the packed source of each padded vector, the padded source of each
        packed vector, the padded vectors that are padding, and the packed vectors that are filler.
        """
        if (parts, heads) not in self._by_head:
            rows, length = self.shape
            per_row = parts * heads
            slots = torch.arange(per_row * rows * length).view(parts, rows, heads, length).permute(1, 3, 0, 2)
            slots = slots.reshape(-1, per_row)
            cells = torch.arange(len(self._position_of_row) * per_row).view(-1, per_row)
            of_slot = cells[self._row_of_position].view(rows, length, parts, heads).permute(2, 0, 3, 1)
            indices = (of_slot, slots[self._position_of_row], slots[self._padding], cells[self._spare_rows])
            self._by_head[parts, heads] = tuple(index.flatten() for index in indices)  # type: ignore[assignment]
        return self._by_head[parts, heads]

    def pack_weights(self, weights: Tensor) -> Tensor:
        """Pack loss weights (B, T) to (N,), with zero at padding and in filler rows."""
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
