"""The Transformer encoder-decoder."""

from typing import Literal, NamedTuple, cast

from torch import Tensor, nn

from lit_seq.errors import require, require_choice, require_fraction, require_not_negative, require_positive
from lit_seq.layers.attention import CrossAttention, KeysValues, SelfAttention
from lit_seq.layers.block import Block
from lit_seq.layers.dropout import Dropout
from lit_seq.layers.feed_forward import Activation, FeedForward
from lit_seq.layers.packing import Packing
from lit_seq.layers.positions import rotations, sinusoids
from lit_seq.layers.state import State
from lit_seq.models.interfaces import EncoderDecoder, Output


class Memory(NamedTuple):
    """The source as each decoder layer reads it, and its mask (B, S)."""

    layers: list[KeysValues]
    mask: Tensor


class Transformer(EncoderDecoder):
    """The Transformer (Vaswani et al. 2017), with the norm before each sublayer and no biases in linear maps.

    Args:
        dim: The width.
        encoder_layers: The encoder's depth.
        decoder_layers: The decoder's depth.
        heads: Attention heads; they must divide `dim`.
        feed_forward: The inner width of the feed-forward layers.
        activation: Their activation.
        positions: How word order is marked.
        dropout: The share dropped from each sublayer's output.
        embedding_dropout: The share dropped from the input vectors; by default `dropout`.
        attention_dropout: The share of attention weights dropped.
        feed_forward_dropout: The share dropped inside the feed-forward layers.
        dropout_warmup: Training raises dropout from none to its full rate over this many passes over the data. Text
            that has hardly been repeated is not yet overfitted, so one setting suits short runs and long ones.
    """

    def __init__(
        self,
        dim: int = 128,
        encoder_layers: int = 3,
        decoder_layers: int = 2,
        heads: int = 4,
        feed_forward: int = 320,
        activation: Activation = "swiglu",
        positions: Literal["rotary", "sinusoidal", "none"] = "rotary",
        dropout: float = 0.3,
        embedding_dropout: float | None = None,
        attention_dropout: float = 0.0,
        feed_forward_dropout: float = 0.0,
        dropout_warmup: float = 20,
    ) -> None:
        super().__init__()
        require_positive(dim=dim, heads=heads, feed_forward=feed_forward)
        require_positive(encoder_layers=encoder_layers, decoder_layers=decoder_layers)
        require_fraction(attention_dropout=attention_dropout)
        require_not_negative(dropout_warmup=dropout_warmup)
        require_choice("positions", positions, "sinusoidal", "rotary", "none")
        multiple = 2 * heads if positions == "rotary" or heads % 2 else heads
        require(dim % multiple == 0, f"dim is {dim}, but with {heads} heads it must be a multiple of {multiple}.")
        self.dim, self.heads, self.positions, self.dropout_warmup = dim, heads, positions, dropout_warmup

        def block(decoder: bool) -> Block:
            return Block(
                SelfAttention(dim, heads, attention_dropout, causal=decoder),
                CrossAttention(dim, heads, attention_dropout) if decoder else None,
                FeedForward(dim, feed_forward, activation, feed_forward_dropout),
                dim,
                dropout,
            )

        self.embedding_dropout = Dropout(dropout if embedding_dropout is None else embedding_dropout)
        self.encoder = nn.ModuleList(block(decoder=False) for _ in range(encoder_layers))
        self.decoder = nn.ModuleList(block(decoder=True) for _ in range(decoder_layers))
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(dim), nn.LayerNorm(dim)

    def _enter(self, x: Tensor, packing: Packing, start: int) -> tuple[Tensor, Tensor | None]:
        """Return the packed input (N, D) of a stack, and the rotary turns if those mark the positions."""
        length = x.shape[1]
        x = x * self.dim**0.5
        if self.positions == "sinusoidal":
            x = x + sinusoids(start, length, self.dim, x)
        turns = rotations(start, length, self.dim // self.heads, x) if self.positions == "rotary" else None
        return self.embedding_dropout(packing.pack(x)), turns

    def encode(self, x: Tensor, mask: Tensor) -> Memory:
        packing = Packing(x.shape, mask)
        x, turns = self._enter(x, packing, start=0)
        for block in self.encoder:
            x, _ = block(x, packing, turns)
        x = self.encoder_norm(x)
        return Memory([cast(CrossAttention, block.cross).remember(x, packing) for block in self.decoder], mask)

    def decode(self, y: Tensor, memory: Memory, state: State = None, mask: Tensor | None = None) -> Output:
        packing = Packing(y.shape, mask)
        y, turns = self._enter(y, packing, start=state[0][0].shape[2] if state else 0)
        caches = []
        for block, source, cache in zip(self.decoder, memory.layers, state or [None] * len(self.decoder), strict=True):
            y, cache = block(y, packing, turns, cache, (source, memory.mask))
            caches.append(cache)
        return Output(packing.unpack(self.decoder_norm(y)), caches)
