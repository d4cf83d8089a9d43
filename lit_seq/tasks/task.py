"""What all tasks share: the vocabulary, the optimizer step and the checkpoint."""

import dataclasses
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import IO, Any, Self

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor, nn

import lit_seq
from lit_seq.batch import Batch
from lit_seq.callbacks.budget import Budget
from lit_seq.callbacks.interruptions import Interruptions
from lit_seq.callbacks.resume import ExactResume
from lit_seq.data.module import TextDataModule
from lit_seq.errors import RunError, UserError, require, require_kind
from lit_seq.layers.kernels import fast_matmul
from lit_seq.messages import say
from lit_seq.optim.optimizers import Optimizer
from lit_seq.optim.schedules import Schedule
from lit_seq.ranks import sum_over_ranks
from lit_seq.spec import Description, Part, build, differences, list_changes
from lit_seq.tasks import checkpoint as checkpoints
from lit_seq.text.vocabulary import Vocabulary

_LOSS_DIVISOR = 1024  # keeps a summed loss within float16; a power of two, so that it changes no digit
_FREE_ON_RESUME = re.compile(r"model\.(optimizer\.(lr|clip)|schedule.*|.*dropout|label_smoothing|test_beam|compile)")


class Task(Part, LightningModule, ABC):
    """The base of the LightningModules.

    Attributes:
        network: The hidden layers.
        vocabulary: None until the task first meets its data or a checkpoint.
        tokens_seen: The tokens trained on so far, over all ranks.
        monitor: The validation score that picks the best checkpoint unless another is asked for.
        scores: The names of the validation scores that can.
        reads: The DataModules that the task can learn from.
        next_command: What a user types to try the trained `{model}`.
    """

    network: nn.Module
    monitor = "val_loss"
    scores: tuple[str, ...] = ("loss",)
    reads: tuple[type[TextDataModule], ...]
    next_command: str

    def __init__(self, optimizer: Optimizer, schedule: Schedule) -> None:
        super().__init__()
        require_kind("optimizer", optimizer, Optimizer)
        require_kind("schedule", schedule, Schedule)
        self.optimizer, self.schedule = optimizer, schedule
        self.vocabulary: Vocabulary | None = None
        self.tokens_seen = 0
        self._pending_tokens = 0

    @abstractmethod
    def build(self, vocabulary: Vocabulary) -> None:
        """Make the layers whose size depends on the vocabulary."""

    @abstractmethod
    def summed_loss(self, batch: Batch) -> tuple[Tensor, int]:
        """Return the batch's loss as a sum, and the number of its terms. A step divides by those of all ranks."""

    @abstractmethod
    def predict_lines(self, lines: list[str]) -> Sequence[Any]:
        """Return what `predict` writes for each line."""

    # The vocabulary

    @property
    def bound(self) -> Vocabulary:
        """The vocabulary, which must exist by now."""
        if self.vocabulary is None:
            raise UserError(f"This {type(self).__name__} is not trained. Fit it, or load one with lit_seq.load(path).")
        return self.vocabulary

    def bind(self, vocabulary: Vocabulary) -> None:
        """Take up a vocabulary. Unless it gives the same ids as the present one, build new layers for it."""
        known, self.vocabulary = self.vocabulary, vocabulary
        if known is None or known.fingerprint != vocabulary.fingerprint:
            self.build(vocabulary)
            self.to(self.device, self.dtype).train(self.training)

    @property
    def data(self) -> TextDataModule:
        """The DataModule of the Trainer at work."""
        return self.check_data(getattr(self.trainer, "datamodule", None))

    def check_data(self, data: Any) -> TextDataModule:
        """Return `data`, if it is a DataModule that this task can read."""
        kinds = " or ".join(kind.__name__ for kind in self.reads)
        require(isinstance(data, self.reads), f"A {type(self).__name__} needs a {kinds}, passed as `datamodule`.")
        return data

    def configure_model(self) -> None:
        """Meet the training data. A task that has tokenizers keeps them, and the DataModule uses those."""
        if self._trainer is None or self.trainer.state.fn != "fit":
            return
        found = self.data.vocabulary
        known = self.vocabulary or found
        self.bind(dataclasses.replace(known, longest=max(known.longest, found.longest)))

    def get_extra_state(self) -> Tensor:
        """Carry the vocabulary in the `state_dict`, which is all that comes back from forked ranks."""
        return checkpoints.vocabulary_to_tensor(self.vocabulary)

    def set_extra_state(self, state: Tensor) -> None:
        """torch calls this before it loads the children, so they exist in time."""
        if vocabulary := checkpoints.vocabulary_from_tensor(state):
            self.bind(vocabulary)

    # The run

    @LightningModule.trainer.setter  # type: ignore[attr-defined]
    def trainer(self, trainer: Trainer | None) -> None:
        """Keep Lightning from giving a run without a budget 1,000 epochs, which it does before any hook."""
        self._trainer = trainer
        if isinstance(trainer, Trainer) and trainer.max_epochs is None:
            trainer.fit_loop.max_epochs = -1

    def configure_callbacks(self) -> list[Callback]:
        present = {type(callback) for callback in self.trainer.callbacks}
        needed = (ExactResume, Budget, Interruptions) if self.trainer.state.fn == "fit" else ()
        return [kind() for kind in needed if kind not in present]

    def on_fit_start(self) -> None:
        self.train()  # Lightning would go on in whatever mode it finds
        self._pending_tokens = 0
        for logger in self.trainer.loggers:
            logger.log_hyperparams(self.describe())

    def introduce(self) -> None:
        """Tell the user what is about to be trained, on what and where."""
        self.data.introduce()
        size = sum(parameter.numel() for parameter in self.parameters())
        say(f"Model       {type(self).__name__} ({type(self.network).__name__}), {size:,} parameters")
        say(f"Device      {self.trainer.world_size} × {self.device.type}, precision {self.trainer.precision}")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        # A fused optimizer takes over the unscaling of float16 gradients, so they could not be clipped.
        return self.optimizer.build(self, self.network, fused=not self._scales_gradients)

    @property
    def _scales_gradients(self) -> bool:
        return getattr(self.trainer.precision_plugin, "scaler", None) is not None

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        with fast_matmul():
            loss, terms = self.summed_loss(batch)
        self._pending_tokens += terms
        if terms:
            self.log("train_loss", loss.detach() / terms, prog_bar=True, batch_size=1)
        return loss / _LOSS_DIVISOR

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        with fast_matmul():
            super().backward(loss, *args, **kwargs)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Turn Lightning's mean over ranks and batches into the mean over all their tokens."""
        tokens, self._pending_tokens = int(sum_over_ranks(self._pending_tokens)), 0
        self.tokens_seen += tokens
        batches = self.trainer.world_size * self.trainer.accumulate_grad_batches
        torch._foreach_mul_(self._gradients(), _LOSS_DIVISOR * batches / max(tokens, 1))

    def _gradients(self) -> list[Tensor]:
        return [parameter.grad for parameter in self.parameters() if parameter.grad is not None]

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """Clip as the Trainer says, or else as the optimizer does. Lightning's own refuses fused optimizers."""
        limit = self.optimizer.clip if gradient_clip_val is None else gradient_clip_val
        norm = nn.utils.get_total_norm(self._gradients(), foreach=True)
        self.log("gradient_norm", norm, batch_size=1)
        # All ranks hold the same gradient, so they stop together. A GPU is not made to wait at every step.
        looking = self.device.type == "cpu" or self.global_step % 50 == 0
        if looking and not self._scales_gradients and not norm.isfinite():
            raise self._diverged()
        if limit and gradient_clip_algorithm == "value":
            nn.utils.clip_grad_value_(self.parameters(), limit)
        elif limit:
            nn.utils.clip_grads_with_norm_(self.parameters(), limit, norm, foreach=True)

    def _diverged(self) -> RunError:
        return RunError(
            f"The loss is not finite at step {self.global_step + 1}. The checkpoints saved so far are untouched. "
            "Lower --model.optimizer.lr, or train in bf16-mixed or 32-true."
        )

    def predict_step(self, batch: Batch, batch_index: int) -> Sequence[Any]:
        return self.predict_lines([example.text for example in batch.examples])

    # The checkpoint

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if not all(parameter.isfinite().all() for parameter in self.parameters()):
            raise self._diverged()
        checkpoint.setdefault(checkpoints.SECTION, {}).update(
            format=checkpoints.FORMAT,
            version=lit_seq.__version__,
            model=self.describe(),
            schedule=self.schedule.state_dict(),
            tokens_seen=self.tokens_seen,
        )

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoints.check_format(checkpoint)
        section = checkpoint[checkpoints.SECTION]
        if self.trainer.state.fn != "fit":
            self._refuse_other_shape(section["model"])
            return
        if changes := self.check_resume(checkpoint):
            say(f"Changed     {changes}")
        self.schedule.load_state_dict(section["schedule"])
        self.tokens_seen = section["tokens_seen"]

    def check_resume(self, checkpoint: dict[str, Any]) -> str:
        """Refuse the changed settings that a run cannot take up halfway, and return the others in words."""
        changes = differences(checkpoint[checkpoints.SECTION]["model"], self.describe(), "model")
        fixed = {name: change for name, change in changes.items() if not _FREE_ON_RESUME.fullmatch(name)}
        require(
            not fixed,
            f"A resumed run must keep its model, but {list_changes(fixed)}. "
            "To start a new run from these weights, use --init_from with a new --out.",
        )
        require("optimizer_states" in checkpoint, "This checkpoint holds weights only. Fine-tune it with --init_from.")
        return list_changes(changes)

    def _refuse_other_shape(self, saved: Description) -> None:
        """Refuse settings under which the same weights would compute something else."""
        changes = differences(saved["init_args"], self.describe()["init_args"], "model")
        shape = {
            name: change
            for name, change in changes.items()
            if name.startswith(("model.network", "model.embeddings", "model.head")) and not name.endswith("dropout")
        }
        require(not shape, f"The checkpoint does not fit these settings: {list_changes(shape)}.")

    def take_weights(self, checkpoint: dict[str, Any]) -> None:
        """Take the weights and the tokenizers of a checkpoint, and nothing of its run."""
        self._refuse_other_shape(checkpoint[checkpoints.SECTION]["model"])
        try:
            missing, _ = self.load_state_dict(checkpoint["state_dict"], strict=False)
        except (RuntimeError, KeyError, TypeError) as error:
            raise UserError(f"The checkpoint is damaged, or its weights do not fit the model: {error}") from None
        missing = [name for name in missing if not name.startswith("add_ons.")]
        require(not missing, f"The checkpoint is damaged, or is another model's: it lacks {', '.join(missing[:3])}.")

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | os.PathLike[str] | IO[bytes],
        map_location: torch.device | str | None = None,
        weights_only: bool | None = True,
        **settings: Any,
    ) -> Self:
        """Build the model that a checkpoint or a run folder describes, with any `settings` replaced."""
        require(weights_only is not False, "lit_seq loads checkpoints only with weights_only=True.")
        checkpoint = checkpoints.read_checkpoint(checkpoint_path)
        description = checkpoint[checkpoints.SECTION]["model"]
        with torch.random.fork_rng(devices=[]):  # loading a model does not move the user's random numbers
            task = build(description | {"init_args": description["init_args"] | settings})
            require(isinstance(task, cls), f"{checkpoint_path} holds a {type(task).__name__}, not a {cls.__name__}.")
            task.take_weights(checkpoint)
        return task.to(map_location or "cpu")


def load(path: str | os.PathLike[str], device: torch.device | str = "cpu") -> Any:
    """Return the model in a checkpoint, or in a run folder's `best.ckpt`, ready to use.

    Args:
        path: The checkpoint or the run folder.
        device: Where to put the model, such as `cuda`.
    """
    return Task.load_from_checkpoint(path, device).eval()
