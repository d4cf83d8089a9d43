"""`AddOn`, the hooks through which a research method changes training, and the `Step` that they receive."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from lit_seq.batch import Batch
from lit_seq.errors import require
from lit_seq.kernels.packing import Packing
from lit_seq.layers.dropout import max_dropout
from lit_seq.layers.interfaces import Output, State
from lit_seq.part import Part, check_setting

if TYPE_CHECKING:
    from lit_seq.tasks.task import Task


class Rerun(Protocol):
    """Runs another forward pass over the batch from the same state, with new dropout masks."""

    def __call__(self, full_dropout: bool = True) -> Output:
        """Return the new output. Without `full_dropout`, the dropout rates are scaled by their warm-up."""


@dataclass
class Step:
    """One training batch after its forward pass, as add-ons see it.

    Attributes:
        task: The model, with its `head`, its `label_smoothing` and its `data`.
        batch: The training batch.
        output: The network's output for the batch.
        packing: Converts between padded (B, T, ...) tensors and the flat (N, ...) rows that the head takes.
        rerun: Runs another forward pass with new dropout masks, by default at the full dropout rates.
        passes: The number of epochs before this step, with its fractional part.
        logs: Scalar tensors put here are logged under their keys.
        packed_nll: Each target's NLL (N,) in this pass, once the loss has computed it.
    """

    task: "Task"
    batch: Batch
    output: Output
    packing: Packing
    rerun: Rerun
    passes: float
    logs: dict[str, Tensor] = field(default_factory=dict)
    packed_nll: Tensor | None = None

    @classmethod
    def of(cls, task: "Task", batch: Batch, run: Rerun, epochs: float) -> Self:
        """Run the first forward pass over a batch, and return its step."""
        return cls(task, batch, run(full_dropout=False), Packing(batch.mask.shape, batch.mask), run, epochs)

    def token_losses(self, hidden: Tensor) -> Tensor:
        """Return the NLL (B, T) of each target under `hidden` (B, T, D), with its gradient, and 0 at padding."""
        log_probs = self.task.head.log_probs(self.packing.pack(hidden))
        nll = nn.functional.nll_loss(log_probs, self.packing.pack(self.batch.targets), reduction="none")
        return self.packing.unpack(nll) * self.batch.mask

    @torch.no_grad()
    def nll(self, hidden: Tensor) -> Tensor:
        """Return each target's NLL (B, T) without a gradient, which is cheaper. Use it for weights, not penalties."""
        pack = self.packing.pack
        nll = self.packed_nll
        if nll is None or hidden is not self.output.hidden:
            _, nll = self.task.head.loss(pack(hidden), pack(self.batch.targets), pack(self.batch.mask).float())
        return self.packing.unpack(nll) * self.batch.mask


class AddOn(Part, nn.Module):
    """A training method that plugs into a task, to weight tokens, add a penalty or sample rows. Hooks are optional.

    Attributes:
        name: The name under which the penalty is logged, or None not to log it.
        needs_dropout: Whether the add-on relies on dropout, so that a network without any is refused.
        scores: The names that `evaluate` returns in validation, so that they can pick the best checkpoint.
        sampling_interval: Call `sampling_weights` every this many steps of an epoch, and not only before it.
    """

    name: str | None = "penalty"
    needs_dropout = False
    scores: tuple[str, ...] = ()
    sampling_interval: int | None = None

    def check(self, task: "Task") -> None:
        """Raise a `UserError` if the add-on cannot work with this task. Called when the task is made."""
        usable = max_dropout(task) or not self.needs_dropout
        require(usable, f"{type(self).__name__} works by dropout. Set the network's dropout above 0.")

    def build(self, task: "Task") -> None:
        """Create the add-on's parameters, if any. Called once the task has its vocabulary."""

    # In each step

    def enter(self, state: State) -> State:
        """Return the state from which a language model's training batch starts: `state`, or a replacement."""
        return state

    def weights(self, step: Step) -> Tensor | None:
        """Return factors (B, T) for the tokens' losses. They get no gradient."""
        return None

    def loss(self, step: Step, weights: Tensor) -> Tensor | None:
        """Return a summed loss to replace the cross-entropy, given the token `weights` (N,). Only one add-on may."""
        return None

    def penalty(self, step: Step) -> Tensor | None:
        """Return a term to add to the loss, summed over the batch. Like the loss, it is divided by the token count."""
        return None

    def observe(self, step: Step) -> None:
        """Inspect the step after its loss is computed, when `step.nll(step.output.hidden)` is already cached."""

    # Over a run. All ranks call these together.

    def start_run(self, task: "Task") -> None:
        """Check `task.data`, and reset the state of any earlier run. A resumed run then calls `load_run_state`."""

    def prepare(self, task: "Task") -> None:
        """Do slow preparation, after any checkpoint is loaded and before the run's clock starts."""

    def start_epoch(self, task: "Task") -> None:
        """Called before an epoch's first batch is drawn, and again if a run is resumed at that point."""

    def sampling_weights(self, task: "Task") -> ArrayLike | None:
        """Return a relative weight for drawing each row, numbered as in `batch.rows`. 0 leaves a row out.

        Called before each epoch. The epoch's number of steps does not change. Several add-ons' weights multiply.
        By default, a row has weight 0 before its epoch in `joining_epochs`, and 1 from then on.
        """
        if (joining := self.joining_epochs(task)) is None:
            return None
        data: Any = task.data
        rows = data.selection.rows
        require(
            len(joining) == len(rows),
            f"{type(self).__name__}.joining_epochs returned {len(joining):,} epochs, but task.data.selection.rows "
            f"has {len(rows):,} examples. Return one for each.",
        )
        weights = np.ones(data.row_count, np.float32)
        weights[rows] = 0
        weights[rows[np.asarray(joining) <= task.current_epoch]] = 1  # a pair joins with the first of its directions
        return weights

    def joining_epochs(self, task: "Task") -> np.ndarray | None:
        """For a curriculum, return the first epoch in which each of `task.data.selection.rows` is trained on."""
        return None

    def evaluate(self, task: "Task", split: str) -> dict[str, float]:
        """Return the add-on's own scores on `split`, `valid` or `test`, to be logged with the task's."""
        return {}

    def tables(self, task: "Task") -> Mapping[str, Iterable[Sequence[Any]]]:
        """Map file names to the rows of TSV tables. Rank 0 writes them to the run folder at the end of training."""
        return {}

    def run_state(self) -> Any:
        """Return what a resumed run needs beside the parameters, as tensors and plain values."""
        return None

    def load_run_state(self, state: Any) -> None:
        """Restore the state that `run_state` returned, when a run is resumed."""


class AddOns(nn.ModuleList):
    """The list of a task's add-ons. It combines their token weights, loss and penalties."""

    def __init__(self, add_ons: Iterable[AddOn] = ()) -> None:
        add_ons = list(add_ons)
        for add_on in add_ons:
            check_setting("An add-on", add_on, AddOn)
        replacing = [type(add_on).__name__ for add_on in add_ons if type(add_on).loss is not AddOn.loss]
        require(len(replacing) < 2, f"{' and '.join(replacing)} each replace the loss. Keep one of them.")
        super().__init__(add_ons)

    def __iter__(self) -> Iterator[AddOn]:
        return super().__iter__()  # type: ignore[return-value]

    def weights(self, step: Step) -> Tensor:
        """Return each target's weight (B, T): the product of all the add-ons' factors, and 0 at padding."""
        weights = step.batch.mask.float()
        for add_on in self:
            if (factors := add_on.weights(step)) is not None:
                require(
                    factors.ndim in (0, 2),
                    f"The weights of {type(add_on).__name__} have the shape {tuple(factors.shape)}. Return one for "
                    "each token, (B, T), or one for each example, (B, 1), as by `[:, None]`.",
                )
                weights = weights * factors.detach()
        return weights

    def loss(self, step: Step, weights: Tensor) -> Tensor | None:
        """Return the loss with which an add-on replaces the cross-entropy, or None."""
        for add_on in self:
            if (loss := add_on.loss(step, weights)) is not None:
                return _with_gradient(loss, add_on, "loss")
        return None

    def penalties(self, step: Step) -> list[Tensor]:
        """Return the network's and the add-ons' penalties, each summed over the batch. Log them in `step.logs`."""
        named: list[tuple[str | None, Tensor]]
        named = [(name, (values * step.batch.mask).sum()) for name, values in step.output.penalties.items()]
        for add_on in self:
            if (penalty := add_on.penalty(step)) is not None:
                named.append((add_on.name, _with_gradient(penalty, add_on, "penalty")))
        step.logs |= {name: penalty.detach() / max(step.batch.tokens, 1) for name, penalty in named if name}
        return [penalty for _, penalty in named]


def _with_gradient(term: Tensor, add_on: AddOn, hook: str) -> Tensor:
    """Refuse a loss term that has no gradient. A constant 0 is allowed, for an add-on that is inactive."""
    term = torch.as_tensor(term)
    require(
        term.requires_grad or not term.any(),
        f"The {hook} of {type(add_on).__name__} has no gradient, so it would change nothing. Build it from "
        "step.token_losses or step.output, and not from step.nll or under torch.no_grad.",
    )
    return term
