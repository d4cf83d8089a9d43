"""The Transformer encoder-decoder."""

import numpy as np
from torch import Tensor

from lit_seq.errors import require_not_negative, require_positive
from lit_seq.kernels.attention import select_with_room
from lit_seq.kernels.packing import Packing
from lit_seq.layers.attention import CrossAttention, SelfAttention
from lit_seq.layers.block import Block, Shape
from lit_seq.layers.feed_forward import Activation
from lit_seq.layers.initialization import Init, initialize
from lit_seq.layers.norms import Norms
from lit_seq.layers.stack import Memory, Positions, Stack
from lit_seq.networks.interfaces import EncoderDecoder, Output
from lit_seq.networks.state import State, map_state
from lit_seq.part import default


class Transformer(EncoderDecoder):
    """The Transformer (Vaswani et al. 2017): by default with pre-norm, rotary positions and SwiGLU, and no biases.

    Args:
        dim: The width.
        encoder_layers: The encoder's depth.
        decoder_layers: The decoder's depth.
        heads: Attention heads; they must divide `dim`.
        feed_forward: The inner width of the feed-forward layers.
        activation: Their activation.
        positions: How word order is marked.
        dropout: The fraction dropped from each sublayer's output.
        embedding_dropout: The fraction dropped from the input vectors; by default `dropout`.
        attention_dropout: The fraction of attention weights dropped.
        feed_forward_dropout: The fraction dropped inside the feed-forward layers.
        dropout_warmup: Training raises dropout from none to its full rate over this many epochs. Text that has hardly
            been repeated is not yet overfitted, so one setting suits short runs and long ones.
        norms: Where the layer norms are; by default before each sublayer and at the end of each stack.
        init: How the matrices start.
    """

    runs_in_bfloat16 = True

    def __init__(
        self,
        dim: int = 128,
        encoder_layers: int = 3,
        decoder_layers: int = 2,
        heads: int = 4,
        feed_forward: int = 320,
        activation: Activation = "swiglu",
        positions: Positions = "rotary",
        dropout: float = 0.3,
        embedding_dropout: float | None = None,
        attention_dropout: float = 0.0,
        feed_forward_dropout: float = 0.0,
        dropout_warmup: float = 20,
        norms: Norms = default(Norms),
        init: Init = "torch",
    ) -> None:
        super().__init__()
        require_positive(encoder_layers=encoder_layers, decoder_layers=decoder_layers)
        require_not_negative(dropout_warmup=dropout_warmup)
        dropouts = (dropout, embedding_dropout, attention_dropout, feed_forward_dropout)
        self.shape = shape = Shape(dim, heads, feed_forward, activation, norms, *dropouts)
        self.dim, self.dropout_warmup = dim, dropout_warmup
        encoder_blocks = [self.make_block(causal=False, cross=False) for _ in range(encoder_layers)]
        self.encoder = Stack(shape, positions, encoder_blocks)
        decoder_blocks = [self.make_block(causal=True, cross=True) for _ in range(decoder_layers)]
        self.decoder = Stack(shape, positions, decoder_blocks)
        initialize(self, init)
        self._first_norms = self._norms() if init == "torch" else None

    def make_block(self, causal: bool, cross: bool) -> Block:
        """Return a layer of the encoder, or with `causal` and `cross` one of the decoder. Override it for your own."""
        return Block(self.shape, self.make_attention(causal), self.make_cross_attention() if cross else None)

    def make_attention(self, causal: bool) -> SelfAttention:
        """Return a block's self-attention. Override it for your own."""
        return SelfAttention(self.dim, self.shape.heads, self.shape.attention_dropout, causal)

    def make_cross_attention(self) -> CrossAttention:
        """Return a decoder block's attention to the source. Override it for your own."""
        return CrossAttention(self.dim, self.shape.heads, self.shape.attention_dropout)

    def _norms(self) -> dict[str, float]:
        weights = {name: weight for name, weight in self.named_parameters() if weight.requires_grad}
        return {name: weight.detach().cpu().double().norm().item() for name, weight in weights.items()}

    def has_default_weights(self) -> bool:
        """Whether no `init` was chosen, and no weight has been set, removed or frozen since. Adding one is fine."""
        if self._first_norms is None:
            return False
        now = self._norms()
        return all(name in now and np.isclose(norm, now[name]) for name, norm in self._first_norms.items())

    def encode(self, x: Tensor, mask: Tensor) -> Memory:
        packing = Packing(x.shape, mask)
        x, _ = self.encoder(x, packing)
        blocks = self.decoder.blocks
        return Memory([block.cross.project(x, packing) for block in blocks], mask)  # type: ignore[union-attr, operator]

    def decode(self, y: Tensor, memory: Memory, state: State = None, mask: Tensor | None = None) -> Output:
        packing = Packing(y.shape, mask)
        y, caches = self.decoder(y, packing, state, memory)
        return Output(packing.unpack(y), caches)

    def select(self, state: State, rows: Tensor) -> State:
        return map_state(lambda cached: select_with_room(cached, rows), state)
