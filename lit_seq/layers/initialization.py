"""The first values of a network's matrices."""

from typing import Literal, get_args

from torch import Tensor, nn

from lit_seq.errors import require_choice

Init = Literal["torch", "normal", "xavier_uniform", "xavier_normal", "kaiming_uniform", "kaiming_normal", "orthogonal"]


def initialize(network: nn.Module, init: Init) -> None:
    """Fill the matrix of every linear layer, and of each gate of a recurrent one. `torch` leaves them as they are."""
    require_choice("init", init, *get_args(Init))
    for layer in network.modules() if init != "torch" else ():
        matrices: list[Tensor] = [layer.weight] if isinstance(layer, nn.Linear) else []
        if isinstance(layer, nn.RNNBase):
            matrices = [
                gate for each in layer.parameters() if each.ndim == 2 for gate in each.data.split(layer.hidden_size)
            ]
        for matrix in matrices:
            getattr(nn.init, f"{init}_")(matrix, **{"std": 0.02} if init == "normal" else {})
