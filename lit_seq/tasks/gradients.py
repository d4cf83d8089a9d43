"""Gradient clipping, logging the gradient norm, and detecting divergence."""

from typing import Any

import torch
from torch import nn

from lit_seq.errors import RunError
from lit_seq.kernels.dispatch import takes_cpu_path
from lit_seq.training.loop import is_tuning, may_read_values

_MIN_LOSS_SCALE = 2**-14


def scaler_of(task: Any) -> torch.amp.GradScaler | None:
    """Return the loss scaler of `16-mixed` training."""
    return getattr(task.trainer.precision_plugin, "scaler", None)


def clip_gradient(task: Any, limit: float | None, by_value: bool) -> None:
    """Log the gradient's norm, stop the run if it is not finite, and clip the gradient to `limit`."""
    gradients = [parameter.grad for parameter in task.parameters() if parameter.grad is not None]
    norm = nn.utils.get_total_norm(gradients, task.optimizer.norm_type)
    task.log("gradient_norm", norm, batch_size=1)
    # All ranks hold the same gradient, so they stop together. To avoid syncs, a GPU checks on logged steps only.
    if may_read_values(task) and not is_tuning(task.trainer):
        scaler = scaler_of(task)  # it skips a step that overflows, and halves its scale
        if not (scaler.get_scale() > _MIN_LOSS_SCALE if scaler else norm.isfinite()):
            raise diverged(task, task.global_step + 1)
    if limit and by_value:
        nn.utils.clip_grad_value_(task.parameters(), limit)
    elif limit and not (takes_cpu_path(task.device) and norm <= limit):
        nn.utils.clip_grads_with_norm_(task.parameters(), limit, norm)


def diverged(task: Any, step: int) -> RunError:
    """Return the error that ends a run whose loss or weights have become NaN or infinite."""
    cure = (
        f"Lower --model.optimizer.lr (now {task.optimizer.lr:g}){', or train in bf16-mixed' if scaler_of(task) else ''}"
    )
    return RunError(f"The loss is not finite at step {step:,}. The checkpoints saved so far are untouched. {cure}.")
