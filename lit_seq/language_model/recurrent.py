"""Recurrent language models: plain ones, the AWD-LSTM, the QRNN and the relational memory core.

The AWD-LSTM and the QRNN are regularised as by Merity et al. (2018). The relational memory core follows Santoro et al.
2018, "Relational Recurrent Neural Networks".
"""

from typing import Annotated, Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_seq.layers.dropout import Dropout, LockedDropout
from lit_seq.layers.interfaces import Backbone, Init, Output, State, initialize, map_state
from lit_seq.layers.transformer_layers import FeedForward, attend
from lit_seq.part import Fraction, NonNegative, Positive, Range

Depth = Annotated[int, Range(ge=1, le=100_000)]


class _ResidualFeedForward(nn.Module):
    """A pre-norm residual SwiGLU sublayer. Its output is scaled down to the magnitude of a recurrent layer's."""

    def __init__(self, dim: int, width: int, dropout: float, init: Init) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(dim)
        self.dropout = Dropout(dropout)
        self.feed_forward = FeedForward(dim, width, "swiglu", dropout)
        initialize(self, init)
        nn.init.zeros_(self.feed_forward.output.weight)

    def forward(self, x: Tensor) -> Tensor:
        return x + 0.2 * self.feed_forward(self.dropout(self.norm(x)))


class Recurrent(Backbone):
    """A stack of recurrent layers, with dropout before, between and after them.

    Args:
        dim: The size of the embeddings and of the last layer's hidden state.
        layers: The number of recurrent layers.
        hidden: The hidden size of all layers but the last; by default `dim`.
        dropout: The dropout rate on the embeddings, between layers and on the output.
        dropout_warmup: The number of epochs over which dropout rises from 0 to its full rate.
        norm: Apply layer normalisation to the output.
        init: The weight initialisation, such as `orthogonal` (Saxe et al. 2014).
        feed_forward: The inner width of a residual SwiGLU layer after the last recurrent one, if any.
    """

    layer: type[nn.LSTM | nn.GRU | nn.RNN]
    runs_in_bfloat16 = True

    def __init__(
        self,
        dim: Positive[int] = 256,
        layers: Depth = 1,
        hidden: Positive[int] | None = None,
        dropout: Fraction = 0.5,
        dropout_warmup: NonNegative[float] = 12,
        norm: bool = True,
        init: Init = "torch",
        feed_forward: Positive[int] | None = None,
    ) -> None:
        super().__init__()
        self.dim = dim
        self.dropout_warmup = dropout_warmup
        widths = [dim, *[hidden or dim] * (layers - 1), dim]
        self.layers = nn.ModuleList(self.make_layer(widths[n], widths[n + 1], first=n == 0) for n in range(layers))
        self.dropout = self.output_dropout = Dropout(dropout)
        self.input_dropouts = nn.ModuleList([self.dropout] * layers)
        self.norm = nn.LayerNorm(dim) if norm else nn.Identity()
        initialize(self, init)
        self.top = _ResidualFeedForward(dim, feed_forward, dropout, init) if feed_forward else nn.Identity()

    def make_layer(self, inputs: int, outputs: int, first: bool) -> nn.Module:
        """Build one recurrent layer with these input and output sizes. `first` is true for the bottom layer."""
        return self.layer(inputs, outputs, batch_first=True)

    def run_layer(self, layer: Any, x: Tensor, state: State) -> tuple[Tensor, State]:
        """Run a layer over `x` (B, T, D). torch's layers have the batch on axis 1 of their state."""
        # Under autocast, cuDNN would run in float16 without a loss scaler, and oneDNN fails on some processors.
        with torch.autocast(x.device.type, enabled=False):
            x, state = layer(x, map_state(lambda tensor: tensor[None], state))
        return x, map_state(lambda tensor: tensor[0], state)

    def penalties(self, raw: Tensor, dropped: Tensor) -> dict[str, Tensor]:
        """Return regularisation terms (B, T) for the last layer's output, `raw` before norm and dropout."""
        return {}

    def forward(self, x: Tensor, state: State) -> Output:
        states = []
        for number, (layer, dropout) in enumerate(zip(self.layers, self.input_dropouts, strict=True)):
            x, layer_state = self.run_layer(layer, dropout(x), state[number] if state else None)
            states.append(layer_state)
        hidden = self.output_dropout(self.norm(self.top(x)))
        return Output(hidden, states, self.penalties(x, hidden))


class LSTM(Recurrent):
    """Long short-term memory (Hochreiter and Schmidhuber 1997)."""

    layer = nn.LSTM


class GRU(Recurrent):
    """Gated recurrent units (Cho et al. 2014)."""

    layer = nn.GRU


class Elman(Recurrent):
    """The plain tanh network (Elman 1990)."""

    layer = nn.RNN


class Regularized(Recurrent):
    """A recurrent stack with AWD-LSTM's regularisers: DropConnect, locked (variational) dropout, AR and TAR.

    Args:
        dim: The size of the embeddings and of the last layer's hidden state.
        layers: The number of recurrent layers.
        hidden: The hidden size of all layers but the last; by default `dim`.
        input_dropout: The locked dropout rate on the embeddings, with one mask for all time steps of a chunk.
        dropout: The locked dropout rate between layers. A `feed_forward` layer uses it for ordinary dropout.
        output_dropout: The locked dropout rate on the last layer's output.
        weight_dropout: The DropConnect rate on the recurrent weights.
        activation_penalty: The weight of activation regularisation (AR), the mean square of the dropped output.
        temporal_penalty: The weight of temporal AR (TAR), the mean square of the output's change between tokens.
        dropout_warmup: The number of epochs over which dropout rises from 0 to its full rate.
        norm: Apply layer normalisation to the output.
        init: The weight initialisation, such as `orthogonal` (Saxe et al. 2014).
        feed_forward: The inner width of a residual SwiGLU layer after the last recurrent one, if any.
    """

    may_change_on_resume = ("input_dropout", "output_dropout", "weight_dropout")
    may_change_on_fine_tuning = ("activation_penalty", "temporal_penalty")

    def __init__(
        self,
        dim: Positive[int] = 400,
        layers: Depth = 3,
        hidden: Positive[int] | None = None,
        input_dropout: Fraction = 0.4,
        dropout: Fraction = 0.25,
        output_dropout: Fraction = 0.4,
        weight_dropout: Fraction = 0.5,
        activation_penalty: NonNegative[float] = 2.0,
        temporal_penalty: NonNegative[float] = 1.0,
        dropout_warmup: NonNegative[float] = 0,
        norm: bool = False,
        init: Init = "torch",
        feed_forward: Positive[int] | None = None,
    ) -> None:
        super().__init__(dim, layers, hidden, 0.0, dropout_warmup, norm, init)
        if feed_forward:
            self.top = _ResidualFeedForward(dim, feed_forward, dropout, init)
        self.input_dropouts = nn.ModuleList(map(LockedDropout, [input_dropout, *[dropout] * (layers - 1)]))
        self.output_dropout = LockedDropout(output_dropout)
        self.weight_dropout = Dropout(weight_dropout)
        self.activation_penalty = activation_penalty
        self.temporal_penalty = temporal_penalty

    def penalties(self, raw: Tensor, dropped: Tensor) -> dict[str, Tensor]:
        if not self.training or not (self.activation_penalty or self.temporal_penalty):
            return {}
        activations = dropped if isinstance(self.norm, nn.Identity) else raw  # a norm's output has a fixed size
        return {
            "activation_penalty": self.activation_penalty * activations.square().mean(2),
            "temporal_penalty": self.temporal_penalty * raw.diff(dim=1, prepend=raw[:, :1]).square().mean(2),
        }


class AWDLSTM(Regularized):
    """The weight-dropped LSTM (Merity et al. 2018). It passes the dropped weights to an unmodified `nn.LSTM`."""

    layer = nn.LSTM

    def run_layer(self, layer: Any, x: Tensor, state: State) -> tuple[Tensor, State]:
        dropped = {"weight_hh_l0": self.weight_dropout(layer.weight_hh_l0)}
        return super().run_layer(lambda *inputs: torch.func.functional_call(layer, dropped, inputs), x, state)


class QRNN(Regularized):
    """The quasi-recurrent network (Bradbury et al. 2017). Its first layer also sees the previous input."""

    def make_layer(self, inputs: int, outputs: int, first: bool) -> nn.Module:
        return nn.Linear(2 * inputs if first else inputs, 3 * outputs)

    def run_layer(self, layer: Any, x: Tensor, state: State) -> tuple[Tensor, State]:
        cell, last = state or (x.new_zeros(len(x), layer.out_features // 3), torch.zeros_like(x[:, :1]))
        window = torch.cat([x, torch.cat([last, x[:, :-1]], 1)], 2) if layer is self.layers[0] else x
        gates = F.linear(window, self.weight_dropout(layer.weight), layer.bias).to(cell.dtype)
        candidates, input_gates, output_gates = gates.chunk(3, 2)
        cells = []
        for candidate, input_gate in zip(candidates.tanh().unbind(1), input_gates.sigmoid().unbind(1), strict=True):
            cell = cell.lerp(candidate, input_gate)  # fo-pooling, with a forget gate of 1 - input_gate
            cells.append(cell)
        return output_gates.sigmoid() * torch.stack(cells, 1), (cell, x[:, -1:])


class RelationalMemory(Backbone):
    """A recurrent memory of several slots, which attend to each other and to each new input.

    Each layer of the MLP has its own weights, and each slot is normalised by itself.

    Args:
        dim: The size of the embeddings and of the output.
        slots: The number of memory slots.
        heads: The number of attention heads. A slot has size `heads * head_dim`.
        head_dim: The size of each head's values.
        key_dim: The size of each head's queries and keys.
        blocks: The number of times that attention and the MLP are applied at each time step.
        mlp_layers: The number of layers in the MLP.
        gates: Whether there is an input and a forget gate per `unit` or per `slot`.
        dropout: The dropout rate on the input and on the output.
        dropout_warmup: The number of epochs over which dropout rises from 0 to its full rate.
        init: The weight initialisation, such as `orthogonal` (Saxe et al. 2014).
    """

    _fixed = ("dim", "slots", "heads")
    runs_in_bfloat16 = True

    def __init__(
        self,
        dim: Positive[int] = 192,
        slots: Positive[int] = 1,
        heads: Positive[int] = 4,
        head_dim: Positive[int] = 48,
        key_dim: Positive[int] = 16,
        blocks: Positive[int] = 1,
        mlp_layers: Positive[int] = 2,
        gates: Literal["unit", "slot"] = "unit",
        dropout: Fraction = 0.4,
        dropout_warmup: NonNegative[float] = 12,
        init: Init = "torch",
    ) -> None:
        super().__init__()
        self.dim = dim
        self.slots = slots
        self.heads = heads
        self.blocks = blocks
        self.dropout_warmup = dropout_warmup
        self.width = width = heads * head_dim
        self._sizes = [key_dim, key_dim, head_dim]
        projected = heads * sum(self._sizes)
        gated = 2 * width if gates == "unit" else 2
        self.input = nn.Linear(dim, width)
        self.dropout = Dropout(dropout)
        self.query_key_value = nn.Sequential(nn.Linear(width, projected), nn.LayerNorm(projected))
        layers = [layer for _ in range(mlp_layers) for layer in (nn.Linear(width, width), nn.ReLU())]
        self.mlp = nn.Sequential(*layers[:-1])
        self.attention_norm = nn.LayerNorm(width)
        self.mlp_norm = nn.LayerNorm(width)
        self.input_gates = nn.Linear(width, gated)
        self.memory_gates = nn.Linear(width, gated, bias=False)
        with torch.no_grad():
            self.input_gates.bias.zero_()[gated // 2 :] = 1  # a forget-gate bias of 1
        self.output = nn.Linear(slots * width, dim)
        initialize(self, init)

    def initial_state(self, x: Tensor) -> Tensor:
        return torch.eye(self.slots, self.width, dtype=x.dtype, device=x.device).repeat(len(x), 1, 1)

    def forward(self, x: Tensor, state: Tensor) -> Output:
        x = self.input(self.dropout(x * self.dim**0.5))
        memory = state
        memories = []
        for row, input_logits in zip(x.split(1, 1), self.input_gates(x).split(1, 1), strict=True):
            input_gate, forget_gate = (input_logits + self.memory_gates(memory.tanh())).sigmoid().chunk(2, 2)
            memory = input_gate * self._attend(torch.cat([memory, row], 1)).tanh() + forget_gate * memory
            memories.append(memory.flatten(1))
        return Output(self.dropout(self.output(torch.stack(memories, 1))), memory)

    def _attend(self, rows: Tensor) -> Tensor:
        """Self-attend over the slots and the input (B, slots + 1, width), and return the candidate memory."""
        for block in range(self.blocks, 0, -1):
            heads = self.query_key_value(rows).unflatten(2, (self.heads, -1)).transpose(1, 2)
            query, key, value = heads.split(self._sizes, 3)
            if block == 1:  # nothing reads the input's row after this
                rows, query = rows[:, :-1], query[:, :, :-1]
            rows = self.attention_norm(rows + attend(query, key, value, None).transpose(1, 2).flatten(2))
            rows = self.mlp_norm(rows + self.mlp(rows))
        return rows
