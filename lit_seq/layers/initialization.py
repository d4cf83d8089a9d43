"""The first values of a network's matrices."""

import functools
from collections.abc import Callable
from typing import Literal

from torch import Tensor, nn

from lit_seq.errors import require_choice

Init = Literal["torch", "normal", "xavier_uniform", "xavier_normal", "kaiming_uniform", "kaiming_normal", "orthogonal"]
_FILLERS: dict[str, Callable[[Tensor], Tensor]] = {
    "torch": lambda weight: weight,
    "normal": functools.partial(nn.init.normal_, std=0.02),
    "xavier_uniform": nn.init.xavier_uniform_,
    "xavier_normal": nn.init.xavier_normal_,
    "kaiming_uniform": nn.init.kaiming_uniform_,
    "kaiming_normal": nn.init.kaiming_normal_,
    "orthogonal": nn.init.orthogonal_,
}


def initialize(network: nn.Module, init: Init) -> None:
    """Fill the weights of every linear layer. `torch` leaves them as `nn.Linear` made them."""
    require_choice("init", init, *_FILLERS)
    for layer in network.modules():
        if isinstance(layer, nn.Linear):
            _FILLERS[init](layer.weight)
