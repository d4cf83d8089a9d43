"""The interface through which a method changes the training loss."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from lit_seq.batch import Batch
from lit_seq.errors import require
from lit_seq.layers.dropout import has_dropout
from lit_seq.layers.packing import Packing
from lit_seq.layers.state import State
from lit_seq.models.heads import Head
from lit_seq.models.interfaces import Output
from lit_seq.spec import Part


@dataclass
class Step:
    """One training batch after its forward pass, as add-ons see it.

    Attributes:
        batch: The batch.
        output: What the network returned.
        head: The model's output layer.
        packing: Moves between (B, T, ...) and the flat rows that `head` takes.
        rerun: Makes another pass over the batch from the same state, with new dropout masks.
        logs: Numbers put here are logged under their names.
    """

    batch: Batch
    output: Output
    head: Head
    packing: Packing
    rerun: Callable[[], Output]
    logs: dict[str, Tensor] = field(default_factory=dict)

    @torch.no_grad()
    def nll(self, hidden: Tensor) -> Tensor:
        """Return the NLL (B, T) of each target under `hidden` (B, T, D), without gradient, and 0 at padding."""
        pack = self.packing.pack
        _, nll = self.head.loss(pack(hidden), pack(self.batch.targets), pack(self.batch.mask).float())
        return self.packing.unpack(nll) * self.batch.mask


class AddOn(Part, nn.Module):
    """A method that joins a task's training. Every hook is optional.

    Attributes:
        name: What its penalty is logged as.
        needs_dropout: Whether it works by dropout. A network must then have some, at its full rate from the start.
    """

    name = "penalty"
    needs_dropout = False

    def check(self, task: nn.Module) -> None:
        """Raise a `UserError` if the add-on cannot work with this task. Called when the task is made."""
        usable = has_dropout(task) or not self.needs_dropout
        require(usable, f"{type(self).__name__} works by dropout. Set the network's dropout above 0.")

    def build(self, task: nn.Module) -> None:
        """Make any parameters, now that the task has its vocabulary."""

    def enter(self, state: State) -> State:
        """See, and perhaps replace, the state from which a language model's training batch starts."""
        return state

    def weights(self, step: Step) -> Tensor | None:
        """Return factors (B, T) for the tokens' losses. They get no gradient."""
        return None

    def penalty(self, step: Step) -> Tensor | None:
        """Return a term for the loss, summed over the batch: like the loss, it is then divided by all tokens."""
        return None
