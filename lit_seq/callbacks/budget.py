"""The run's budget, and all that follows it: the learning rate, the validations and the end."""

import math
import sys
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Timer

from lit_seq.errors import require
from lit_seq.messages import counted, say
from lit_seq.ranks import max_over_ranks

_VALIDATIONS = 10
_FEWEST_STEPS = 1000
_MOST_STEPS_UNTIMED = 100_000


class Budget(Callback):
    """Measures a run against `max_steps`, `max_epochs` and `max_time`, whichever comes first.

    Without a budget in steps or epochs, the schedule's `passes` give one, so that a long time on a small corpus
    does not overfit it. Unless the Trainer is told when to validate, that happens after each epoch of a budget in
    epochs, and otherwise after each tenth of the budget. The final weights are always validated.

    Attributes:
        spent: The share of the budget used so far, the same on every rank.
    """

    def __init__(self) -> None:
        self.spent = 0.0

    def setup(self, trainer: Trainer, task: Any, stage: str) -> None:
        if stage != "fit":
            return
        require(
            trainer.max_steps != 0 and trainer.max_epochs != 0 and (self._seconds(trainer) or (0, 1))[1] > 0,
            "The budget is zero. Raise --trainer.max_steps, max_epochs or max_time (DD:HH:MM:SS).",
        )
        interval = trainer.val_check_interval
        self._paces = isinstance(interval, float) and interval == 1 and trainer.check_val_every_n_epoch in (1, None)
        if self._paces or (isinstance(interval, int) and trainer.check_val_every_n_epoch == 1):
            trainer.check_val_every_n_epoch = None  # an interval is counted across epochs
        self._every_n_epochs = trainer.check_val_every_n_epoch

    def on_fit_start(self, trainer: Trainer, task: Any) -> None:
        task.introduce()
        limits = [counted(trainer.max_epochs, "epoch")] if trainer.max_epochs and trainer.max_epochs > 0 else []
        if seconds := self._seconds(trainer):
            limits.append(f"{seconds[1]:,.0f} seconds")
        if trainer.max_steps != -1:
            limits.append(counted(trainer.max_steps, "step"))
        elif trainer.max_epochs == -1:
            per_pass = len(task.data.train_dataloader()) / trainer.accumulate_grad_batches
            steps = max(_FEWEST_STEPS, round(task.schedule.passes * per_pass))
            trainer.fit_loop.epoch_loop.max_steps = steps = steps if seconds else min(steps, _MOST_STEPS_UNTIMED)
            limits.append(f"{steps:,} steps ({steps / per_pass:.3g} passes over the data)")
        say(f"Budget      {' or '.join(limits)}{', whichever ends first' if len(limits) > 1 else ''}")

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        self.spent = self._measure(trainer)

    def on_before_optimizer_step(self, trainer: Trainer, task: Any, optimizer: torch.optim.Optimizer) -> None:
        middle = self._measure(trainer, halfway=True)  # so that neither the first step nor the last has rate 0
        rate = task.optimizer.lr * task.schedule.factor(min(middle, 1.0), trainer.global_step + 1)
        for group in optimizer.param_groups:
            group["lr"] = rate
        task.log("lr", rate, batch_size=1)

    def on_train_batch_end(self, trainer: Trainer, task: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        before, ends_epoch = self.spent, batch_idx + 1 == trainer.num_training_batches
        if (batch_idx + 1) % trainer.accumulate_grad_batches == 0 or ends_epoch:
            self.spent = self._measure(trainer)
        if self._paces:
            new_tenth = int(self.spent * _VALIDATIONS + 1e-9) > int(before * _VALIDATIONS + 1e-9)
            due = new_tenth if trainer.max_epochs == -1 else ends_epoch
            trainer.val_check_batch = 1 if due else sys.maxsize
        if self.spent >= 1 or trainer.should_stop:
            trainer.should_stop = True  # Lightning validates a run that is told to stop,
            trainer.check_val_every_n_epoch = None  # in an epoch in which it validates at all

    def on_train_end(self, trainer: Trainer, task: Any) -> None:
        trainer.check_val_every_n_epoch = self._every_n_epochs

    @staticmethod
    def _seconds(trainer: Trainer) -> tuple[float, float] | None:
        """Return the time spent and the time allowed, if there is a time budget."""
        for timer in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(timer, Timer) and (remaining := timer.time_remaining()) is not None:
                return (elapsed := timer.time_elapsed()), round(elapsed + remaining, 2)
        return None

    def _measure(self, trainer: Trainer, halfway: bool = False) -> float:
        """Return the share of the budget spent after the latest step, or `halfway` through the one being taken."""
        shares = [0.0]
        if trainer.max_steps > 0:
            shares.append((trainer.global_step + 0.5 * halfway) / trainer.max_steps)
        if trainer.max_epochs and trainer.max_epochs > 0:
            batches = trainer.fit_loop.epoch_loop.batch_progress.current.ready
            steps, per_epoch = (
                math.ceil(n / trainer.accumulate_grad_batches) for n in (batches, trainer.num_training_batches)
            )
            shares.append((trainer.current_epoch + (steps - 0.5 * halfway) / per_epoch) / trainer.max_epochs)
        if seconds := self._seconds(trainer):
            shares.append(max_over_ranks(seconds[0] / seconds[1]))
        return max(shares)
