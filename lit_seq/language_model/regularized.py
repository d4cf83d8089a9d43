"""The AWD-LSTM and the QRNN, as regularised by Merity et al. (2018)."""

from abc import abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_seq.errors import require_not_negative, require_positive
from lit_seq.layers.dropout import Dropout, LockedDropout
from lit_seq.networks.interfaces import Backbone, Output
from lit_seq.networks.state import State, map_state


class Regularized(Backbone):
    """A stack of recurrent layers with weight drop, locked dropout, and penalties on the last layer's output.

    Args:
        dim: The width of the embeddings and of the last layer.
        layers: How many layers.
        hidden: The width of the other layers; by default `dim`.
        input_dropout: The share dropped from the embeddings, with one mask for a whole chunk.
        dropout: The same, between layers.
        output_dropout: The same, after the last.
        weight_dropout: The share of recurrent weights dropped.
        activation_penalty: Multiplies the mean square of the dropped output (AR).
        temporal_penalty: Multiplies the mean square of the output's change from token to token (TAR).
        dropout_warmup: Training raises dropout from none to its full rate over this many passes over the data.
        norm: End with a layer norm.
    """

    def __init__(
        self,
        dim: int = 400,
        layers: int = 3,
        hidden: int | None = None,
        input_dropout: float = 0.4,
        dropout: float = 0.25,
        output_dropout: float = 0.4,
        weight_dropout: float = 0.5,
        activation_penalty: float = 2.0,
        temporal_penalty: float = 1.0,
        dropout_warmup: float = 0,
        norm: bool = False,
    ) -> None:
        super().__init__()
        require_positive(dim=dim, layers=layers, hidden=hidden)
        require_not_negative(activation_penalty=activation_penalty, temporal_penalty=temporal_penalty)
        require_not_negative(dropout_warmup=dropout_warmup)
        self.dim, self.dropout_warmup = dim, dropout_warmup
        self.activation_penalty, self.temporal_penalty = activation_penalty, temporal_penalty
        widths = [dim, *[hidden or dim] * (layers - 1), dim]
        self.layers = nn.ModuleList(self.make_layer(widths[n], widths[n + 1], first=n == 0) for n in range(layers))
        self.dropouts = nn.ModuleList(map(LockedDropout, [input_dropout, *[dropout] * (layers - 1)]))
        self.weight_dropout, self.output_dropout = Dropout(weight_dropout), LockedDropout(output_dropout)
        self.norm = nn.LayerNorm(dim) if norm else nn.Identity()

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
        with torch.autocast("cpu", enabled=False):  # see `Recurrent`
            x, state = torch.func.functional_call(layer, dropped, (x, map_state(lambda part: part[None], state)))
        return x, map_state(lambda part: part[0], state)


class _Gates(nn.Linear):
    def __init__(self, inputs: int, outputs: int, looks_back: bool) -> None:
        super().__init__(inputs * (1 + looks_back), 3 * outputs)
        self.looks_back = looks_back


class QRNN(Regularized):
    """The quasi-recurrent network (Bradbury et al. 2017). Its first layer also sees the previous input."""

    def make_layer(self, inputs: int, outputs: int, first: bool) -> nn.Module:
        return _Gates(inputs, outputs, looks_back=first)

    def run_layer(self, layer: nn.Module, x: Tensor, state: State) -> tuple[Tensor, State]:
        assert isinstance(layer, _Gates)
        cell, last = state or (x.new_zeros(len(x), layer.out_features // 3), torch.zeros_like(x[:, :1]))
        seen = torch.cat([x, torch.cat([last, x[:, :-1]], 1)], 2) if layer.looks_back else x
        gates = F.linear(seen, self.weight_dropout(layer.weight), layer.bias).to(cell.dtype)
        news, shares, shown = gates.chunk(3, 2)
        cells = []
        for new, share in zip(news.tanh().unbind(1), shares.sigmoid().unbind(1), strict=True):
            cells.append(cell := cell.lerp(new, share))
        return shown.sigmoid() * torch.stack(cells, 1), (cell, x[:, -1:])
