"""The Transformer as a language model."""

from torch import Tensor

from lit_seq.kernels.packing import Packing
from lit_seq.layers.interfaces import Backbone, Init, Output, State, initialize
from lit_seq.layers.transformer_layers import Activation, BlockFactory, Norms, Shape, Stack, rotate, rotations
from lit_seq.part import Fraction, NonNegative, Positive, default


class CausalTransformer(Backbone, BlockFactory):
    """A Transformer with rotary positions, in which each token attends to the last `context` ones.

    Its state is a sliding-window KV cache, so it handles text of any length at a fixed cost per token.

    Args:
        dim: The model dimension.
        layers: The number of layers.
        context: The attention window in tokens, including the current one. It should not exceed the training length.
        heads: The number of attention heads, which must divide `dim`.
        feed_forward: The inner width of the feed-forward layers.
        activation: The activation function of the feed-forward layers.
        dropout: The dropout rate on each sublayer's output.
        embedding_dropout: The dropout rate on the embeddings; by default `dropout`.
        attention_dropout: The dropout rate on the attention weights.
        feed_forward_dropout: The dropout rate inside the feed-forward layers.
        dropout_warmup: The number of epochs over which dropout rises from 0 to its full rate.
        norms: The placement of the layer norms, such as pre-norm or post-norm.
        init: The weight initialisation.
    """

    _fixed = ("dim", "context")
    runs_in_bfloat16 = True

    def __init__(
        self,
        dim: Positive[int] = 192,
        layers: Positive[int] = 2,
        context: Positive[int] = 64,
        heads: Positive[int] = 4,
        feed_forward: Positive[int] = 384,
        activation: Activation = "swiglu",
        dropout: Fraction = 0.4,
        embedding_dropout: Fraction | None = None,
        attention_dropout: Fraction = 0.0,
        feed_forward_dropout: Fraction = 0.0,
        dropout_warmup: NonNegative[float] = 12,
        norms: Norms = default(Norms),
        init: Init = "torch",
    ) -> None:
        super().__init__()
        dropouts = (dropout, embedding_dropout, attention_dropout, feed_forward_dropout)
        self.shape = shape = Shape(dim, heads, feed_forward, activation, norms, *dropouts, window=context)
        self.dim = dim
        self.context = context
        self.dropout_warmup = dropout_warmup
        self.stack = Stack(shape, "rotary", [self.make_block() for _ in range(layers)])
        initialize(self, init)

    def forward(self, x: Tensor, state: State) -> Output:
        packing = Packing(x.shape)
        hidden, caches = self.stack(x, packing, state)
        if (stale := caches[0][0].shape[2] - self.context + 1) > 0:
            back = rotations(-stale, 1, self.dim // self.stack.heads, x)  # the oldest key kept is at position 0
            caches = [(rotate(keys[:, :, stale:], back), values[:, :, stale:]) for keys, values in caches]
        return Output(packing.unpack(hidden), caches)
