"""The Transformer encoder-decoder."""

import numpy as np
from torch import Tensor

from lit_seq.errors import require_not_negative, require_positive
from lit_seq.kernels.attention import select_with_room
from lit_seq.kernels.packing import Packing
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
        self.encoder = Stack(shape, positions, [Block(shape, causal=False, cross=False) for _ in range(encoder_layers)])
        self.decoder = Stack(shape, positions, [Block(shape, causal=True, cross=True) for _ in range(decoder_layers)])
        initialize(self, init)
        self._first_norms = self._norms() if init == "torch" else None

    def _norms(self) -> list[float]:
        return [weight.detach().cpu().double().norm().item() for weight in self.parameters()]

    def is_as_torch_made_it(self) -> bool:
        """Whether no `init` was chosen, and no weight has been set, added or frozen since."""
        first, now = self._first_norms, self._norms()
        is_same = first is not None and len(first) == len(now) and np.allclose(first, now)
        return is_same and all(weight.requires_grad for weight in self.parameters())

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
