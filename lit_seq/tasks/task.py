"""What all tasks share: the vocabulary, the optimizer step and the checkpoint."""

import dataclasses
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import IO, Any, NotRequired, Self, TypedDict

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor, nn

import lit_seq
from lit_seq.batch import Batch
from lit_seq.callbacks.budget import Budget, lift_epoch_defaults
from lit_seq.callbacks.forked_ranks import watch_over_ranks_of
from lit_seq.callbacks.gradient_norms import GradientNorms
from lit_seq.callbacks.interruptions import Interruptions
from lit_seq.callbacks.loop import callbacks_of
from lit_seq.callbacks.resume import ExactResume
from lit_seq.callbacks.samples import Samples
from lit_seq.callbacks.trainer_checks import check_trainer
from lit_seq.data.module import TextDataModule
from lit_seq.data.summary import summarize
from lit_seq.errors import RunError, UserError, require, require_kind
from lit_seq.layers.kernels import fast_matmul
from lit_seq.messages import say
from lit_seq.models.embeddings import Embeddings
from lit_seq.optim.optimizers import Optimizer
from lit_seq.optim.schedules import Schedule
from lit_seq.ranks import sum_over_ranks
from lit_seq.spec import Description, Part, build, differences, list_changes
from lit_seq.tasks import checkpoint as checkpoints
from lit_seq.text.vocabulary import Vocabulary

_LOSS_DIVISOR = 1024  # keeps a summed loss within float16; a power of two, so that it changes no digit
_STEPS_BETWEEN_LOOKS = 50
_SMALLEST_SCALE = 2**-14
_FOR_TRAINING = re.compile(r".*dropout.*|init|max_norm|norm_type|.*vectors|frozen|cost|.*_penalty")
_FREE_ON_RESUME = re.compile(
    r"model\.(optimizer\.(lr|clip)|schedule.*|.*dropout\w*|label_smoothing|test_beam|adaptations.*|compile)"
)


class Sample(TypedDict):
    """Something that a model wrote in validation; for a translator, with what it was given and how sure it was."""

    text: str
    source: NotRequired[str]
    reference: NotRequired[str]
    confidence: NotRequired[float]
    words: NotRequired[list[Any]]


class Task(Part, LightningModule, ABC):
    """The base of the LightningModules.

    Attributes:
        network: The hidden layers.
        embeddings: Their input vectors.
        vocabulary: None until the task first meets its data or a checkpoint.
        tokens_seen: The tokens trained on so far, over all ranks.
        counts: What those are called, if the loss is not a sum over tokens.
        monitor: The validation score that picks the best checkpoint unless another is asked for.
        scores: The names of the validation scores that can.
        reads: The DataModules that the task can learn from.
        next_command: What a user types to try the trained `{model}`.
    """

    network: nn.Module
    embeddings: Embeddings
    counts = "tokens"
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

    def samples(self) -> list[Sample]:
        """Return a few outputs by which to follow training. They leave the random state alone."""
        return []

    # The vocabulary

    @property
    def bound(self) -> Vocabulary:
        """The vocabulary, which must exist by now."""
        if self.vocabulary is None:
            raise UserError(f"This {type(self).__name__} is not trained. Fit it, or load one with lit_seq.load(path).")
        return self.vocabulary

    def bind(self, vocabulary: Vocabulary) -> None:
        """Take up a vocabulary. Unless its ids and counts are those of the present one, build new layers for it."""
        known, self.vocabulary = self.vocabulary, vocabulary
        if known is None or (known.fingerprint, known.counts) != (vocabulary.fingerprint, vocabulary.counts):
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
        new, known = self.vocabulary is None, self.vocabulary or found
        self.bind(dataclasses.replace(known, longest=max(known.longest, found.longest)))
        if new:
            self.embeddings.read_files(self.bound)
        self.start_run()

    def start_run(self) -> None:
        """Forget any earlier run. The checkpoint of a resumed one is loaded after this."""
        if self.trainer.global_step == 0:
            self.tokens_seen = 0
            self.schedule.load_state_dict(build(self.schedule.describe()).state_dict())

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
        """Lightning sets this before it calls any hook."""
        self._trainer = trainer
        if isinstance(trainer, Trainer):
            lift_epoch_defaults(trainer)

    def configure_callbacks(self) -> list[Callback]:
        fits = self.trainer.state.fn == "fit"
        if fits:
            check_trainer(self.trainer, self.scores)
        present = {type(callback) for callback in self.trainer.callbacks}
        needed = (ExactResume, Budget, Interruptions, Samples) if fits else (Interruptions,)
        return [kind() for kind in needed if kind not in present]

    def on_fit_start(self) -> None:
        self.train()  # Lightning would go on in whatever mode it finds
        self._pending_tokens = 0
        for logger in self.trainer.loggers:
            logger.log_hyperparams(self.describe())

    def introduce(self) -> None:
        """Tell the user what is about to be trained, on what and where."""
        summarize(self.data)
        size = sum(parameter.numel() for parameter in self.parameters())
        say(f"Model       {type(self).__name__} ({type(self.network).__name__}), {size:,} parameters")
        say(f"Device      {self.trainer.world_size} × {self.device.type}, precision {self.trainer.precision}")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        require(any(each.requires_grad for each in self.parameters()), "All the weights are frozen: nothing can learn.")
        # A fused optimizer takes over the unscaling of float16 gradients, so they could not be clipped.
        return self.optimizer.build(self, self.network, fused=self._scaler is None)

    @property
    def _scaler(self) -> torch.amp.GradScaler | None:
        return getattr(self.trainer.precision_plugin, "scaler", None)

    @property
    def _divisor(self) -> int:
        return _LOSS_DIVISOR if self._scaler or self.dtype == torch.float16 else 1

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        with fast_matmul():
            loss, terms = self.summed_loss(batch)
        self._pending_tokens += terms
        if terms:
            self.log("train_loss", loss.detach() / terms, prog_bar=True, batch_size=1)
        return loss / self._divisor

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        with fast_matmul():
            super().backward(loss, *args, **kwargs)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Turn Lightning's mean over ranks and batches into the mean over all their tokens."""
        tokens, self._pending_tokens = int(sum_over_ranks(self._pending_tokens)), 0
        self.tokens_seen += tokens
        batches = self.trainer.world_size * self.trainer.accumulate_grad_batches
        torch._foreach_mul_(self._gradients(), self._divisor * batches / max(tokens, 1))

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
        norm = nn.utils.get_total_norm(self._gradients(), self.optimizer.norm_type, foreach=True)
        self.log("gradient_norm", norm, batch_size=1)
        for callback in callbacks_of(self.trainer, GradientNorms):
            callback.log_norms(self)
        # All ranks hold the same gradient, so they stop together. A GPU is not made to wait at every step.
        if self.device.type == "cpu" or self.global_step % _STEPS_BETWEEN_LOOKS == 0:
            # In float16, the scaler skips a step that overflows, and halves its scale.
            finite = self._scaler.get_scale() > _SMALLEST_SCALE if self._scaler else norm.isfinite()
            if not finite:
                raise self._diverged(self.global_step + 1)
        if limit and gradient_clip_algorithm == "value":
            nn.utils.clip_grad_value_(self.parameters(), limit)
        elif limit and not (self.device.type == "cpu" and norm <= limit):
            nn.utils.clip_grads_with_norm_(self.parameters(), limit, norm, foreach=True)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self.embeddings.limit_norms()

    def _diverged(self, step: int) -> RunError:
        return RunError(
            f"The loss is not finite at step {step:,}. The checkpoints saved so far are untouched. "
            f"Lower --model.optimizer.lr (now {self.optimizer.lr:g}){', or train in bf16-mixed' * bool(self._scaler)}."
        )

    def predict_step(self, batch: Batch, batch_index: int) -> Sequence[Any]:
        return self.predict_lines([example.text for example in batch.examples])

    # The checkpoint

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if not all(parameter.isfinite().all() for parameter in self.parameters()):
            raise self._diverged(self.global_step)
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
            checkpoint.pop("callbacks", None)  # Lightning would ask for all the callbacks of the run
            return
        if changes := self.check_resume(checkpoint):
            say(f"Changed     {changes}")
        checkpoint["callbacks"].pop("Timer", None)  # `Budget` has the time, whether or not there was a limit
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
        require(
            checkpoint.get("optimizer_states") and ExactResume.__name__ in checkpoint.get("callbacks", ()),
            "This checkpoint holds weights only, and no run to resume. Fine-tune it with --init_from.",
        )
        return list_changes(changes)

    def _refuse_other_shape(self, saved: Description) -> None:
        """Refuse settings under which the same weights would compute something else."""
        changes = differences(saved["init_args"], self.describe()["init_args"], "model")
        shape = {
            name: change
            for name, change in changes.items()
            if name.startswith(("model.network", "model.embeddings", "model.head"))
            and not _FOR_TRAINING.fullmatch(name.rpartition(".")[2])
        }
        require(not shape, f"The checkpoint does not fit these settings: {list_changes(shape)}.")

    def take_weights(self, checkpoint: dict[str, Any]) -> None:
        """Take the weights and the tokenizers of a checkpoint, and nothing of its run."""
        self._refuse_other_shape(checkpoint[checkpoints.SECTION]["model"])
        with checkpoints.refusing_damage():
            missing, _ = self.load_state_dict(checkpoint["state_dict"], strict=False)
        missing = [name for name in missing if not name.startswith("add_ons.")]
        require(not missing, f"The checkpoint is damaged, or is another model's: it lacks {', '.join(missing[:3])}.")

    @classmethod
    def described_in(cls, checkpoint: dict[str, Any], **settings: Any) -> Self:
        """Build a checkpoint's model, without its weights, and with any `settings` replaced."""
        description = checkpoint[checkpoints.SECTION]["model"]
        with checkpoints.refusing_damage():
            task = build(description | {"init_args": description["init_args"] | settings})
        require(isinstance(task, cls), f"The checkpoint holds a {type(task).__name__}, not a {cls.__name__}.")
        return task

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
        with torch.random.fork_rng(devices=[]):  # loading a model does not move the user's random numbers
            task = cls.described_in(checkpoint, **settings)
            task.take_weights(checkpoint)
        return task.to(map_location or "cpu")


watch_over_ranks_of(Task)
