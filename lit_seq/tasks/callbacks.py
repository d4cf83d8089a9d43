"""The callbacks that a task adds to its Trainer, so that a stock `Trainer` needs no flags."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint

from lit_seq.data.bucketed import BucketedDataModule
from lit_seq.data.datamodule import TextDataModule
from lit_seq.data.samplers import RowWeights
from lit_seq.data.summary import summarize
from lit_seq.errors import require, say
from lit_seq.ranks import AsyncAllGather, gather
from lit_seq.seeds import forked_rng, seed_device, seed_from
from lit_seq.tasks.add_on import AddOn
from lit_seq.tasks.restoring import restore_task, save_task
from lit_seq.training.budget import Budget, LearningRate, scheduler_of
from lit_seq.training.fine_tuning import FineTuning
from lit_seq.training.interruptions import Interruptions
from lit_seq.training.loop import callbacks_of, in_last_batch_of_step
from lit_seq.training.progress import Samples
from lit_seq.training.resuming import ExactResume
from lit_seq.training.threads import Threads
from lit_seq.training.trainer_settings import check_trainer, fastest_precision

if TYPE_CHECKING:
    from lit_seq.tasks.task import Task


class RunSummary(Callback):
    """Prints a summary of the data, the model and the device at the start of `fit`."""

    def on_fit_start(self, trainer: Trainer, task: "Task") -> None:
        if isinstance(task.data, TextDataModule):
            if trainer.ckpt_path is None:  # on resuming, the DataModule checks its settings against the checkpoint
                task.data.refuse_other_tokenizers()
            summarize(task.data)
        size = sum(parameter.numel() for parameter in task.parameters())
        trained = sum(parameter.numel() for parameter in task.parameters() if parameter.requires_grad)
        frozen = f", of which {trained:,} are trained" if trained < size else ""
        say(f"Model       {type(task).__name__} ({type(task.network).__name__}), {size:,} parameters{frozen}")
        if not scheduler_of(trainer):
            clip = task.optimizer.clip if trainer.gradient_clip_val is None else trainer.gradient_clip_val
            clipping = f"gradients are clipped to {clip:g}" if clip else "gradients are not clipped"
            say(f"Optimizer   {type(trainer.optimizers[0]).__name__}, at the rates of configure_optimizers; {clipping}")
        fastest = fastest_precision(task, task.device)
        is_slow = trainer.precision == "32-true" != fastest and trainer.ckpt_path is None
        advice = f"; {fastest} would be faster here" if is_slow else ""
        say(f"Device      {trainer.world_size} × {task.device.type}, precision {trainer.precision}{advice}")


class SamplingWeights(Callback):
    """Collects the add-ons' sampling weights when they are due, and saves the latest ones for a resumed run."""

    def __init__(self) -> None:
        self._asked: dict[int, dict[str, Any]] = {}  # by add-on index: its latest weights, and when they were due
        self._weights = RowWeights()

    def setup(self, trainer: Trainer, task: "Task", stage: str) -> None:
        self._asked = {}
        self._weights = RowWeights()
        for add_on in task.add_ons:
            kind = type(add_on)
            weighs = (kind.sampling_weights, kind.joining_epochs) != (AddOn.sampling_weights, AddOn.joining_epochs)
            require(
                not weighs or isinstance(task.data, BucketedDataModule),
                f"{kind.__name__} weighs rows, which only a ParallelDataModule or a LinesDataModule draws.",
            )

    def state_dict(self) -> dict[str, Any]:
        if not self._asked:
            return {}
        return {"asked": self._asked, "step": self._weights.step, "seen": torch.as_tensor(self._weights.seen)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._asked = state_dict["asked"]
        self._weights = RowWeights(self._product(), state_dict["step"], seen=state_dict["seen"].numpy())

    def _product(self) -> np.ndarray | None:
        factors = [asked["weights"].numpy() for asked in self._asked.values() if asked["weights"] is not None]
        return np.prod(factors, axis=0, dtype=np.float64) if factors else None

    def at(self, task: "Task", epoch: int, step: int) -> RowWeights:
        """Return the product of all add-ons' sampling weights at a step. It stays the same object until it changes."""
        if not task.trainer.training or epoch != task.current_epoch:
            return self._weights
        for number, add_on in enumerate(task.add_ons):
            due = [epoch, step - step % add_on.sampling_interval if add_on.sampling_interval else 0]
            last_due = self._asked.get(number, {}).get("due")
            if last_due == due:
                continue
            with forked_rng(task.device):
                seed_device(seed_from(task.data.order_seed, "sampling", number, *due), task.device)
                weights = _as_row_weights(add_on.sampling_weights(task), type(add_on).__name__, task.data)
            weights = gather(weights if task.global_rank == 0 else None)[0]  # all ranks use those of rank 0
            self._asked = self._asked | {number: {"due": due, "weights": weights}}
            product: Any = self._product()
            if not last_due or last_due[0] != epoch:
                self._weights = RowWeights(product)
            elif not np.array_equal(product, self._weights.values):  # type: ignore[arg-type]
                self._weights = RowWeights(product, step, earlier=self._weights)
        return self._weights


def _as_row_weights(given: Any, owner: str, data: Any) -> torch.Tensor | None:
    """Validate an add-on's sampling weights. If they cover only the pairs, monolingual lines get their mean."""
    if given is None:
        return None
    weights = (given.detach() if isinstance(given, torch.Tensor) else torch.tensor(np.asarray(given))).cpu().float()
    counts = data.training_text.row_count, data.row_count
    require(
        weights.ndim == 1 and len(weights) in counts,
        f"The sampling weights of {owner} have the shape {tuple(weights.shape)}. Return one for each of the "
        f"{counts[0]:,} training {data.unit}s as they were read, those that are dropped or held out included.",
    )
    require(
        (weights.isfinite() & (weights >= 0)).all(), f"The sampling weights of {owner} must be finite, and 0 or more."
    )
    return torch.cat([weights, weights.mean().expand(counts[1] - len(weights))])


class TaskHooks(Callback):
    """Calls a task's own hooks from the loop, so that a subclass can override Lightning's hooks without `super()`."""

    def setup(self, trainer: Trainer, task: "Task", stage: str) -> None:
        task.check_stage(stage)
        if stage == "fit" and task.overrides("configure_model"):
            task.configure_model()  # which Lightning requires to be idempotent
            task.prepare_run()

    def on_fit_start(self, trainer: Trainer, task: "Task") -> None:
        task.train()  # Lightning does not reset the train/eval mode
        task.step_gather = AsyncAllGather()
        for logger in trainer.loggers:
            logger.log_hyperparams(task.describe())
        for add_on in task.add_ons:
            add_on.prepare(task)

    def on_train_start(self, trainer: Trainer, task: "Task") -> None:
        task.start_training()

    def on_train_epoch_start(self, trainer: Trainer, task: "Task") -> None:
        task.start_epoch()

    def on_before_backward(self, trainer: Trainer, task: "Task", loss: Any) -> None:
        task.step_gather.put(terms=task.pending_terms)
        if in_last_batch_of_step(trainer):
            task.step_gather.start()

    def on_before_optimizer_step(self, trainer: Trainer, task: "Task", optimizer: Any) -> None:
        task.step_gather.start()  # normally started before the backward pass, which a skipped batch lacks
        task.step_gather.finish()
        task.record_step()

    def on_validation_epoch_end(self, trainer: Trainer, task: "Task") -> None:
        task.log_evaluation("val", "valid")

    def on_test_epoch_end(self, trainer: Trainer, task: "Task") -> None:
        task.log_evaluation("test", "test")

    def on_train_end(self, trainer: Trainer, task: "Task") -> None:
        task.provenance["steps"] = trainer.global_step

    def teardown(self, trainer: Trainer, task: "Task", stage: str) -> None:
        if task.has_vocabulary:
            task.data.use(task.vocabulary)

    # For a weights-only checkpoint, Lightning calls only the module's hooks, so `Task` has these two as well.

    def on_save_checkpoint(self, trainer: Trainer, task: "Task", checkpoint: dict[str, Any]) -> None:
        if task.overrides("on_save_checkpoint"):
            save_task(task, checkpoint)

    def on_load_checkpoint(self, trainer: Trainer, task: "Task", checkpoint: dict[str, Any]) -> None:
        restore_task(task, checkpoint)  # does nothing if the task's own hook has already run


def add_callbacks(task: "Task") -> None:
    """Validate the task's Trainer, and add the callbacks that it lacks, ahead of any checkpoint callbacks."""
    trainer: Any = task.trainer
    needed: list[type[Callback]] = [Interruptions, TaskHooks]
    if trainer.state.fn == "fit":
        check_trainer(trainer, task.scores_on(task.data))
        needed = [
            ExactResume,
            RunSummary,
            FineTuning,
            Budget,
            Interruptions,
            LearningRate,
            Samples,
            SamplingWeights,
            Threads,
            TaskHooks,
        ]
    ours = [next(iter(callbacks_of(trainer, kind)), None) or kind() for kind in needed]
    savers = callbacks_of(trainer, Checkpoint)
    others = [callback for callback in trainer.callbacks if callback not in ours + savers]
    trainer.callbacks = others + ours + savers
    if trainer.state.fn == "fit" and isinstance(task.data, TextDataModule):
        (weights,) = callbacks_of(trainer, SamplingWeights)
        task.data.connect(dataclasses.replace(task.data.needs, sampling_weights=functools.partial(weights.at, task)))
