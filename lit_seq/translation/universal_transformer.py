"""The Universal Transformer: Dehghani et al. 2019."""

from typing import Annotated, Literal, NamedTuple

import torch
from torch import Tensor, nn

from lit_seq.kernels.packing import Packing
from lit_seq.layers.interfaces import EncoderDecoder, Init, Output, State, initialize
from lit_seq.layers.transformer_layers import Activation, Block, BlockFactory, KeysValues, Norms, Shape, sinusoids
from lit_seq.part import Fraction, NonNegative, Part, Positive, Range, default


class Halting(Part):
    """Adaptive computation time (Graves 2016). A position still running at the last step is forced to halt there.

    Args:
        rule: The output is the weighted sum of the steps (`accumulated`), or moves towards each step by its weight
            (`basic`, as in tensor2tensor).
        threshold: A position halts once its halting probabilities sum to more than this.
        cost: The weight of the ponder cost, which is the depth plus the last step's weight.
    """

    may_change_on_fine_tuning = ("cost",)

    def __init__(
        self,
        rule: Literal["accumulated", "basic"] = "accumulated",
        threshold: Annotated[float, Range(gt=0, le=1)] = 0.99,
        cost: NonNegative[float] = 0.01,
    ) -> None:
        self.rule = rule
        self.threshold = threshold
        self.cost = cost


class Ponder:
    """The state of adaptive computation time for N positions, updated step by step.

    Attributes:
        output: (N, D) The mixture of the steps so far.
        running: (N, 1) Which positions take the next step.
        depth: (N, 1) The number of steps that each position has taken.
        remainder: (N, 1) The weight of each position's last step, once it has halted.
    """

    def __init__(self, halting: Halting, like: Tensor) -> None:
        self._halting = halting
        self.output = torch.zeros_like(like)
        self._total = self.depth = self.remainder = like.new_zeros(len(like), 1)
        self.running = torch.ones_like(self.depth, dtype=torch.bool)

    def step(self, probability: Tensor, hidden: Tensor, last: bool) -> None:
        """Take in a step's halting probabilities (N, 1) and its states (N, D)."""
        halts = self.running & ((self._total + probability > self._halting.threshold) | last)
        weight = torch.where(halts, 1 - self._total, probability) * self.running
        self.output = self.output + weight * (hidden - self.output if self._halting.rule == "basic" else hidden)
        self._total = self._total + weight
        self.remainder = self.remainder + weight * halts
        self.depth = self.depth + self.running
        self.running = self.running & ~halts


class Memory(NamedTuple):
    """The encoder output as cross-attention keys and values, its mask and depths (B, S), and mean ponder cost (B,)."""

    source: KeysValues
    mask: Tensor
    depth: Tensor
    cost: Tensor


def coordinate_embeddings(start: int, length: int, step: int, like: Tensor) -> Tensor:
    """Return position plus timestep embeddings (T, D) for the positions after `start`. Both are counted from 1."""
    return sinusoids(start + 1, length, like.shape[-1], like) + sinusoids(step, 1, like.shape[-1], like)


class _Loop(nn.Module):
    """One block applied recurrently with shared weights, for `steps` steps or until every position halts."""

    def __init__(self, shape: Shape, block: Block, steps: int, halting: Halting | None) -> None:
        super().__init__()
        self.steps = steps
        self.halting = halting
        self.start = shape.norm(shape.norms.start)
        self.dropout = shape.input_dropout()
        self.block = block
        self.end = shape.norm(shape.norms.end)
        if halting is not None:
            self.halting_weight = nn.Parameter(torch.zeros(shape.dim))
            self.halting_bias = nn.Parameter(torch.ones(()))

    def forward(
        self, x: Tensor, packing: Packing, caches: list[KeysValues] | None = None, memory: Memory | None = None
    ) -> tuple[Tensor, list[KeysValues], Tensor, Tensor]:
        """Return the packed output (N, D), a cache for each step, and each position's depth and ponder cost (B, T)."""
        rows, length, dim = x.shape
        start = caches[0][0].shape[2] if caches else 0
        hidden = self.dropout(self.start(packing.pack(x * dim**0.5)))
        extended = []
        ponder = None if self.halting is None else Ponder(self.halting, hidden)
        for step in range(self.steps):
            inputs = hidden + packing.pack(coordinate_embeddings(start, length, step + 1, x).expand(rows, -1, -1))
            cache = caches[step] if caches else None
            if ponder and not self.training and not ponder.running.any():  # later tokens may need this step's KV
                extended.append(self.block.attention.project(self.block.before[0](inputs), packing, cache=cache)[1])
                continue
            output, cache = self.block(inputs, packing, None, cache, memory and memory[:2])
            extended.append(cache)
            hidden = output if ponder is None else torch.where(ponder.running, output, hidden)
            if ponder:
                logit = (inputs * self.halting_weight).sum(1, keepdim=True) + self.halting_bias
                ponder.step(logit.sigmoid(), hidden, last=step + 1 == self.steps)
        if ponder is None:
            return self.end(hidden), extended, x.new_full((rows, length), self.steps), x.new_zeros(rows, length)
        depth, remainder = (packing.unpack(column[:, 0]) for column in (ponder.depth, ponder.remainder))
        return self.end(ponder.output), extended, depth, depth + remainder


class UniversalTransformer(EncoderDecoder, BlockFactory):
    """A Transformer whose encoder and decoder each repeat one block, to a fixed depth or until a position halts.

    A halted position's state is frozen, as the paper says. The ponder cost leaves out padding, and each target token
    bears the mean cost of its own source.

    Args:
        dim: The model width.
        encoder_depth: The number of encoder steps; with `halting`, the maximum.
        decoder_depth: The number of decoder steps; with `halting`, the maximum.
        halting: Adaptive computation time, or none for a fixed depth.
        heads: The number of attention heads, which must divide `dim`.
        feed_forward: The inner width of the feed-forward layers.
        activation: The activation function of the feed-forward layers.
        dropout: The dropout rate on each sublayer's output.
        embedding_dropout: The dropout rate on the input embeddings; by default `dropout`.
        attention_dropout: The dropout rate on the attention weights.
        feed_forward_dropout: The dropout rate inside the feed-forward layers.
        dropout_warmup: Training raises dropout from zero to its full rate over this many epochs.
        norms: Where the layer norms are. The paper has them only `after` each sublayer.
        init: The initialisation scheme of the weight matrices.
    """

    _fixed = ("dim", "halting")
    runs_in_bfloat16 = True

    def __init__(
        self,
        dim: Positive[int] = 128,
        encoder_depth: Positive[int] = 4,
        decoder_depth: Positive[int] = 3,
        halting: Halting | None = None,
        heads: Positive[int] = 4,
        feed_forward: Positive[int] = 384,
        activation: Activation = "swiglu",
        dropout: Fraction = 0.2,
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
        self.halting = halting
        self.encoder = _Loop(shape, self.make_block(causal=False, cross=False), encoder_depth, halting)
        self.decoder = _Loop(shape, self.make_block(causal=True, cross=True), decoder_depth, halting)
        initialize(self, init)

    def encode(self, x: Tensor, mask: Tensor) -> Memory:
        packing = Packing(x.shape, mask)
        x, _, depth, cost = self.encoder(x, packing)
        source = self.decoder.block.cross.project(x, packing)  # type: ignore[union-attr]
        return Memory(source, mask, depth, (cost * mask).sum(1) / mask.sum(1))

    def decode(self, y: Tensor, memory: Memory, state: State = None, mask: Tensor | None = None) -> Output:
        packing = Packing(y.shape, mask)
        hidden, caches, depth, cost = self.decoder(y, packing, state, memory)
        output = Output(packing.unpack(hidden), caches, depths={"source": memory.depth, "target": depth})
        if self.halting is not None:
            source_cost = memory.cost.repeat_interleave(len(y) // len(memory.cost))[:, None]
            output.penalties = {"ponder": self.halting.cost * (cost + source_cost)}
        return output
