"""The first values of a network's matrices."""

from typing import Literal, get_args

from torch import nn

from lit_seq.errors import require_choice

Init = Literal["torch", "normal", "xavier_uniform", "xavier_normal", "kaiming_uniform", "kaiming_normal", "orthogonal"]


def initialize(network: nn.Module, init: Init) -> None:
    """Fill the weights of every linear layer. `torch` leaves them as `nn.Linear` made them."""
    require_choice("init", init, *get_args(Init))
    for layer in network.modules():
        if isinstance(layer, nn.Linear) and init != "torch":
            getattr(nn.init, f"{init}_")(layer.weight, **{"std": 0.02} if init == "normal" else {})
