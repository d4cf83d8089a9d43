"""The default learning rate and schedule for fine-tuning.

A trained model's own rate and schedule would cause catastrophic forgetting. They count as *inherited* until a user
sets them, and fine-tuning replaces only inherited settings.
"""

import copy
from collections.abc import Iterable
from typing import Any

from lightning.pytorch import Callback, Trainer

from lit_seq.errors import say
from lit_seq.optim.schedules import Linear
from lit_seq.part import Part, build
from lit_seq.training.budget import scheduler_of
from lit_seq.training.loop import Trainable

RATE_SHARE = 0.25
_WARMUP = 0.1


class _Inherited:
    """Tells whether a user has assigned any of these settings of a part, even to its old value.

    Values are compared by identity, after each float has been replaced by an equal but new object.
    """

    def __init__(self, part: Part | None, names: Iterable[str]) -> None:
        self._part = part
        self._values = {name: getattr(part, name, None) for name in names}
        for name, value in self._values.items():
            if isinstance(value, float):
                self._values[name] = float(str(value))
                setattr(part, name, self._values[name])

    def covers(self, part: Part | None) -> bool:
        """Whether `part` is the same object, with none of the settings assigned."""
        return part is self._part and all(getattr(part, name, None) is value for name, value in self._values.items())

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickling, as under `ddp_spawn`, does not keep the identity of floats."""
        return _Inherited, (self._part if self.covers(self._part) else None, list(self._values))


def inherit(task: Any, rate: bool = True, schedule: bool = True) -> None:
    """Mark the task as trained. `rate` and `schedule` say which of the two the next run may replace."""
    task.inherited = [
        _Inherited(task.optimizer if rate else None, ["lr"]),
        _Inherited(task.schedule if schedule else None, task.schedule.describe()["init_args"]),
    ]


def is_trained(task: Trainable) -> bool:
    """Whether a task was loaded or has finished a run, so that a new run fine-tunes it."""
    return hasattr(task, "inherited")


def _is_inherited(task: Any, part: Part) -> bool:
    return is_trained(task) and any(inherited.covers(part) for inherited in task.inherited)


def start_fine_tuning(task: Any) -> None:
    """Replace an inherited learning rate and schedule by those for fine-tuning. A rate is lowered only once."""
    if _is_inherited(task, task.optimizer):
        optimizer = task.optimizer = copy.copy(task.optimizer)  # another model may share it
        if optimizer.lr != task.fine_tuning_lr:
            optimizer.lr = getattr(task.network, "fine_tuning_lr", None) or float(f"{optimizer.lr * RATE_SHARE:.3g}")
        say(f"Fine-tuning at a peak rate of {optimizer.lr:g}. For another, set --model.optimizer.lr")
    if _is_inherited(task, task.schedule):
        task.schedule = Linear(_WARMUP, 1 - _WARMUP, task.schedule.passes)
    task.fine_tuning_lr = task.optimizer.lr


def resume_fine_tuning(task: Trainable, optimization: dict[str, Any]) -> None:
    """Replace an inherited rate and schedule by the checkpoint's, so that the same script can resume its run."""
    if _is_inherited(task, task.optimizer):
        task.optimizer.lr = optimization["optimizer"]["init_args"].get("lr", task.optimizer.lr)
    if _is_inherited(task, task.schedule) and task.schedule.describe() != optimization["schedule"]:
        task.schedule = build(optimization["schedule"])


class FineTuning(Callback):
    """Applies the fine-tuning defaults when a new run starts on trained weights, and marks a task as trained."""

    def on_fit_start(self, trainer: Trainer, task: Any) -> None:
        if is_trained(task) and trainer.ckpt_path is None and trainer.global_step == 0 and scheduler_of(trainer):
            start_fine_tuning(task)

    def on_train_end(self, trainer: Trainer, task: Any) -> None:
        if scheduler_of(trainer):  # not under `Tuner.lr_find`, which restores the weights
            inherit(task, schedule=task.fine_tuning_lr is None)
