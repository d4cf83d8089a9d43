"""The callbacks that a task brings, so that a stock `Trainer` needs no flags."""

from typing import TYPE_CHECKING

from lightning.pytorch import Callback, Trainer

from lit_seq.data.summary import summarize
from lit_seq.messages import say
from lit_seq.training.budget import Budget
from lit_seq.training.fine_tuning import FineTuning
from lit_seq.training.interruptions import Interruptions
from lit_seq.training.precision import fastest_precision
from lit_seq.training.resume import ExactResume
from lit_seq.training.samples import Samples
from lit_seq.training.threads import Threads
from lit_seq.training.trainer_checks import check_trainer

if TYPE_CHECKING:
    from lit_seq.tasks.task import Task


class Introduction(Callback):
    """Tells the user what is about to be trained, on what and where."""

    def on_fit_start(self, trainer: Trainer, task: "Task") -> None:
        if trainer.ckpt_path is None:  # or else the DataModule has compared its settings with the checkpoint's
            task.data.refuse_other_tokenizers()
        summarize(task.data)
        size = sum(parameter.numel() for parameter in task.parameters())
        trained = sum(parameter.numel() for parameter in task.parameters() if parameter.requires_grad)
        frozen = f", of which {trained:,} are trained" * (trained < size)
        say(f"Model       {type(task).__name__} ({type(task.network).__name__}), {size:,} parameters{frozen}")
        fastest = fastest_precision(task, task.device)
        is_slow = trainer.precision == "32-true" != fastest and trainer.ckpt_path is None
        advice = f"; {fastest} would be faster here" if is_slow else ""
        say(f"Device      {trainer.world_size} × {task.device.type}, precision {trainer.precision}{advice}")


def callbacks_for(task: "Task") -> list[Callback]:
    """Check the task's Trainer, and return the callbacks that it still lacks."""
    trainer = task.trainer
    needed: list[type[Callback]] = [Interruptions]
    if trainer.state.fn == "fit":
        check_trainer(trainer, task.scores_on(task.data))
        needed = [ExactResume, Introduction, FineTuning, Budget, Interruptions, Samples, Threads]
    present = {type(callback) for callback in trainer.callbacks}
    return [kind() for kind in needed if kind not in present]
