"""The Transformer encoder-decoder."""

import numpy as np
from torch import Tensor

from lit_seq.kernels.attention import select_into_buffer
from lit_seq.kernels.packing import Packing
from lit_seq.layers.interfaces import EncoderDecoder, Init, Output, State, initialize, map_state
from lit_seq.layers.transformer_layers import Activation, BlockFactory, Memory, Norms, Positions, Shape, Stack
from lit_seq.part import Fraction, NonNegative, Positive, default


class Transformer(EncoderDecoder, BlockFactory):
    """The Transformer (Vaswani et al. 2017): by default with pre-norm, rotary positions and SwiGLU, and no biases.

    Args:
        dim: The model width.
        encoder_layers: The number of encoder layers.
        decoder_layers: The number of decoder layers.
        heads: The number of attention heads, which must divide `dim`.
        feed_forward: The inner width of the feed-forward layers.
        activation: The activation function of the feed-forward layers.
        positions: The kind of positional encoding.
        dropout: The dropout rate on each sublayer's output.
        embedding_dropout: The dropout rate on the input embeddings; by default `dropout`.
        attention_dropout: The dropout rate on the attention weights.
        feed_forward_dropout: The dropout rate inside the feed-forward layers.
        dropout_warmup: Training raises dropout from zero to its full rate over this many epochs. A model does not
            overfit in its first epochs, so one setting suits short runs and long ones.
        norms: Where the layer norms are; by default before each sublayer and at the end of each stack.
        init: The initialisation scheme of the weight matrices.
    """

    runs_in_bfloat16 = True

    def __init__(
        self,
        dim: Positive[int] = 128,
        encoder_layers: Positive[int] = 3,
        decoder_layers: Positive[int] = 2,
        heads: Positive[int] = 4,
        feed_forward: Positive[int] = 320,
        activation: Activation = "swiglu",
        positions: Positions = "rotary",
        dropout: Fraction = 0.3,
        embedding_dropout: Fraction | None = None,
        attention_dropout: Fraction = 0.0,
        feed_forward_dropout: Fraction = 0.0,
        dropout_warmup: NonNegative[float] = 20,
        norms: Norms = default(Norms),
        init: Init = "torch",
    ) -> None:
        super().__init__()
        dropouts = (dropout, embedding_dropout, attention_dropout, feed_forward_dropout)
        self.shape = shape = Shape(dim, heads, feed_forward, activation, norms, *dropouts)
        self.dim = dim
        self.dropout_warmup = dropout_warmup
        encoder_blocks = [self.make_block(causal=False, cross=False) for _ in range(encoder_layers)]
        self.encoder = Stack(shape, positions, encoder_blocks)
        decoder_blocks = [self.make_block(causal=True, cross=True) for _ in range(decoder_layers)]
        self.decoder = Stack(shape, positions, decoder_blocks)
        initialize(self, init)
        self._initial_norms = self._weight_norms() if init == "torch" else None

    def _weight_norms(self) -> dict[str, float]:
        weights = {name: weight for name, weight in self.named_parameters() if weight.requires_grad}
        return {name: weight.detach().cpu().double().norm().item() for name, weight in weights.items()}

    def has_default_weights(self) -> bool:
        """Whether no `init` was chosen, and no weight has been set, removed or frozen since. Adding one is fine."""
        if self._initial_norms is None:
            return False
        now = self._weight_norms()
        return all(name in now and np.isclose(norm, now[name]) for name, norm in self._initial_norms.items())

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
        return map_state(lambda cached: select_into_buffer(cached, rows), state)
