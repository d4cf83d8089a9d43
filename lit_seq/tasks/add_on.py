"""The interface through which a method changes training."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from lit_seq.batch import Batch
from lit_seq.errors import require
from lit_seq.kernels.packing import Packing
from lit_seq.layers.dropout import greatest_dropout
from lit_seq.networks.interfaces import Output
from lit_seq.networks.state import State
from lit_seq.part import Part


class Rerun(Protocol):
    """Makes another pass over the batch from the same state, with new dropout masks."""

    def __call__(self, full_dropout: bool = False) -> Output:
        """With `full_dropout`, the network's rates apply in full although training is still warming them up."""


@dataclass
class Step:
    """One training batch after its forward pass, as add-ons see it.

    Attributes:
        task: The model, with its `head`, its `label_smoothing` and its `data`.
        batch: The batch.
        output: What the network returned.
        packing: Moves between (B, T, ...) and the flat rows that the head takes.
        rerun: Makes another pass.
        passes: How many passes over the data came before this step.
        logs: Numbers put here are logged under their names.
    """

    task: Any
    batch: Batch
    output: Output
    packing: Packing
    rerun: Rerun
    passes: float
    logs: dict[str, Tensor] = field(default_factory=dict)

    @torch.no_grad()
    def nll(self, hidden: Tensor) -> Tensor:
        """Return the NLL (B, T) of each target under `hidden` (B, T, D), without gradient, and 0 at padding."""
        pack = self.packing.pack
        _, nll = self.task.head.loss(pack(hidden), pack(self.batch.targets), pack(self.batch.mask).float())
        return self.packing.unpack(nll) * self.batch.mask


class AddOn(Part, nn.Module):
    """A method that joins a task's training. Every hook is optional.

    Attributes:
        name: What its penalty is logged as, if at all.
        needs_dropout: Whether it works by dropout, so that the network must have some.
        scores: The names that `evaluate` returns in validation, so that they can pick the best checkpoint.
    """

    name: str | None = "penalty"
    needs_dropout = False
    scores: tuple[str, ...] = ()

    def check(self, task: Any) -> None:
        """Raise a `UserError` if the add-on cannot work with this task. Called when the task is made."""
        usable = greatest_dropout(task) or not self.needs_dropout
        require(usable, f"{type(self).__name__} works by dropout. Set the network's dropout above 0.")

    def build(self, task: Any) -> None:
        """Make any parameters, now that the task has its vocabulary."""

    # In each step

    def enter(self, state: State) -> State:
        """See, and perhaps replace, the state from which a language model's training batch starts."""
        return state

    def weights(self, step: Step) -> Tensor | None:
        """Return factors (B, T) for the tokens' losses. They get no gradient."""
        return None

    def loss(self, step: Step, weights: Tensor) -> Tensor | None:
        """Return a summed loss in the place of the cross-entropy, given all `weights` (N,). One add-on may do so."""
        return None

    def penalty(self, step: Step) -> Tensor | None:
        """Return a term for the loss, summed over the batch: like the loss, it is then divided by all tokens."""
        return None

    # Over a run. All ranks call these together.

    def start_run(self, task: Any) -> None:
        """Meet `task.data`, and forget any earlier run. A resumed run then calls `load_run_state`."""

    def start_epoch(self, task: Any) -> None:
        """Act before an epoch's first batch is drawn. A run resumed just there calls this again."""

    def joining_epochs(self, task: Any) -> np.ndarray | None:
        """Return the epoch from which each of `task.data.selection.rows` is trained on."""
        return None

    def evaluate(self, task: Any, split: str) -> dict[str, float]:
        """Return scores of its own, to be logged with those of `valid` or `test`."""
        return {}

    def run_state(self) -> Any:
        """Return what a resumed run needs beside the parameters, as tensors and plain values."""
        return None

    def load_run_state(self, state: Any) -> None:
        """Take up what `run_state` returned."""
