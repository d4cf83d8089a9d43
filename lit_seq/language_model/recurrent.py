"""Recurrent language models."""

import torch
from torch import Tensor, nn

from lit_seq.errors import require_at_most, require_not_negative, require_positive
from lit_seq.layers.dropout import Dropout
from lit_seq.layers.initialization import Init, initialize
from lit_seq.networks.interfaces import Backbone, Output
from lit_seq.networks.state import State, map_state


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
        dim: int = 256,
        layers: int = 1,
        hidden: int | None = None,
        dropout: float = 0.5,
        dropout_warmup: float = 12,
        norm: bool = True,
        init: Init = "torch",
    ) -> None:
        super().__init__()
        require_positive(dim=dim, layers=layers, hidden=hidden)
        require_at_most(100_000, layers=layers)
        require_not_negative(dropout_warmup=dropout_warmup)
        self.dim, self.dropout_warmup = dim, dropout_warmup
        widths = [dim, *[hidden or dim] * (layers - 1), dim]
        self.layers = nn.ModuleList(self.layer(*widths[n : n + 2], batch_first=True) for n in range(layers))
        self.dropout = Dropout(dropout)
        self.norm = nn.LayerNorm(dim) if norm else nn.Identity()
        initialize(self, init)

    def forward(self, x: Tensor, state: State) -> Output:
        states = []
        # oneDNN's recurrent layers fail under autocast on processors without bfloat16.
        with torch.autocast("cpu", enabled=False):
            for layer, before in zip(self.layers, state or [None] * len(self.layers), strict=True):
                x, after = layer(self.dropout(x), map_state(lambda part: part[None], before))
                states.append(map_state(lambda part: part[0], after))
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
