"""The fast equal of reordering a cache of keys and values at each step of a search.

Each key and value is written once, beside those of the sentence's other hypotheses, and never moved. The K hypotheses
of a sentence are K queries on all of them, and a mask shows each only its own ancestors.
"""

import math
import mmap
from dataclasses import dataclass

import torch
from torch import Tensor

from lit_seq.kernels.packing import Packing


def make_room(like: Tensor, *shape: int) -> Tensor:
    """Return an empty tensor. On the CPU it takes memory only where it is written: few searches use all their steps."""
    if like.device.type != "cpu":
        return like.new_empty(shape)
    pages = mmap.mmap(-1, math.prod(shape) * like.element_size(), access=mmap.ACCESS_COPY)
    return torch.frombuffer(pages, dtype=like.dtype).view(shape)


@dataclass
class BeamCache:
    """One layer's cache during one step.

    Attributes:
        room: (2, B, H, most steps * K, D / H) Keys and values. Step t fills the places from t * K on.
        ancestors: (B, K, steps * K) The places that each hypothesis sees, those of this step included.
    """

    room: Tensor
    ancestors: Tensor

    @property
    def length(self) -> int:
        """The steps before this one."""
        return self.ancestors.shape[2] // self.ancestors.shape[1] - 1

    def extend(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Write this step's keys and values (B, H, K, D / H), and return all so far."""
        _, beams, end = self.ancestors.shape
        keys, values = self.room[:, :, :, :end]
        keys[:, :, -beams:], values[:, :, -beams:] = key, value
        return keys, values


class BeamPacking(Packing):
    """Has a flat row for each open hypothesis, and gives attention all K of each sentence as its queries.

    Args:
        slots: (N,) Each row's place among the B * K. The other places get the values of some row.
        sentences: B.
        beams: K.
    """

    def __init__(self, slots: Tensor, sentences: int, beams: int) -> None:
        super().__init__(torch.Size([len(slots), 1]))
        self._slots, self._grid = slots, (sentences, beams)
        self._rows = slots.new_zeros(sentences * beams).index_copy_(0, slots, torch.arange(len(slots)).to(slots))

    def split_heads(self, x: Tensor, parts: int, heads: int, groups: int | None = None) -> Tensor:
        return x.index_select(0, self._rows).view(*self._grid, parts, heads, -1).permute(2, 0, 3, 1, 4)

    def merge_heads(self, x: Tensor) -> Tensor:
        return x.transpose(1, 2).flatten(0, 1).flatten(1).index_select(0, self._slots)
