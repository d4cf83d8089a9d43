"""The run's budget of steps, epochs or time, which drives the learning rate, the validations and stopping."""

import math
import sys
import time
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Timer
from torch.optim.lr_scheduler import LRScheduler

from lit_seq.batch import Batch
from lit_seq.errors import counted, say
from lit_seq.ranks import max_over_ranks
from lit_seq.training import loop
from lit_seq.training.loop import Trainable, callbacks_of

_VALIDATIONS = 10
_TRAINING_PER_VALIDATION = 20  # the minimum time between validations, as a multiple of a validation's duration
_TIME_LEFT_PER_VALIDATION = 10  # likewise, the time that must be left. The first can far exceed its estimate
_MIN_DEFAULT_STEPS = 1000
_MAX_STEPS_UNTIMED = 100_000


def lift_epoch_defaults(trainer: Trainer) -> None:
    """Drop Lightning's limit of 1,000 epochs, and count the interval between validations across epochs.

    This must come before any hook: `EarlyStopping`, for one, decides in `setup` when it will look at the scores.
    """
    if trainer.max_epochs is None:
        trainer.fit_loop.max_epochs = -1
    interval = loop.batch_interval(trainer)
    within_epochs = isinstance(interval, float) and interval < 1
    if trainer.check_val_every_n_epoch == 1 and trainer.limit_val_batches and not within_epochs:
        trainer.check_val_every_n_epoch = None


class Budget(Callback):
    """Measures a run against `max_steps`, `max_epochs` and `max_time`, whichever comes first.

    Without a budget in steps or epochs, the schedule's `passes` give one, so that a long time on a small corpus
    does not overfit it. Unless the Trainer is told when to validate, that happens after each epoch of a budget in
    epochs, and otherwise after each tenth of the budget. The final weights are always validated.

    Attributes:
        spent: The fraction of the budget used so far, the same on every rank.
        started: The `time.monotonic()` at which training started, or None outside training.
    """

    def __init__(self) -> None:
        self.spent = 0.0
        self.started: float | None = None
        self._earlier_seconds = 0.0
        self._synced_seconds = 0.0

    @property
    def seconds(self) -> float:
        """This rank's time spent training and validating, including the time before any resume."""
        return self._earlier_seconds + (0.0 if self.started is None else time.monotonic() - self.started)

    def shared_seconds(self, task: Trainable) -> float:
        """Return the maximum of `seconds` over the ranks as last exchanged, for decisions on which they must agree."""
        return max(self._synced_seconds, *task.step_gather.get("seconds", local=self.seconds))

    def sync_seconds(self) -> float:
        """All-reduce `seconds` between steps, and return the new `shared_seconds`. All ranks must call this."""
        self._synced_seconds = max_over_ranks(self.seconds)
        return self._synced_seconds

    def measure(self, trainer: Trainer, task: Trainable, ahead: float = 0.0) -> float:
        """Return the fraction of the budget spent after the latest step, or `ahead` steps later."""
        fractions = [0.0]
        if trainer.max_steps > 0:
            fractions.append((trainer.global_step + ahead) / trainer.max_steps)
        if trainer.max_epochs and trainer.max_epochs > 0:
            batches = trainer.fit_loop.epoch_loop.batch_progress.current.processed  # type: ignore[attr-defined]
            per_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
            steps = per_epoch if batches == trainer.num_training_batches else batches // trainer.accumulate_grad_batches
            fractions.append((trainer.current_epoch + (steps + ahead) / per_epoch) / trainer.max_epochs)
        if self._max_seconds:
            seconds = self.shared_seconds(task)
            fractions.append((seconds + ahead * seconds / max(trainer.global_step, 1)) / self._max_seconds)
        return max(fractions)

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._earlier_seconds = state_dict["seconds"]

    def on_fit_start(self, trainer: Trainer, task: Trainable) -> None:
        interval = loop.batch_interval(trainer)
        self._every_n_epochs = trainer.check_val_every_n_epoch
        self._chooses_validations = isinstance(interval, float) and interval == 1 and self._every_n_epochs is None
        self._max_seconds = loop.max_time_seconds(trainer)
        self._stopping = False
        self._validated_at = self.sync_seconds()
        if trainer.world_size > 1:  # the task's all-gather replaces Lightning's broadcasts of SIGTERM and of the time
            trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = _do_nothing  # type: ignore[method-assign]
            for timer in callbacks_of(trainer, Timer):
                timer._interval = ""  # neither each step nor each epoch
        limits = [counted(trainer.max_epochs, "epoch")] if trainer.max_epochs and trainer.max_epochs > 0 else []
        if self._max_seconds:
            limits.append(f"{self._max_seconds:,.0f} seconds")
            trainer.should_stop |= self.shared_seconds(task) >= self._max_seconds
        if trainer.max_steps != -1:
            limits.append(counted(trainer.max_steps, "step"))
        elif trainer.max_epochs == -1:
            steps_per_epoch = len(task.data.train_dataloader()) / trainer.accumulate_grad_batches
            steps = max(_MIN_DEFAULT_STEPS, round(task.schedule.passes * steps_per_epoch))
            steps = steps if self._max_seconds else min(steps, _MAX_STEPS_UNTIMED)
            trainer.fit_loop.epoch_loop.max_steps = steps
            limits.append(f"{steps:,} steps ({round(steps / steps_per_epoch, 1):,g} passes over the data)")
        say(f"Budget      {' or '.join(limits)}{', whichever ends first' if len(limits) > 1 else ''}")

    def on_train_start(self, trainer: Trainer, task: Trainable) -> None:
        self.started = time.monotonic()
        self.spent = self.measure(trainer, task)
        self._batches = 0
        self._validation_seconds = 0.0

    def on_before_backward(self, trainer: Trainer, task: Trainable, loss: Any) -> None:
        task.step_gather.put(seconds=self.seconds)

    def on_train_batch_end(self, trainer: Trainer, task: Trainable, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._batches += 1
        before = self.spent
        if stepped := loop.ends_step(trainer, batch_idx):
            self.spent = self.measure(trainer, task)
        if self._chooses_validations:
            trainer.val_check_batch = 1 if self._validation_is_due(trainer, task, batch_idx, before) else sys.maxsize
        elif (wait := loop.seconds_between_validations(trainer)) is not None:  # or each rank would read its own clock
            due = stepped and self.shared_seconds(task) - self._validated_at >= wait
            trainer._last_val_time = -math.inf if due else math.inf  # type: ignore[attr-defined]
        self._stopping |= trainer.should_stop or self.spent >= 1
        trainer.should_stop = self._stopping and stepped  # a timer would stop in the middle of a step
        if trainer.should_stop and trainer.enable_validation:
            trainer.check_val_every_n_epoch = None  # Lightning validates a stopping run, in an epoch that validates

    def _validation_is_due(self, trainer: Trainer, task: Trainable, batch_idx: int, spent_before: float) -> bool:
        """Whether an epoch or a tenth of the budget has ended. Under a time limit, validation gets about 5% of it."""
        if trainer.max_epochs != -1:
            return batch_idx + 1 == trainer.num_training_batches
        if int(self.spent * _VALIDATIONS + 1e-9) <= int(spent_before * _VALIDATIONS + 1e-9):
            return False
        if not self._max_seconds or self.spent <= trainer.global_step / trainer.max_steps:
            return True
        since = self.shared_seconds(task) - self._validated_at
        cost = self._validation_seconds or since / self._batches * sum(trainer.num_val_batches) * task.validation_cost
        left = (1 - self.spent) * self._max_seconds
        return max_over_ranks(cost) <= min(since / _TRAINING_PER_VALIDATION, left / _TIME_LEFT_PER_VALIDATION)

    def on_validation_start(self, trainer: Trainer, task: Trainable) -> None:
        self._validated_at = self.seconds

    def on_validation_end(self, trainer: Trainer, task: Trainable) -> None:
        self._validation_seconds = self.seconds - self._validated_at
        self._validated_at = self.sync_seconds()

    def on_train_end(self, trainer: Trainer, task: Trainable) -> None:
        trainer.check_val_every_n_epoch = self._every_n_epochs
        self._earlier_seconds = self.seconds
        self.started = None

    def on_exception(self, trainer: Trainer, task: Trainable, exception: BaseException) -> None:
        if self.started is not None:
            self.on_train_end(trainer, task)


def _do_nothing() -> None:
    """Unlike a lambda, this leaves the Trainer picklable."""


def budget_of(trainer: Trainer) -> Budget:
    """Return the budget of the run that `trainer` is fitting."""
    return callbacks_of(trainer, Budget)[0]


class BudgetScheduler(LRScheduler):
    """Sets the learning rate from a task's `schedule` and the fraction of the run's budget that is spent.

    It has no state to save, so a resumed run follows its new budget and its new peak rate. A parameter group that is
    added later, as by Lightning's `BaseFinetuning`, keeps the rate that it is given.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, task: Any) -> None:
        self._task = task
        self._factor = 1.0
        self._scheduled_groups = len(optimizer.param_groups)
        super().__init__(optimizer)

    def step(self, epoch: int | None = None) -> None:
        self.last_epoch += 1
        self.update()

    def update(self, scale: float = 1.0) -> None:
        """Set the learning rate of the next step, multiplied by `scale`."""
        trainer = self._task.trainer
        for budget in callbacks_of(trainer, Budget):
            if budget.started is not None:
                progress = min(budget.measure(trainer, self._task, ahead=0.5), 1.0)  # so that no step has a rate of 0
                self._factor = scale * self._task.schedule.factor(progress, trainer.global_step + 1)
        for group in self.optimizer.param_groups[: self._scheduled_groups]:
            group["lr"] = self._task.optimizer.lr * self._factor * group.get("lr_scale", 1)
        self._last_lr = [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pass


def scheduler_of(trainer: Trainer) -> BudgetScheduler | None:
    """Return the run's scheduler, unless a subclass's `configure_optimizers` or `Tuner.lr_find` owns the rates."""
    schedulers = (config.scheduler for config in trainer.lr_scheduler_configs)
    return next((scheduler for scheduler in schedulers if isinstance(scheduler, BudgetScheduler)), None)


class LearningRate(Callback):
    """Logs the learning rate, and refreshes it after resuming, after a validation, and for each `Batch.rate`."""

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        if scheduler := scheduler_of(trainer):
            scheduler.update()

    def on_validation_end(self, trainer: Trainer, task: LightningModule) -> None:
        if trainer.state.fn == "fit":
            self.on_train_start(trainer, task)

    def on_train_batch_start(self, trainer: Trainer, task: LightningModule, batch: Batch, batch_idx: int) -> None:
        if scheduler := scheduler_of(trainer):
            scheduler.update(batch.rate)
        loop.log_number(task, "lr", float(trainer.optimizers[0].param_groups[0]["lr"]))
