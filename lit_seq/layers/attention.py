"""Multi-head attention over packed rows, with a cache of keys and values."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_seq.layers.packing import Packing
from lit_seq.layers.positions import rotate

KeysValues = tuple[Tensor, Tensor]
"""Each (B, H, length, D / H)."""


class _Attention(nn.Module):
    def __init__(self, dim: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.output = nn.Linear(dim, dim, bias=False)

    def _split(self, x: Tensor, parts: int) -> tuple[Tensor, ...]:
        """(B, T, parts * D) to `parts` tensors of (B, T, H, D / H)."""
        return x.unflatten(2, (parts, self.heads, -1)).unbind(2)

    def _attend(self, query: Tensor, keys_values: KeysValues, mask: Tensor | None, causal: bool = False) -> Tensor:
        """Return the values mixed for each query (B, T, H, D / H), as (B, T, D)."""
        dropout = self.dropout if self.training else 0.0
        mixed = F.scaled_dot_product_attention(query.transpose(1, 2), *keys_values, mask, dropout, causal)
        return mixed.transpose(1, 2).flatten(2)


class SelfAttention(_Attention):
    """Attention of a sequence to itself; if `causal`, only to itself so far."""

    def __init__(self, dim: int, heads: int, dropout: float, causal: bool) -> None:
        super().__init__(dim, heads, dropout)
        self.causal = causal
        self.query_key_value = nn.Linear(dim, 3 * dim, bias=False)

    def forward(
        self, x: Tensor, packing: Packing, turns: Tensor | None = None, cache: KeysValues | None = None
    ) -> tuple[Tensor, KeysValues]:
        """Return the output (N, D) for `x` (N, D), and the cache with these positions added."""
        query, key, value = self._split(packing.unpack(self.query_key_value(x)), 3)
        if turns is not None:
            query, key = rotate(query, turns), rotate(key, turns)
        key, value = key.transpose(1, 2), value.transpose(1, 2)
        if cache is not None:
            key, value = torch.cat([cache[0], key], 2), torch.cat([cache[1], value], 2)

        mask, new, seen = None, query.shape[1], key.shape[2]
        if not self.causal and packing.mask is not None:
            mask = packing.mask[:, None, None]
        elif self.causal and cache is not None and new > 1:
            mask = torch.ones(new, seen, dtype=torch.bool, device=x.device).tril(seen - new)
        mixed = self._attend(query, (key, value), mask, causal=self.causal and cache is None)
        return self.output(packing.pack(mixed)), (key, value)


class CrossAttention(_Attention):
    """Attention of the target to the source."""

    def __init__(self, dim: int, heads: int, dropout: float) -> None:
        super().__init__(dim, heads, dropout)
        self.query = nn.Linear(dim, dim, bias=False)
        self.key_value = nn.Linear(dim, 2 * dim, bias=False)

    def remember(self, source: Tensor, packing: Packing) -> KeysValues:
        """Project the encoded source (N, D) once, for all the steps that will read it."""
        key, value = self._split(packing.unpack(self.key_value(source)), 2)
        return key.transpose(1, 2), value.transpose(1, 2)

    def forward(self, x: Tensor, packing: Packing, source: KeysValues, source_mask: Tensor) -> Tensor:
        """Return the output (N, D) for `x` (N, D). A sentence's beams share its keys, as further queries."""
        query = packing.unpack(self.query(x))
        shared = query.view(len(source_mask), -1, self.heads, query.shape[2] // self.heads)  # (B, K * T, H, D / H)
        mixed = self._attend(shared, source, source_mask[:, None, None])
        return self.output(packing.pack(mixed.reshape(query.shape)))
