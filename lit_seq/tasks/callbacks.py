"""The callbacks that a task brings, so that a stock `Trainer` needs no flags."""

from typing import TYPE_CHECKING, Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint

from lit_seq.data.summary import summarize
from lit_seq.messages import say
from lit_seq.ranks import Meeting
from lit_seq.tasks.restoring import restore_task, save_task
from lit_seq.training.budget import Budget
from lit_seq.training.fine_tuning import FineTuning
from lit_seq.training.interruptions import Interruptions
from lit_seq.training.learning_rate import LearningRate, scheduler_of
from lit_seq.training.loop import callbacks_of, in_last_batch_of_step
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
        if not scheduler_of(trainer):
            clip = task.optimizer.clip if trainer.gradient_clip_val is None else trainer.gradient_clip_val
            clipping = f"gradients are clipped to {clip:g}" if clip else "gradients are not clipped"
            say(f"Optimizer   {type(trainer.optimizers[0]).__name__}, at the rates of configure_optimizers; {clipping}")
        fastest = fastest_precision(task, task.device)
        is_slow = trainer.precision == "32-true" != fastest and trainer.ckpt_path is None
        advice = f"; {fastest} would be faster here" if is_slow else ""
        say(f"Device      {trainer.world_size} × {task.device.type}, precision {trainer.precision}{advice}")


class TaskHooks(Callback):
    """Does a task's own work around the loop, so that a subclass can override Lightning's hooks without `super()`."""

    def setup(self, trainer: Trainer, task: "Task", stage: str) -> None:
        task.check_stage(stage)
        if stage == "fit" and task.overrides("configure_model"):
            task.configure_model()  # which Lightning requires to be idempotent
            task.prepare_run()

    def on_fit_start(self, trainer: Trainer, task: "Task") -> None:
        task.train()  # Lightning would go on in whatever mode it finds
        task.meeting = Meeting()
        for logger in trainer.loggers:
            logger.log_hyperparams(task.describe())

    def on_train_start(self, trainer: Trainer, task: "Task") -> None:
        task.start_training()

    def on_train_epoch_start(self, trainer: Trainer, task: "Task") -> None:
        task.start_epoch()

    def on_before_backward(self, trainer: Trainer, task: "Task", loss: Any) -> None:
        task.meeting.tell(terms=task.pending_terms)
        if in_last_batch_of_step(trainer):
            task.meeting.start()

    def on_before_optimizer_step(self, trainer: Trainer, task: "Task", optimizer: Any) -> None:
        task.meeting.start()  # unless the backward pass has, which a skipped batch lacks
        task.meeting.finish()
        task.record_step()

    def on_validation_epoch_end(self, trainer: Trainer, task: "Task") -> None:
        task.log_evaluation("val", "valid")

    def on_test_epoch_end(self, trainer: Trainer, task: "Task") -> None:
        task.log_evaluation("test", "test")

    def on_train_end(self, trainer: Trainer, task: "Task") -> None:
        task.provenance["steps"] = trainer.global_step

    # Lightning calls only the module's hooks for a checkpoint of weights alone, so those stay in the task.

    def on_save_checkpoint(self, trainer: Trainer, task: "Task", checkpoint: dict[str, Any]) -> None:
        if task.overrides("on_save_checkpoint"):
            save_task(task, checkpoint)

    def on_load_checkpoint(self, trainer: Trainer, task: "Task", checkpoint: dict[str, Any]) -> None:
        restore_task(task, checkpoint)  # unless the task's hook has


def add_callbacks(task: "Task") -> None:
    """Check the task's Trainer, and give it the callbacks that it still lacks, before those that save checkpoints."""
    trainer: Any = task.trainer
    needed: list[type[Callback]] = [Interruptions, TaskHooks]
    if trainer.state.fn == "fit":
        check_trainer(trainer, task.scores_on(task.data))
        needed = [
            ExactResume,
            Introduction,
            FineTuning,
            Budget,
            Interruptions,
            LearningRate,
            Samples,
            Threads,
            TaskHooks,
        ]
    ours = [next(iter(callbacks_of(trainer, kind)), None) or kind() for kind in needed]
    savers = callbacks_of(trainer, Checkpoint)
    others = [callback for callback in trainer.callbacks if callback not in ours + savers]
    trainer.callbacks = others + ours + savers
