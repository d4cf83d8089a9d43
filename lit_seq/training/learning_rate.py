"""A task's `Schedule` as a torch scheduler."""

from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch.optim.lr_scheduler import LRScheduler

from lit_seq.batch import Batch
from lit_seq.training.budget import Budget
from lit_seq.training.logs import log_number
from lit_seq.training.loop import callbacks_of


class BudgetScheduler(LRScheduler):
    """Sets the learning rate from a task's `schedule` and the share of the run's budget that is spent.

    It has no state to save, so a resumed run follows its new budget and its new peak rate.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, task: Any) -> None:
        self._task = task
        self._factor = 1.0
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        rate = self._task.optimizer.lr * self._factor
        return [rate * group.get("lr_scale", 1) for group in self.optimizer.param_groups]

    def step(self, epoch: int | None = None) -> None:
        """Lightning calls this after each optimizer step."""
        self.last_epoch += 1
        self.update()

    def update(self, scale: float = 1.0) -> None:
        """Set the rate of the coming step, multiplied by `scale`."""
        trainer = self._task.trainer
        budgets = callbacks_of(trainer, Budget)
        if budgets and budgets[0].is_running:
            self._factor = scale * self._task.schedule.factor(budgets[0].progress(trainer), trainer.global_step + 1)
        self._last_lr = self.get_lr()
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = rate

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pass


def scheduler_of(trainer: Trainer) -> BudgetScheduler | None:
    """Return the run's scheduler, unless a subclass's `configure_optimizers` or `Tuner.lr_find` owns the rates."""
    schedulers = (config.scheduler for config in trainer.lr_scheduler_configs)
    return next((scheduler for scheduler in schedulers if isinstance(scheduler, BudgetScheduler)), None)


class LearningRate(Callback):
    """Logs the rate, and updates it for what happens between steps: resuming, a validation, or `Batch.rate`."""

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        if scheduler := scheduler_of(trainer):
            scheduler.update()

    def on_validation_end(self, trainer: Trainer, task: Any) -> None:
        if trainer.state.fn == "fit":
            self.on_train_start(trainer, task)

    def on_train_batch_start(self, trainer: Trainer, task: Any, batch: Batch, batch_idx: int) -> None:
        if scheduler := scheduler_of(trainer):
            scheduler.update(batch.rate)
        log_number(task, "lr", float(trainer.optimizers[0].param_groups[0]["lr"]))
