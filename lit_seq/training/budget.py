"""The run's budget, and the validations and the end that follow from it."""

import math
import time
from typing import TYPE_CHECKING, Any

from lightning.pytorch import Callback, Trainer

from lit_seq.batch import Batch
from lit_seq.errors import counted, say
from lit_seq.ranks import max_over_ranks
from lit_seq.training import lightning_internals as lightning
from lit_seq.training.loop import callbacks_of, ends_step

if TYPE_CHECKING:
    from lit_seq.tasks.task import Task

_VALIDATIONS = 10
_TRAINING_PER_VALIDATION = 20  # the least time between validations, in units of their own
_FEWEST_STEPS = 1000
_MOST_STEPS_UNTIMED = 100_000


def lift_epoch_defaults(trainer: Trainer) -> None:
    """Drop Lightning's limit of 1,000 epochs, and count the interval between validations across epochs.

    This must come before any hook: `EarlyStopping`, for one, decides in `setup` when it will look at the scores.
    """
    if trainer.max_epochs is None:
        lightning.lift_max_epochs(trainer)
    within_epochs = isinstance(interval := batch_interval(trainer), float) and interval < 1
    if trainer.check_val_every_n_epoch == 1 and trainer.limit_val_batches and not within_epochs:
        trainer.check_val_every_n_epoch = None


def batch_interval(trainer: Trainer) -> int | float | None:
    """Return `val_check_interval`, as batches or as a share of an epoch. The Trainer lacks it if it is a time."""
    return getattr(trainer, "val_check_interval", None)


class Budget(Callback):
    """Measures a run against `max_steps`, `max_epochs` and `max_time`, whichever comes first.

    Without a budget in steps or epochs, the schedule's `passes` give one, so that a long time on a small corpus
    does not overfit it. Unless the Trainer is told when to validate, that happens after each epoch of a budget in
    epochs, and otherwise after each tenth of the budget. Under a time limit, one is left out if it
    would take over a twentieth of the time since the last. The final weights are always validated.

    Attributes:
        spent: The share of the budget used so far, the same on every rank.
    """

    def __init__(self) -> None:
        self.spent = 0.0
        self._earlier_seconds = self._settled = 0.0
        self._started: float | None = None

    @property
    def seconds(self) -> float:
        """The time spent training and validating, over all the run's starts."""
        return self._earlier_seconds + (0.0 if self._started is None else time.monotonic() - self._started)

    @property
    def is_running(self) -> bool:
        """Whether training has started and not yet ended."""
        return self._started is not None

    def agreed_seconds(self, trainer: Trainer) -> float:
        """Return `seconds` as all ranks know them, for decisions that they must take alike."""
        task: Any = trainer.lightning_module
        return max(self._settled, *task.meeting.heard("seconds", alone=self.seconds))

    def settle_seconds(self) -> float:
        """Bring `agreed_seconds` up to date between steps, and return them. All ranks must call this."""
        self._settled = max_over_ranks(self.seconds)
        return self._settled

    def progress(self, trainer: Trainer) -> float:
        """Return the share of the budget spent halfway through the coming step, so that no step has a rate of 0."""
        return min(self._measure(trainer, halfway=True), 1.0)

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._earlier_seconds = state_dict["seconds"]

    def on_fit_start(self, trainer: Trainer, task: "Task") -> None:
        interval, self._every_n_epochs = batch_interval(trainer), trainer.check_val_every_n_epoch
        self._paces = isinstance(interval, float) and interval == 1 and self._every_n_epochs is None
        self._allowed, self._stopping = lightning.allowed_seconds(trainer), False
        self._validated_at = self.settle_seconds()
        if trainer.world_size > 1:
            lightning.skip_broadcasts(trainer)
        limits = [counted(trainer.max_epochs, "epoch")] if trainer.max_epochs and trainer.max_epochs > 0 else []
        if self._allowed:
            limits.append(f"{self._allowed:,.0f} seconds")
            trainer.should_stop |= self.agreed_seconds(trainer) >= self._allowed
        if trainer.max_steps != -1:
            limits.append(counted(trainer.max_steps, "step"))
        elif trainer.max_epochs == -1:
            steps_per_epoch = len(task.data.train_dataloader()) / trainer.accumulate_grad_batches
            steps = max(_FEWEST_STEPS, round(task.schedule.passes * steps_per_epoch))
            steps = steps if self._allowed else min(steps, _MOST_STEPS_UNTIMED)
            lightning.set_max_steps(trainer, steps)
            limits.append(f"{steps:,} steps ({round(steps / steps_per_epoch, 1):,g} passes over the data)")
        say(f"Budget      {' or '.join(limits)}{', whichever ends first' if len(limits) > 1 else ''}")

    def on_train_start(self, trainer: Trainer, task: "Task") -> None:
        self._started = time.monotonic()
        self._batches, self._validation_seconds = 0, 0.0
        self.spent = self._measure(trainer)

    def on_train_batch_start(self, trainer: Trainer, task: "Task", batch: Batch, batch_idx: int) -> None:
        self._batches += 1

    def on_before_backward(self, trainer: Trainer, task: "Task", loss: Any) -> None:
        task.meeting.tell(seconds=self.seconds)

    def on_train_batch_end(self, trainer: Trainer, task: "Task", outputs: Any, batch: Batch, batch_idx: int) -> None:
        before, stepped = self.spent, ends_step(trainer, batch_idx)
        if stepped:
            self.spent = self._measure(trainer)
        if self._paces:
            new_tenth = int(self.spent * _VALIDATIONS + 1e-9) > int(before * _VALIDATIONS + 1e-9)
            due = new_tenth if trainer.max_epochs == -1 else batch_idx + 1 == trainer.num_training_batches
            due = due and (trainer.max_epochs != -1 or self._affords_validation(trainer))
            lightning.validate_after_this_batch(trainer, due)
        elif (wait := lightning.seconds_between_validations(trainer)) is not None:
            # Lightning would let each rank read its own clock.
            due = stepped and self.agreed_seconds(trainer) - self._validated_at >= wait
            lightning.validate_after_this_batch(trainer, due)
        self._stopping |= trainer.should_stop or self.spent >= 1
        trainer.should_stop = self._stopping and stepped  # a timer would stop in the middle of a step
        if trainer.should_stop and trainer.enable_validation:
            trainer.check_val_every_n_epoch = None  # Lightning validates a stopping run, in an epoch that validates

    def _affords_validation(self, trainer: Trainer) -> bool:
        if not self._allowed or self.spent <= trainer.global_step / trainer.max_steps:  # time is not what is short
            return True
        since = self.agreed_seconds(trainer) - self._validated_at
        guess = since / self._batches * sum(trainer.num_val_batches)  # which differs among ranks
        return max_over_ranks(_TRAINING_PER_VALIDATION * (self._validation_seconds or guess) - since) <= 0

    def on_validation_start(self, trainer: Trainer, task: "Task") -> None:
        self._validated_at = self.seconds

    def on_validation_end(self, trainer: Trainer, task: "Task") -> None:
        self._validation_seconds, self._validated_at = self.seconds - self._validated_at, self.settle_seconds()

    def on_train_end(self, trainer: Trainer, task: "Task") -> None:
        trainer.check_val_every_n_epoch = self._every_n_epochs
        self._earlier_seconds, self._started = self.seconds, None

    def on_exception(self, trainer: Trainer, task: "Task", exception: BaseException) -> None:
        if self._started is not None:
            self.on_train_end(trainer, task)

    def _measure(self, trainer: Trainer, halfway: bool = False) -> float:
        """Return the share of the budget spent after the latest step, or `halfway` through the next."""
        shares = [0.0]
        if trainer.max_steps > 0:
            shares.append((trainer.global_step + 0.5 * halfway) / trainer.max_steps)
        if trainer.max_epochs and trainer.max_epochs > 0:
            batches = lightning.batches_done(trainer)
            per_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
            steps = per_epoch if batches == trainer.num_training_batches else batches // trainer.accumulate_grad_batches
            shares.append((trainer.current_epoch + (steps + 0.5 * halfway) / per_epoch) / trainer.max_epochs)
        if self._allowed:
            seconds = self.agreed_seconds(trainer)
            step_seconds = seconds / max(trainer.global_step, 1)
            shares.append((seconds + 0.5 * halfway * step_seconds) / self._allowed)
        return max(shares)


def budget_of(trainer: Trainer) -> Budget:
    """Return the budget of the run that `trainer` is fitting."""
    return callbacks_of(trainer, Budget)[0]
