"""Multi-head attention over packed rows, with a cache of keys and values."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_seq.kernels.matmul import plain_matmul
from lit_seq.kernels.packing import Packing
from lit_seq.layers.dropout import Dropout, drop
from lit_seq.layers.positions import rotate

KeysValues = tuple[Tensor, Tensor]
"""Each (B, H, length, D / H)."""
_MOST_SCORES_HELD = 2**24
_VECTOR = 16


def attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool = False, dropout: float | Tensor = 0.0
) -> Tensor:
    """`F.scaled_dot_product_attention`, but as plain batched products for sentences on the CPU.

    The fused CPU kernel makes one small product for each head of each sentence, which is several times slower.
    """
    queries, keys = query.shape[2], key.shape[2]
    large = not torch.compiler.is_compiling() and query.shape[:3].numel() * keys > _MOST_SCORES_HELD
    if (query.device.type != "cpu" or large) and not isinstance(dropout, Tensor):
        return F.scaled_dot_product_attention(query, key, value, mask, dropout, causal)
    scores = (query @ key.mT).mul_(query.shape[3] ** -0.5)
    if causal:
        mask = torch.ones(queries, keys, dtype=torch.bool, device=query.device).tril()
    if mask is not None:
        scores += torch.zeros_like(mask, dtype=scores.dtype).masked_fill_(~mask, -torch.inf)
    if not torch.compiler.is_compiling() and keys < _VECTOR:  # torch's softmax is seven times slower on shorter rows
        return drop(F.pad(scores, (0, _VECTOR - keys), value=-torch.inf).softmax(3), dropout)[..., :keys] @ value
    return drop(scores.softmax(3), dropout) @ value


def select_with_room(cached: Tensor, rows: Tensor) -> Tensor:
    """Select rows of keys or values, and leave room after them for one more position. That saves a copy of them."""
    _, heads, length, width = cached.shape
    selected = cached.new_empty(len(rows), heads, length + 1, width)[:, :, :length]
    return torch.index_select(cached, 0, rows, out=selected)


def _append(cached: Tensor, new: Tensor) -> Tensor:
    roomy, (rows, heads, length, width) = None if torch.is_grad_enabled() else cached._base, cached.shape
    if roomy is None or roomy.shape != (rows, heads, length + new.shape[2], width) or cached.storage_offset():
        return torch.cat([cached, new], 2)
    roomy[:, :, length:] = new
    return roomy


class _Attention(nn.Module):
    def __init__(self, dim: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, Dropout(dropout)
        self.output = nn.Linear(dim, dim, bias=False)

    def _attend(self, query: Tensor, keys_values: KeysValues, mask: Tensor | None, causal: bool = False) -> Tensor:
        """Return the values mixed for each query (B, H, T, D / H)."""
        if self.training:
            return attend(query, *keys_values, mask, causal, self.dropout.p)
        with plain_matmul():
            return attend(query, *keys_values, mask, causal)


class SelfAttention(_Attention):
    """Attention of a sequence to itself; if `causal`, only to itself so far, or to the last `window` positions."""

    def __init__(self, dim: int, heads: int, dropout: float, causal: bool, window: int | None = None) -> None:
        super().__init__(dim, heads, dropout)
        self.causal, self.window = causal, window
        self.query_key_value = nn.Linear(dim, 3 * dim, bias=False)

    def project(
        self, x: Tensor, packing: Packing, turns: Tensor | None = None, cache: KeysValues | None = None
    ) -> tuple[Tensor, KeysValues]:
        """Return the queries for `x` (N, D), and the cache with these positions added."""
        query, key, value = packing.split_heads(self.query_key_value(x), 3, self.heads)
        if turns is not None:
            query, key = rotate(query, turns), rotate(key, turns)
        if cache is not None:
            key, value = _append(cache[0], key), _append(cache[1], value)
        return query, (key, value)

    def forward(
        self, x: Tensor, packing: Packing, turns: Tensor | None = None, cache: KeysValues | None = None
    ) -> tuple[Tensor, KeysValues]:
        """Return the output (N, D) for `x` (N, D), and the cache with these positions added."""
        query, extended = self.project(x, packing, turns, cache)
        mask, new, seen = None, query.shape[2], extended[0].shape[2]
        slides = self.window is not None and seen > self.window
        if not self.causal and packing.mask is not None:
            mask = packing.mask[:, None, None]
        elif self.causal and (slides or (cache is not None and new > 1)):
            mask = torch.ones(new, seen, dtype=torch.bool, device=x.device).tril(seen - new)
            mask = mask.triu(seen - new - self.window + 1) if self.window else mask
        mixed = self._attend(query, extended, mask, causal=self.causal and cache is None and mask is None)
        return self.output(packing.merge_heads(mixed)), extended


class CrossAttention(_Attention):
    """Attention of the target to the source."""

    def __init__(self, dim: int, heads: int, dropout: float) -> None:
        super().__init__(dim, heads, dropout)
        self.query = nn.Linear(dim, dim, bias=False)
        self.key_value = nn.Linear(dim, 2 * dim, bias=False)

    def remember(self, source: Tensor, packing: Packing) -> KeysValues:
        """Project the encoded source (N, D) once, for all the steps that will read it."""
        key, value = packing.split_heads(self.key_value(source), 2, self.heads)
        return key, value

    def forward(self, x: Tensor, packing: Packing, source: KeysValues, source_mask: Tensor) -> Tensor:
        """Return the output (N, D) for `x` (N, D). A sentence's beams share its keys, as further queries."""
        query = packing.split_heads(self.query(x), 1, self.heads, len(source_mask)).squeeze(0)  # (B, H, K * T, D / H)
        return self.output(packing.merge_heads(self._attend(query, source, source_mask[:, None, None])))
