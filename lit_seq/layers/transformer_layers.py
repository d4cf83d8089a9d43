"""The layers of a Transformer (Vaswani et al. 2017): positions, attention, the block and the stack.

Design choices:
- Layer norms come before each sublayer and at the end of a stack, unless `Norms` places them otherwise.
- Positions are rotary (Su et al. 2021), sinusoidal or learned. Input vectors are scaled by sqrt(D).
- The feed-forward layer is SwiGLU (Shazeer 2020), or ungated. No linear layer has a bias.
- Outside attention, a batch is one (N, D) matrix of tokens, so that the CPU does no work on padding: see `Packing`.
- The caller holds the KV cache. The source's keys and values are projected once, and all beams share them.
- `attention` is the reference formula, and `attend` chooses among the fast versions in `kernels/attention.py`.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_seq.errors import require
from lit_seq.kernels.attention import append, batched_attention, fused_attention, fused_is_better
from lit_seq.kernels.cross_entropy import at_least_float32
from lit_seq.kernels.packing import Packing
from lit_seq.layers.dropout import Dropout, drop
from lit_seq.part import Part

Activation = Literal["relu", "gelu", "softplus", "swiglu"]
Norm = Literal["absent", "fixed", "learned"]
Positions = Literal["rotary", "sinusoidal", "learned", "none"]
KeysValues = tuple[Tensor, Tensor]  # each (B, H, length, D / H)

_ACTIVATIONS = {"relu": F.relu_, "gelu": F.gelu, "softplus": F.softplus, "swiglu": F.silu}
_LEARNED_POSITIONS = 1024  # later positions share the last embedding


class Norms(Part):
    """Where a Transformer has layer norms. Each is `absent`, `fixed` (no parameters), or `learned` (gain and bias).

    The original Transformer has only `after`.

    Args:
        before: The layer norm on the input of each sublayer (pre-norm).
        after: The layer norm after each residual sum (post-norm).
        start: The layer norm on the input of an encoder or decoder stack.
        end: The final layer norm, on the output of an encoder or decoder stack.
    """

    def __init__(
        self, before: Norm = "learned", after: Norm = "absent", start: Norm = "absent", end: Norm = "learned"
    ) -> None:
        self.before = before
        self.after = after
        self.start = start
        self.end = end


@dataclass(frozen=True)
class Shape:
    """The settings that all the blocks of a network share. `Transformer` explains and checks each."""

    dim: int
    heads: int
    feed_forward: int
    activation: Activation
    norms: Norms
    dropout: float
    embedding_dropout: float | None
    attention_dropout: float
    feed_forward_dropout: float
    window: int | None = None  # the size of the sliding window of causal self-attention

    def __post_init__(self) -> None:
        self.require_multiple(2 * self.heads if self.heads % 2 else self.heads)

    def require_multiple(self, multiple: int) -> None:
        """Raise a `UserError` unless `dim` is a multiple of `multiple`."""
        message = f"dim is {self.dim}, but with {self.heads} heads it must be a multiple of {multiple}."
        require(self.dim % multiple == 0, message)

    def input_dropout(self) -> Dropout:
        """Return the embedding dropout, whose rate is `dropout` unless `embedding_dropout` is set."""
        return Dropout(self.dropout if self.embedding_dropout is None else self.embedding_dropout)

    def norm(self, kind: Norm) -> nn.Module:
        """Return a `fixed` or `learned` layer norm, or the identity for `absent`."""
        return nn.Identity() if kind == "absent" else nn.LayerNorm(self.dim, elementwise_affine=kind == "learned")


def _angles(start: int, length: int, dim: int, like: Tensor) -> Tensor:
    dtype = torch.promote_types(like.dtype, torch.float32)
    positions = torch.arange(start, start + length, device=like.device, dtype=dtype)
    frequencies = 10000 ** (-torch.arange(0, dim, 2, device=like.device, dtype=dtype) / dim)
    return positions[:, None] * frequencies  # (T, dim / 2)


def sinusoids(start: int, length: int, dim: int, like: Tensor) -> Tensor:
    """Return sinusoidal position encodings (T, dim) from `start` on: sines in even columns, cosines in odd ones."""
    angles = _angles(start, length, dim, like)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1).to(like.dtype)


def rotations(start: int, length: int, dim: int, like: Tensor) -> Tensor:
    """Return the cosines and sines (T, dim / 2, 2) of rotary embeddings, from position `start` on.

    They come as complex numbers (T, dim / 2), except under `torch.compile` and on MPS, which lack full support.
    """
    angles = _angles(start, length, dim, like)
    cos, sin = angles.cos(), angles.sin()
    real = torch.compiler.is_compiling() or like.device.type == "mps"
    return torch.stack([cos, sin], -1) if real else torch.complex(cos, sin)


def rotate(x: Tensor, rotation: Tensor) -> Tensor:
    """Rotate each pair of neighbouring features of `x` (..., T, dim) by its position's angle in `rotation`."""
    pairs = at_least_float32(x).unflatten(-1, (-1, 2))
    if rotation.is_complex():  # one product, where the formula below takes seven passes
        rotated = torch.view_as_real(torch.view_as_complex(pairs) * rotation)
    else:
        a, b = pairs.unbind(-1)
        cos, sin = rotation.unbind(-1)
        rotated = torch.stack([a * cos - b * sin, a * sin + b * cos], -1)
    stays_precise = x.is_cpu and torch.is_autocast_enabled("cpu")  # attention there works in float32
    return rotated.flatten(-2) if stays_precise else rotated.flatten(-2).to(x.dtype)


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
        self.heads = heads
        self.dropout = Dropout(dropout)
        self.output = nn.Linear(dim, dim, bias=False)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool = False) -> Tensor:
        """Return the attention output (B, H, T, D / H). Override this method to change the formula.

        Args:
            query: (B, H, T, D / H) The queries.
            key: (B, H, S, D / H) The keys.
            value: (B, H, S, D / H) The values.
            mask: True where a query may attend to a key, or None for all keys. It broadcasts to (B, H, T, S).
            causal: Apply a causal mask instead of `mask`: each query attends to its own position and earlier ones.
        """
        return attend(query, key, value, mask, causal, self.dropout.p if self.training else 0.0)


class SelfAttention(_Attention):
    """Multi-head self-attention. If `causal`, a position sees no later one, and at most the last `window` ones."""

    def __init__(self, dim: int, heads: int, dropout: float, causal: bool, window: int | None = None) -> None:
        super().__init__(dim, heads, dropout)
        self.causal = causal
        self.window = window
        self.query_key_value = nn.Linear(dim, 3 * dim, bias=False)

    def project(
        self, x: Tensor, packing: Packing, rotation: Tensor | None = None, cache: KeysValues | None = None
    ) -> tuple[Tensor, KeysValues]:
        """Return the queries for `x` (N, D), and the KV cache extended by the keys and values of `x`."""
        query, key, value = packing.split_heads(self.query_key_value(x), 3, self.heads)
        if rotation is not None:
            query, key = rotate(query, rotation), rotate(key, rotation)
        if cache is not None:
            key, value = append(cache[0], key), append(cache[1], value)
        return query, (key, value)

    def forward(
        self, x: Tensor, packing: Packing, rotation: Tensor | None = None, cache: KeysValues | None = None
    ) -> tuple[Tensor, KeysValues]:
        """Return the output (N, D) for `x` (N, D), and the KV cache extended by the keys and values of `x`."""
        query, extended = self.project(x, packing, rotation, cache)
        queries, keys = query.shape[2], extended[0].shape[2]
        slides = self.window is not None and keys > self.window
        mask = None
        if not self.causal and packing.mask is not None:
            mask = packing.mask[:, None, None]
        elif self.causal and (slides or (cache is not None and queries > 1)):
            mask = causal_mask(queries, keys, x.device, self.window)
        mixed = self.attend(query, *extended, mask, causal=self.causal and cache is None and mask is None)
        return self.output(packing.merge_heads(mixed)), extended


class CrossAttention(_Attention):
    """Multi-head cross-attention from the target to the encoded source."""

    def __init__(self, dim: int, heads: int, dropout: float) -> None:
        super().__init__(dim, heads, dropout)
        self.query = nn.Linear(dim, dim, bias=False)
        self.key_value = nn.Linear(dim, 2 * dim, bias=False)

    def project(self, source: Tensor, packing: Packing) -> KeysValues:
        """Project the encoded source (N, D) to keys and values, once for all decoding steps."""
        key, value = packing.split_heads(self.key_value(source), 2, self.heads)
        return key, value

    def forward(self, x: Tensor, packing: Packing, source: KeysValues, source_mask: Tensor) -> Tensor:
        """Return the output (N, D) for `x` (N, D). A sentence's beams share its keys, as further queries."""
        query = packing.split_heads(self.query(x), 1, self.heads, len(source_mask)).squeeze(0)  # (B, H, K * T, D / H)
        return self.output(packing.merge_heads(self.attend(query, *source, source_mask[:, None, None])))


class FeedForward(nn.Module):
    """The position-wise feed-forward layer: two linear maps around an activation, and a third, gated, for `swiglu`."""

    def __init__(self, dim: int, width: int, activation: Activation, dropout: float) -> None:
        super().__init__()
        self.activation = activation
        self.expand = nn.Linear(dim, width, bias=False)
        self.gated = nn.Linear(dim, width, bias=False) if activation == "swiglu" else None
        self.dropout = Dropout(dropout)
        self.output = nn.Linear(width, dim, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        inner = _ACTIVATIONS[self.activation](self.expand(x))
        if self.gated is not None:
            inner = inner * self.gated(x)
        return self.output(self.dropout(inner))


class Block(nn.Module):
    """A Transformer layer: self-attention, optional cross-attention, and a feed-forward layer.

    Each sublayer computes `after(x + dropout(sublayer(before(x))))`, where either norm may be absent.
    """

    def __init__(self, shape: Shape, attention: SelfAttention, cross: CrossAttention | None = None) -> None:
        super().__init__()
        sublayers = range(2 if cross is None else 3)
        self.attention = attention
        self.cross = cross
        self.feed_forward = FeedForward(shape.dim, shape.feed_forward, shape.activation, shape.feed_forward_dropout)
        self.before = nn.ModuleList(shape.norm(shape.norms.before) for _ in sublayers)
        self.after = nn.ModuleList(shape.norm(shape.norms.after) for _ in sublayers)
        self.dropout = Dropout(shape.dropout)

    def forward(
        self,
        x: Tensor,
        packing: Packing,
        rotation: Tensor | None = None,
        cache: KeysValues | None = None,
        source: tuple[KeysValues, Tensor] | None = None,
    ) -> tuple[Tensor, KeysValues]:
        """Return the output (N, D) for the packed `x` (N, D), and the self-attention `cache` with `x` added.

        `rotation` gives rotary positions. `source` holds the source's keys and values, and its mask (B, S).
        """
        before, after = list(self.before), list(self.after)
        attended, extended = self.attention(before[0](x), packing, rotation, cache)
        x = after[0](x + self.dropout(attended))
        if self.cross is not None and source is not None:
            x = after[1](x + self.dropout(self.cross(before[1](x), packing, *source)))
        x = after[-1](x + self.dropout(self.feed_forward(before[-1](x))))
        return x, extended


class BlockFactory:
    """The factory methods by which our Transformers make their layers. Override one to use a class of your own."""

    shape: Shape

    def make_block(self, causal: bool = True, cross: bool = False) -> Block:
        """Return a `Block`. An encoder's is not `causal`, and a translator's decoder has `cross`-attention."""
        return Block(self.shape, self.make_attention(causal), self.make_cross_attention() if cross else None)

    def make_attention(self, causal: bool) -> SelfAttention:
        """Return a block's self-attention."""
        return SelfAttention(self.shape.dim, self.shape.heads, self.shape.attention_dropout, causal, self.shape.window)

    def make_cross_attention(self) -> CrossAttention:
        """Return a decoder block's cross-attention."""
        return CrossAttention(self.shape.dim, self.shape.heads, self.shape.attention_dropout)


class Memory(NamedTuple):
    """The encoder's output as cross-attention keys and values for each decoder block, and the source mask (B, S)."""

    blocks: list[KeysValues]
    mask: Tensor


class Stack(nn.Module):
    """A stack of Transformer blocks with position encodings: an encoder, a decoder or a language model."""

    def __init__(self, shape: Shape, positions: Positions, blocks: list[Block]) -> None:
        super().__init__()
        if positions == "rotary":
            shape.require_multiple(2 * shape.heads)
        self.dim = shape.dim
        self.heads = shape.heads
        self.positions = positions
        self.places = nn.Embedding(_LEARNED_POSITIONS, shape.dim) if positions == "learned" else None
        self.start = shape.norm(shape.norms.start)
        self.dropout = shape.input_dropout()
        self.blocks = nn.ModuleList(blocks)
        self.end = shape.norm(shape.norms.end)

    def position_embeddings(self, start: int, length: int, like: Tensor) -> Tensor | None:
        """Return the learned or sinusoidal position embeddings (T, D) from `start` on, or None for other kinds."""
        if self.places is not None:
            positions = torch.arange(start, start + length, device=like.device)
            return self.places(positions.clamp(max=_LEARNED_POSITIONS - 1))
        return sinusoids(start, length, self.dim, like) if self.positions == "sinusoidal" else None

    def forward(
        self, x: Tensor, packing: Packing, caches: list[KeysValues] | None = None, memory: Memory | None = None
    ) -> tuple[Tensor, list[KeysValues]]:
        """Return the packed output (N, D) for the input vectors `x` (B, T, D), and each block's cache."""
        start = caches[0][0].shape[2] if caches else 0
        length = x.shape[1]
        x = x * self.dim**0.5
        if (positions := self.position_embeddings(start, length, x)) is not None:
            x = x + positions
        rotation = rotations(start, length, self.dim // self.heads, x) if self.positions == "rotary" else None
        x = self.dropout(self.start(packing.pack(x)))
        extended = []
        for number, block in enumerate(self.blocks):
            source = None if memory is None else (memory.blocks[number], memory.mask)
            x, cache = block(x, packing, rotation, caches[number] if caches else None, source)
            extended.append(cache)
        return self.end(x), extended
