"""The interface through which a method changes training."""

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
from lit_seq.layers.dropout import greatest_dropout
from lit_seq.layers.interfaces import Output, State
from lit_seq.part import Part, check_setting

if TYPE_CHECKING:
    from lit_seq.tasks.task import Task


class Rerun(Protocol):
    """Makes another pass over the batch from the same state, with new dropout masks."""

    def __call__(self, full_dropout: bool = True) -> Output:
        """Without `full_dropout`, the pass has only as much dropout as training has warmed up to."""


@dataclass
class Step:
    """One training batch after its forward pass, as add-ons see it.

    Attributes:
        task: The model, with its `head`, its `label_smoothing` and its `data`.
        batch: The batch.
        output: What the network returned.
        packing: Moves between (B, T, ...) and the flat rows that the head takes.
        rerun: Makes another pass, with full dropout.
        passes: The epochs that came before this step, as a fraction.
        logs: Numbers put here are logged under their names.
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
        """Make the first pass over a batch."""
        return cls(task, batch, run(full_dropout=False), Packing(batch.mask.shape, batch.mask), run, epochs)

    def token_losses(self, hidden: Tensor) -> Tensor:
        """Return the NLL (B, T) of each target under `hidden` (B, T, D), with its gradient, and 0 at padding."""
        log_probs = self.task.head.log_probs(self.packing.pack(hidden))
        nll = nn.functional.nll_loss(log_probs, self.packing.pack(self.batch.targets), reduction="none")
        return self.packing.unpack(nll) * self.batch.mask

    @torch.no_grad()
    def nll(self, hidden: Tensor) -> Tensor:
        """Return `token_losses` without a gradient, which is cheaper. It serves for weights, and not for a penalty."""
        pack = self.packing.pack
        nll = self.packed_nll
        if nll is None or hidden is not self.output.hidden:
            _, nll = self.task.head.loss(pack(hidden), pack(self.batch.targets), pack(self.batch.mask).float())
        return self.packing.unpack(nll) * self.batch.mask


class AddOn(Part, nn.Module):
    """A method that joins a task's training. Every hook is optional.

    Attributes:
        name: What its penalty is logged as, if at all.
        needs_dropout: Whether it works by dropout, so that the network must have some.
        scores: The names that `evaluate` returns in validation, so that they can pick the best checkpoint.
        sampling_interval: Call `sampling_weights` every this many steps of an epoch, and not only before it.
    """

    name: str | None = "penalty"
    needs_dropout = False
    scores: tuple[str, ...] = ()
    sampling_interval: int | None = None

    def check(self, task: "Task") -> None:
        """Raise a `UserError` if the add-on cannot work with this task. Called when the task is made."""
        usable = greatest_dropout(task) or not self.needs_dropout
        require(usable, f"{type(self).__name__} works by dropout. Set the network's dropout above 0.")

    def build(self, task: "Task") -> None:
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

    def observe(self, step: Step) -> None:
        """See the step after its loss, when `step.nll(step.output.hidden)` costs nothing."""

    # Over a run. All ranks call these together.

    def start_run(self, task: "Task") -> None:
        """Meet `task.data`, and forget any earlier run. A resumed run then calls `load_run_state`."""

    def prepare(self, task: "Task") -> None:
        """Do slow preparation, after any checkpoint is loaded and before the run's clock starts."""

    def start_epoch(self, task: "Task") -> None:
        """Act before an epoch's first batch is drawn. A run resumed just there calls this again."""

    def sampling_weights(self, task: "Task") -> ArrayLike | None:
        """Return a relative weight for drawing each row, numbered as in `batch.rows`. 0 leaves a row out.

        It is called before each epoch, which keeps its number of steps. Several add-ons' weights multiply.
        By default, it leaves out the rows that wait for their `joining_epochs`.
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
        """Return the epoch from which each of `task.data.selection.rows` is trained on."""
        return None

    def evaluate(self, task: "Task", split: str) -> dict[str, float]:
        """Return scores of its own, to be logged with those of `valid` or `test`."""
        return {}

    def tables(self, task: "Task") -> Mapping[str, Iterable[Sequence[Any]]]:
        """Return the rows of each table for the run folder, by its file's name. The first rank asks, at the end."""
        return {}

    def run_state(self) -> Any:
        """Return what a resumed run needs beside the parameters, as tensors and plain values."""
        return None

    def load_run_state(self, state: Any) -> None:
        """Take up what `run_state` returned."""


class AddOns(nn.ModuleList):
    """A task's add-ons, and what they make of a step together."""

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
        """Return each target's weight (B, T): the product of all their factors, and 0 at padding."""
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
        """Return the loss that one of them puts in the place of the cross-entropy, if any does."""
        for add_on in self:
            if (loss := add_on.loss(step, weights)) is not None:
                return _with_gradient(loss, add_on, "loss")
        return None

    def penalties(self, step: Step) -> list[Tensor]:
        """Return the network's penalties and theirs, each summed over the batch, and note them in `step.logs`."""
        named: list[tuple[str | None, Tensor]]
        named = [(name, (values * step.batch.mask).sum()) for name, values in step.output.penalties.items()]
        for add_on in self:
            if (penalty := add_on.penalty(step)) is not None:
                named.append((add_on.name, _with_gradient(penalty, add_on, "penalty")))
        step.logs |= {name: penalty.detach() / max(step.batch.tokens, 1) for name, penalty in named if name}
        return [penalty for _, penalty in named]


def _with_gradient(term: Tensor, add_on: AddOn, hook: str) -> Tensor:
    """Refuse a term that would be logged and teach nothing. A plain 0 is let through, as an add-on that is idle."""
    term = torch.as_tensor(term)
    require(
        term.requires_grad or not term.any(),
        f"The {hook} of {type(add_on).__name__} has no gradient, so it would change nothing. Build it from "
        "step.token_losses or step.output, and not from step.nll or under torch.no_grad.",
    )
    return term
