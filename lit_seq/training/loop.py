"""The `Trainable` protocol, accessors for the state of Lightning's loop, and logging without GPU syncs.

This folder alone uses Lightning's private names. `tests/training/test_lightning_internals.py` checks each of them.
"""

from typing import Any, Protocol, TypeVar

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.tuner.lr_finder import _LRCallback

from lit_seq.kernels.dispatch import takes_cpu_path
from lit_seq.optim.optimizers import Optimizer
from lit_seq.optim.schedules import Schedule
from lit_seq.ranks import AsyncAllGather

C = TypeVar("C", bound=Callback)


class Trainable(Protocol):
    """The part of `lit_seq.Task` that the callbacks use. `Task` documents each member."""

    network: Any
    add_ons: Any
    vocabulary: Any
    optimizer: Optimizer
    schedule: Schedule
    tokens_seen: int
    counts: str
    next_command: str
    gains_from_bfloat16: bool
    validation_cost: float

    @property
    def step_gather(self) -> AsyncAllGather: ...
    @property
    def data(self) -> Any: ...
    def describe(self) -> dict[str, Any]: ...
    @property
    def monitor(self) -> str: ...
    def monitor_on(self, data: Any, asked: str | None) -> str: ...
    def shown_scores(self, monitor: str | None) -> tuple[str, ...]: ...
    def samples(self) -> list[Any]: ...
    def is_finite(self) -> bool: ...


def attached_trainer(module: LightningModule) -> Trainer | None:
    """Return the module's Trainer. The public property raises if there is none."""
    return module._trainer


def has_saved_hyperparameters(module: LightningModule) -> bool:
    """Whether a module has called `save_hyperparameters`."""
    return hasattr(module, "_hparams_name")


def callbacks_of(trainer: Trainer, kind: type[C]) -> list[C]:
    """Return the Trainer's callbacks of one kind."""
    return [callback for callback in trainer.callbacks if isinstance(callback, kind)]  # type: ignore[attr-defined]


def is_tuning(trainer: Trainer) -> bool:
    """Whether `Tuner.lr_find` is running. It removes all other callbacks, and expects the loss to diverge."""
    return bool(callbacks_of(trainer, _LRCallback))


def max_time_seconds(trainer: Trainer) -> float | None:
    """Return `max_time`, which the Trainer keeps only inside a callback."""
    return next((timer._duration for timer in callbacks_of(trainer, Timer) if timer._duration is not None), None)


def batch_interval(trainer: Trainer) -> int | float | None:
    """Return `val_check_interval`, as batches or as a fraction of an epoch. The Trainer lacks it if it is a time."""
    return getattr(trainer, "val_check_interval", None)


def seconds_between_validations(trainer: Trainer) -> float | None:
    """Return `val_check_interval`, if it is a time."""
    return trainer._val_check_time_interval  # type: ignore[attr-defined]


def batches_started(trainer: Trainer) -> int:
    """Return how many of this epoch's training batches have been started."""
    return trainer.fit_loop.epoch_loop.batch_progress.current.ready


def training_loader(trainer: Trainer) -> Any:
    """Return the loader that `fit` was given. The public property has it only once training starts."""
    return trainer.fit_loop._data_source.dataloader()


def starts_step(trainer: Trainer, batch_index: int) -> bool:
    """Whether a batch is the first of its optimizer step: validation and logging are done, no gradient is pending."""
    return batch_index % trainer.accumulate_grad_batches == 0


def ends_step(trainer: Trainer, batch_index: int) -> bool:
    """Whether the optimizer steps after this batch."""
    return starts_step(trainer, batch_index + 1) or batch_index + 1 == trainer.num_training_batches


def in_last_batch_of_step(trainer: Trainer) -> bool:
    """Whether the optimizer steps after the batch that is being trained on."""
    return ends_step(trainer, batches_started(trainer) - 1)


def epochs_before_step(trainer: Trainer, batch_index: int) -> float:
    """Return the number of epochs, with its fractional part, before the optimizer step of this batch."""
    first = batch_index - batch_index % trainer.accumulate_grad_batches
    return trainer.current_epoch + first / trainer.num_training_batches


def may_read_values(module: LightningModule) -> bool:
    """Whether this step may read tensors' values. That forces a GPU sync, so on a GPU only logged steps may."""
    step = module.global_step + 1
    interval = module.trainer.log_every_n_steps or 50  # type: ignore[attr-defined]
    return takes_cpu_path(module.device) or step == 1 or step % interval == 0


def log_loss(module: LightningModule, loss: torch.Tensor) -> None:
    """Log `train_loss`, and show it in the progress bar. With `prog_bar=True`, Lightning would read it in each step."""
    module.log("train_loss", loss, batch_size=1)
    if may_read_values(module):
        module.trainer.progress_bar_metrics["train_loss"] = float(loss)


def log_number(module: LightningModule, name: str, value: float) -> None:
    """Log a Python number without a host-to-device copy, which would force a GPU sync."""
    module.log(name, torch.full((), value, device=module.device), batch_size=1)
