"""The details of a step's gradient: its norm, clipping, and noticing that it has diverged."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from lit_seq.errors import RunError
from lit_seq.kernels.paths import takes_cpu_path
from lit_seq.training.lightning_internals import is_tuning
from lit_seq.training.logs import may_read_values

if TYPE_CHECKING:
    from lit_seq.tasks.task import Task

_SMALLEST_SCALE = 2**-14


def scaler_of(task: "Task") -> torch.amp.GradScaler | None:
    """Return the loss scaler of `16-mixed` training."""
    return getattr(task.trainer.precision_plugin, "scaler", None)


def gradients_of(task: "Task") -> list[Tensor]:
    """Return the gradients that the backward pass has left."""
    return [parameter.grad for parameter in task.parameters() if parameter.grad is not None]


def clip_gradient(task: "Task", limit: float | None, by_value: bool) -> None:
    """Log the gradient's norm, stop the run if it is not finite, and clip the gradient to `limit`."""
    norm, on_cpu = nn.utils.get_total_norm(gradients_of(task), task.optimizer.norm_type), takes_cpu_path(task.device)
    task.log("gradient_norm", norm, batch_size=1)
    # All ranks hold the same gradient, so they stop together. A GPU is not made to wait at every step.
    if may_read_values(task) and not is_tuning(task.trainer):
        scaler = scaler_of(task)  # it skips a step that overflows, and halves its scale
        if not (scaler.get_scale() > _SMALLEST_SCALE if scaler else norm.isfinite()):
            raise diverged(task, task.global_step + 1)
    if limit and by_value:
        nn.utils.clip_grad_value_(task.parameters(), limit)
    elif limit and not (on_cpu and norm <= limit):
        nn.utils.clip_grads_with_norm_(task.parameters(), limit, norm)


def diverged(task: "Task", step: int) -> RunError:
    """Return the error that ends a run whose numbers are no longer finite."""
    cure = (
        f"Lower --model.optimizer.lr (now {task.optimizer.lr:g}){', or train in bf16-mixed' if scaler_of(task) else ''}"
    )
    return RunError(f"The loss is not finite at step {step:,}. The checkpoints saved so far are untouched. {cure}.")
