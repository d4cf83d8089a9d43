"""The position-wise layer of a Transformer."""

from typing import Literal

import torch.nn.functional as F
from torch import Tensor, nn

from lit_seq.errors import require_choice
from lit_seq.layers.dropout import Dropout

Activation = Literal["relu", "gelu", "softplus", "swiglu"]
_FUNCTIONS = {"relu": F.relu_, "gelu": F.gelu, "softplus": F.softplus, "swiglu": F.silu}


class FeedForward(nn.Module):
    """Two linear maps around an activation. `swiglu` (Shazeer 2020) adds a third, which the activation gates."""

    def __init__(self, dim: int, width: int, activation: Activation, dropout: float) -> None:
        super().__init__()
        require_choice("activation", activation, *_FUNCTIONS)
        self.activation = activation
        self.expand = nn.Linear(dim, width, bias=False)
        self.gated = nn.Linear(dim, width, bias=False) if activation == "swiglu" else None
        self.dropout = Dropout(dropout)
        self.output = nn.Linear(width, dim, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        inner = _FUNCTIONS[self.activation](self.expand(x))
        if self.gated is not None:
            inner = inner * self.gated(x)
        return self.output(self.dropout(inner))
