"""A stack of Transformer blocks, and the position embeddings that precede it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from lit_seq.errors import require_choice
from lit_seq.kernels.packing import Packing
from lit_seq.layers.attention import Cache, KeysValues, cached_length
from lit_seq.layers.block import Block, Shape
from lit_seq.layers.norms import make_norm
from lit_seq.layers.positions import rotations, sinusoids

Positions = Literal["rotary", "sinusoidal", "learned", "none"]
LEARNED_POSITIONS = 1024  # later ones share the last vector


class Memory(NamedTuple):
    """The source as each decoder block reads it, and its mask (B, S)."""

    blocks: list[KeysValues]
    mask: Tensor


class Stack(nn.Module):
    """An encoder, a decoder or a language model."""

    def __init__(self, shape: Shape, positions: Positions, blocks: list[Block]) -> None:
        super().__init__()
        require_choice("positions", positions, "rotary", "sinusoidal", "learned", "none")
        if positions == "rotary":
            shape.require_multiple(2 * shape.heads)
        self.dim, self.heads, self.positions = shape.dim, shape.heads, positions
        self.places = nn.Embedding(LEARNED_POSITIONS, shape.dim) if positions == "learned" else None
        self.start, self.dropout = make_norm(shape.norms.start, shape.dim), shape.input_dropout()
        self.blocks = nn.ModuleList(blocks)
        self.end = make_norm(shape.norms.end, shape.dim)

    def position_embeddings(self, start: int, length: int, like: Tensor) -> Tensor | None:
        """Return what is added (T, D) to the input vectors from position `start` on, if anything."""
        if self.places is not None:
            return self.places(torch.arange(start, start + length, device=like.device).clamp(max=LEARNED_POSITIONS - 1))
        return sinusoids(start, length, self.dim, like) if self.positions == "sinusoidal" else None

    def forward(
        self, x: Tensor, packing: Packing, caches: Sequence[Cache] | None = None, memory: Memory | None = None
    ) -> tuple[Tensor, list[KeysValues]]:
        """Return the packed output (N, D) for the input vectors `x` (B, T, D), and each block's cache."""
        start, length = cached_length(caches[0]) if caches else 0, x.shape[1]
        x = x * self.dim**0.5
        if (positions := self.position_embeddings(start, length, x)) is not None:
            x = x + positions
        rotation = rotations(start, length, self.dim // self.heads, x) if self.positions == "rotary" else None
        x, extended = self.dropout(self.start(packing.pack(x))), []
        for number, block in enumerate(self.blocks):
            source = None if memory is None else (memory.blocks[number], memory.mask)
            x, cache = block(x, packing, rotation, caches[number] if caches else None, source)
            extended.append(cache)
        return self.end(x), extended
