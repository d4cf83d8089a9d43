"""Recurrent language models: plain ones, and the AWD-LSTM and the QRNN as regularised by Merity et al. (2018)."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_seq.layers.dropout import Dropout, LockedDropout
from lit_seq.layers.interfaces import Backbone, Init, Output, State, initialize, map_state
from lit_seq.part import Fraction, NonNegative, Positive, Range

Depth = Annotated[int, Range(ge=1, le=100_000)]


def _run(layer: Callable, x: Tensor, state: State) -> tuple[Tensor, State]:
    """Run one of torch's recurrent layers, whose own state has the batch on axis 1."""
    with torch.autocast("cpu", enabled=False):  # under which oneDNN's layers fail on processors without bfloat16
        x, state = layer(x, map_state(lambda tensor: tensor[None], state))
    return x, map_state(lambda tensor: tensor[0], state)


class Recurrent(Backbone):
    """A stack of recurrent layers, with dropout before, between and after them.

    Args:
        dim: The width of the embeddings and of the last layer.
        layers: How many layers.
        hidden: The width of the other layers; by default `dim`.
        dropout: The fraction of values dropped at each place.
        dropout_warmup: Training raises dropout from none to its full rate over this many epochs.
        norm: End with a layer norm.
        init: How the matrices start, such as `orthogonal` (Saxe et al. 2014).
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
    ) -> None:
        super().__init__()
        self.dim = dim
        self.dropout_warmup = dropout_warmup
        widths = [dim, *[hidden or dim] * (layers - 1), dim]
        self.layers = nn.ModuleList(self.layer(*widths[n : n + 2], batch_first=True) for n in range(layers))
        self.dropout = Dropout(dropout)
        self.norm = nn.LayerNorm(dim) if norm else nn.Identity()
        initialize(self, init)

    def forward(self, x: Tensor, state: State) -> Output:
        states = []
        for layer, before in zip(self.layers, state or [None] * len(self.layers), strict=True):
            x, after = _run(layer, self.dropout(x), before)
            states.append(after)
        return Output(self.dropout(self.norm(x)), states)


class LSTM(Recurrent):
    """Long short-term memory (Hochreiter and Schmidhuber 1997)."""

    layer = nn.LSTM


class GRU(Recurrent):
    """Gated recurrent units (Cho et al. 2014)."""

    layer = nn.GRU


class Elman(Recurrent):
    """The plain tanh network (Elman 1990)."""

    layer = nn.RNN


class Regularized(Backbone):
    """A stack of recurrent layers with weight drop, locked dropout, and penalties on the last layer's output.

    Args:
        dim: The width of the embeddings and of the last layer.
        layers: How many layers.
        hidden: The width of the other layers; by default `dim`.
        input_dropout: The fraction dropped from the embeddings, with one mask for a whole chunk.
        dropout: The same, between layers.
        output_dropout: The same, after the last.
        weight_dropout: The fraction of recurrent weights dropped.
        activation_penalty: Multiplies the mean square of the dropped output (AR).
        temporal_penalty: Multiplies the mean square of the output's change from token to token (TAR).
        dropout_warmup: Training raises dropout from none to its full rate over this many epochs.
        norm: End with a layer norm.
        init: How the matrices start, such as `orthogonal` (Saxe et al. 2014).
    """

    runs_in_bfloat16 = True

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
    ) -> None:
        super().__init__()
        self.dim = dim
        self.dropout_warmup = dropout_warmup
        self.activation_penalty = activation_penalty
        self.temporal_penalty = temporal_penalty
        widths = [dim, *[hidden or dim] * (layers - 1), dim]
        self.layers = nn.ModuleList(self.make_layer(widths[n], widths[n + 1], first=n == 0) for n in range(layers))
        self.dropouts = nn.ModuleList(map(LockedDropout, [input_dropout, *[dropout] * (layers - 1)]))
        self.weight_dropout = Dropout(weight_dropout)
        self.output_dropout = LockedDropout(output_dropout)
        self.norm = nn.LayerNorm(dim) if norm else nn.Identity()
        initialize(self, init)

    @abstractmethod
    def make_layer(self, inputs: int, outputs: int, first: bool) -> nn.Module:
        """Return one layer's parameters."""

    @abstractmethod
    def run_layer(self, layer: nn.Module, x: Tensor, state: State) -> tuple[Tensor, State]:
        """Run a layer over `x` (B, T, D), with its weights dropped."""

    def forward(self, x: Tensor, state: State) -> Output:
        states = []
        for layer, dropout, before in zip(self.layers, self.dropouts, state or [None] * len(self.layers), strict=True):
            x, after = self.run_layer(layer, dropout(x), before)
            states.append(after)
        output = Output(self.output_dropout(self.norm(x)), states)
        if self.training and (self.activation_penalty or self.temporal_penalty):
            dropped = output.hidden if isinstance(self.norm, nn.Identity) else x  # a norm's output has a fixed size
            output.penalties = {
                "activation_penalty": self.activation_penalty * dropped.square().mean(2),
                "temporal_penalty": self.temporal_penalty * x.diff(dim=1, prepend=x[:, :1]).square().mean(2),
            }
        return output


class AWDLSTM(Regularized):
    """The weight-dropped LSTM. The dropped weights are passed to torch's layer, which stays as it is."""

    def make_layer(self, inputs: int, outputs: int, first: bool) -> nn.Module:
        return nn.LSTM(inputs, outputs, batch_first=True)

    def run_layer(self, layer: nn.Module, x: Tensor, state: State) -> tuple[Tensor, State]:
        dropped = {"weight_hh_l0": self.weight_dropout(layer.weight_hh_l0)}
        return _run(lambda *inputs: torch.func.functional_call(layer, dropped, inputs), x, state)


class QRNN(Regularized):
    """The quasi-recurrent network (Bradbury et al. 2017). Its first layer also sees the previous input."""

    def make_layer(self, inputs: int, outputs: int, first: bool) -> nn.Module:
        return nn.Linear(2 * inputs if first else inputs, 3 * outputs)

    def run_layer(self, layer: nn.Module, x: Tensor, state: State) -> tuple[Tensor, State]:
        assert isinstance(layer, nn.Linear)
        cell, last = state or (x.new_zeros(len(x), layer.out_features // 3), torch.zeros_like(x[:, :1]))
        window = torch.cat([x, torch.cat([last, x[:, :-1]], 1)], 2) if layer is self.layers[0] else x
        gates = F.linear(window, self.weight_dropout(layer.weight), layer.bias).to(cell.dtype)
        candidates, input_gates, output_gates = gates.chunk(3, 2)
        cells = []
        for candidate, input_gate in zip(candidates.tanh().unbind(1), input_gates.sigmoid().unbind(1), strict=True):
            cell = cell.lerp(candidate, input_gate)  # fo-pooling, with a forget gate of 1 - input_gate
            cells.append(cell)
        return output_gates.sigmoid() * torch.stack(cells, 1), (cell, x[:, -1:])
