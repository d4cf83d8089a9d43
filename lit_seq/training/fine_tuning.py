"""The learning rate and the schedule of a new run on trained weights.

Those that trained the weights would undo them in a few steps. They are *inherited* until a user sets them, and an
inherited one gives way.
"""

from typing import TYPE_CHECKING, Any

from lightning.pytorch import Callback, Trainer

from lit_seq.messages import say
from lit_seq.optim.schedules import Linear
from lit_seq.part import build
from lit_seq.training.learning_rate import scheduler_of

if TYPE_CHECKING:
    from lit_seq.tasks.task import Task

RATE_SHARE = 0.25
_WARMUP = 0.1


def inherit(task: "Task", rate: bool = True, schedule: bool = True) -> None:
    """Note that no one has chosen the task's `rate`, or its `schedule`, for the next run."""
    task.optimizer.inherited = frozenset(["lr"] * rate)
    task.schedule.inherited = frozenset(task.schedule.describe()["init_args"] if schedule else ())


def start_fine_tuning(task: "Task") -> None:
    """Replace what is inherited. A rate that was already one for fine-tuning is kept."""
    optimizer, schedule = task.optimizer.describe(), task.schedule
    if "lr" in task.optimizer.inherited:
        rate = task.optimizer.lr
        usual = getattr(task.network, "fine_tuning_lr", None) or float(f"{rate * RATE_SHARE:.3g}")
        optimizer["init_args"]["lr"] = rate if rate == task.fine_tuning_lr else usual
        task.optimizer = build(optimizer)
        say(f"Fine-tuning at a peak rate of {task.optimizer.lr:g}. For another, set --model.optimizer.lr")
    if _is_inherited(schedule):
        task.schedule = Linear(_WARMUP, 1 - _WARMUP, schedule.passes)
    task.fine_tuning_lr = task.optimizer.lr


def resume_fine_tuning(task: "Task", optimization: dict[str, Any]) -> None:
    """Replace what is inherited by what the run has used, so that the program that began it can resume it."""
    if "lr" in task.optimizer.inherited and "lr" in optimization["optimizer"]["init_args"]:
        task.optimizer.lr = optimization["optimizer"]["init_args"]["lr"]
    if _is_inherited(task.schedule) and task.schedule.describe() != optimization["schedule"]:
        task.schedule = build(optimization["schedule"])


def _is_inherited(schedule: Any) -> bool:
    return bool(schedule.inherited) and schedule.inherited >= schedule.describe()["init_args"].keys()


class FineTuning(Callback):
    """Starts a new run on trained weights as fine-tuning, and leaves a trained task ready for that."""

    def setup(self, trainer: Trainer, task: "Task", stage: str) -> None:
        if task.vocabulary is None:  # its optimizer may have served another task
            inherit(task, rate=False, schedule=False)

    def on_fit_start(self, trainer: Trainer, task: "Task") -> None:
        is_new_run = trainer.ckpt_path is None and trainer.global_step == 0 and scheduler_of(trainer)
        if is_new_run and (task.optimizer.inherited or task.schedule.inherited):
            start_fine_tuning(task)

    def on_train_end(self, trainer: Trainer, task: "Task") -> None:
        if scheduler_of(trainer):  # unlike under `Tuner.lr_find`, which puts the weights back
            inherit(task, schedule=task.fine_tuning_lr is None)
