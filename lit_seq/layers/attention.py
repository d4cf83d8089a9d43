"""Multi-head attention (Vaswani et al. 2017), with a cache of keys and values."""

import torch
from torch import Tensor, nn

from lit_seq.kernels.attention import append, batched_attention, fused_attention, fused_is_better
from lit_seq.kernels.beam_cache import BeamCache
from lit_seq.kernels.matmul import plain_matmul
from lit_seq.kernels.packing import Packing
from lit_seq.layers.dropout import Dropout, drop
from lit_seq.layers.positions import rotate

KeysValues = tuple[Tensor, Tensor]
"""Each (B, H, length, D / H)."""
Cache = KeysValues | BeamCache
"""What self-attention keeps of the earlier positions."""


def cached_length(cache: Cache) -> int:
    """Return how many positions a cache holds."""
    return cache.length if isinstance(cache, BeamCache) else cache[0].shape[2]


def attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float | Tensor) -> Tensor:
    """Return softmax(Q K^T / sqrt(d)) V, each (B, H, length, d). A query sees the keys at which `mask` is true."""
    scores = query @ key.mT / query.shape[-1] ** 0.5
    if mask is not None:
        scores = scores.masked_fill(~mask, -torch.inf)
    return drop(scores.softmax(-1), dropout) @ value


def causal_mask(queries: int, keys: int, device: torch.device, window: int | None = None) -> Tensor:
    """Return which keys each of the last `queries` positions sees: itself and earlier ones, `window` at most."""
    mask = torch.ones(queries, keys, dtype=torch.bool, device=device).tril(keys - queries)
    return mask.triu(keys - queries - window + 1) if window else mask


def attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool = False, dropout: float | Tensor = 0.0
) -> Tensor:
    """Compute `attention` in the fastest way. `torch.compile` is given the formula, which it fuses by itself."""
    if not isinstance(dropout, Tensor) and fused_is_better(query, key, dropout):
        return fused_attention(query, key, value, mask, dropout, causal)
    if causal:
        mask = causal_mask(query.shape[2], key.shape[2], query.device)
    if torch.compiler.is_compiling() or isinstance(dropout, Tensor):
        return attention(query, key, value, mask, dropout)
    return batched_attention(query, key, value, mask, dropout)


class _Attention(nn.Module):
    def __init__(self, dim: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, Dropout(dropout)
        self.output = nn.Linear(dim, dim, bias=False)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool = False) -> Tensor:
        """Return the values mixed for each query. Override it to change the formula.

        Args:
            query: (B, H, T, D / H)
            key: (B, H, S, D / H)
            value: (B, H, S, D / H)
            mask: Which keys each query sees, if not all. It broadcasts to (B, H, T, S).
            causal: In the place of a mask, each query sees its own position and earlier ones.
        """
        if self.training:
            return attend(query, key, value, mask, causal, self.dropout.p)
        with plain_matmul():
            return attend(query, key, value, mask, causal)


class SelfAttention(_Attention):
    """Attention of a sequence to itself; if `causal`, only to itself so far, or to the last `window` positions."""

    def __init__(self, dim: int, heads: int, dropout: float, causal: bool, window: int | None = None) -> None:
        super().__init__(dim, heads, dropout)
        self.causal, self.window = causal, window
        self.query_key_value = nn.Linear(dim, 3 * dim, bias=False)

    def project(
        self, x: Tensor, packing: Packing, rotation: Tensor | None = None, cache: Cache | None = None
    ) -> tuple[Tensor, KeysValues]:
        """Return the queries for `x` (N, D), and the cache with these positions added."""
        query, key, value = packing.split_heads(self.query_key_value(x), 3, self.heads)
        if rotation is not None:
            query, key = rotate(query, rotation), rotate(key, rotation)
        if isinstance(cache, BeamCache):
            key, value = cache.extend(key, value)
        elif cache is not None:
            key, value = append(cache[0], key), append(cache[1], value)
        return query, (key, value)

    def forward(
        self, x: Tensor, packing: Packing, rotation: Tensor | None = None, cache: Cache | None = None
    ) -> tuple[Tensor, KeysValues]:
        """Return the output (N, D) for `x` (N, D), and the cache with these positions added."""
        query, extended = self.project(x, packing, rotation, cache)
        mask, new, seen = None, query.shape[2], extended[0].shape[2]
        slides = self.window is not None and seen > self.window
        if isinstance(cache, BeamCache):
            mask = cache.ancestors[:, None]
        elif not self.causal and packing.mask is not None:
            mask = packing.mask[:, None, None]
        elif self.causal and (slides or (cache is not None and new > 1)):
            mask = causal_mask(new, seen, x.device, self.window)
        mixed = self.attend(query, *extended, mask, causal=self.causal and cache is None and mask is None)
        return self.output(packing.merge_heads(mixed)), extended


class CrossAttention(_Attention):
    """Attention of the target to the source."""

    def __init__(self, dim: int, heads: int, dropout: float) -> None:
        super().__init__(dim, heads, dropout)
        self.query = nn.Linear(dim, dim, bias=False)
        self.key_value = nn.Linear(dim, 2 * dim, bias=False)

    def project(self, source: Tensor, packing: Packing) -> KeysValues:
        """Return the keys and values of the encoded source (N, D), for all the steps that will read it."""
        key, value = packing.split_heads(self.key_value(source), 2, self.heads)
        return key, value

    def forward(self, x: Tensor, packing: Packing, source: KeysValues, source_mask: Tensor) -> Tensor:
        """Return the output (N, D) for `x` (N, D). A sentence's beams share its keys, as further queries."""
        query = packing.split_heads(self.query(x), 1, self.heads, len(source_mask)).squeeze(0)  # (B, H, K * T, D / H)
        return self.output(packing.merge_heads(self.attend(query, *source, source_mask[:, None, None])))
