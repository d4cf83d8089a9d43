"""Logging in a training step without making the host wait for a GPU, as each copy of a number to or from one does."""

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from lit_seq.kernels.paths import takes_cpu_path

_USUAL_INTERVAL = 50


def may_read_values(task: LightningModule) -> bool:
    """Whether this step may read its tensors' values: always on a CPU, and on a GPU when a log is due."""
    step, interval = task.global_step + 1, task.trainer.log_every_n_steps  # type: ignore[attr-defined]
    return takes_cpu_path(task.device) or step == 1 or step % (interval or _USUAL_INTERVAL) == 0


def log_loss(task: LightningModule, loss: Tensor) -> None:
    """Log `train_loss`, and show it in the progress bar. With `prog_bar=True`, Lightning would read it in each step."""
    task.log("train_loss", loss, batch_size=1)
    if may_read_values(task):
        task.trainer.progress_bar_metrics["train_loss"] = float(loss)


def log_number(task: LightningModule, name: str, value: float) -> None:
    """Log a number of the host's. It is filled in on the device, where Lightning would copy it there."""
    task.log(name, torch.full((), value, device=task.device), batch_size=1)
