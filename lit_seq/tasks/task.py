"""What all tasks share: the vocabulary, the callbacks, the logging of scores and the checkpoint."""

import dataclasses
import os
from abc import abstractmethod
from collections.abc import Sequence
from typing import IO, Any, Self

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

import lit_seq
from lit_seq.batch import Batch
from lit_seq.data.module import TextDataModule
from lit_seq.data.summary import summarize
from lit_seq.errors import UserError, require, require_kind
from lit_seq.layers.embeddings import Embeddings
from lit_seq.messages import say
from lit_seq.optim.optimizers import Optimizer
from lit_seq.optim.schedules import Schedule
from lit_seq.part import Part, build
from lit_seq.tasks import checkpoint as checkpoints
from lit_seq.tasks.changes import check_resume, refuse_other_shape
from lit_seq.tasks.learner import Learner
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.training.budget import Budget, lift_epoch_defaults
from lit_seq.training.forked_ranks import watch_over_ranks_of
from lit_seq.training.interruptions import Interruptions
from lit_seq.training.resume import ExactResume
from lit_seq.training.samples import Sample, Samples
from lit_seq.training.trainer_checks import check_trainer


class Task(Part, Learner):
    """The base of the LightningModules.

    Attributes:
        embeddings: The network's input vectors.
        vocabulary: None until the task first meets its data or a checkpoint.
        counts: What `tokens_seen` counts, if the loss is not a sum over tokens.
        monitor: The validation score that picks the best checkpoint unless another is asked for.
        scores: The names of the validation scores that can.
        reads: The DataModules that the task can learn from.
        next_command: What a user types to try the trained `{model}`.
    """

    embeddings: Embeddings
    counts = "tokens"
    monitor = "val_loss"
    scores: tuple[str, ...] = ("loss",)
    reads: tuple[type[TextDataModule], ...]
    next_command: str

    def __init__(self, optimizer: Optimizer, schedule: Schedule) -> None:
        super().__init__(optimizer)
        require_kind("schedule", schedule, Schedule)
        self.schedule = schedule
        self.vocabulary: Vocabulary | None = None

    @abstractmethod
    def build(self, vocabulary: Vocabulary) -> None:
        """Make the layers whose size depends on the vocabulary."""

    @abstractmethod
    def start_evaluation(self) -> None:
        """Begin a pass over a validation or test set."""

    @abstractmethod
    def evaluate(self, batch: Batch) -> None:
        """Count one batch of it."""

    @abstractmethod
    def finish_evaluation(self) -> dict[str, float]:
        """Return its scores, the same on every rank."""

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
        super().on_fit_start()
        for logger in self.trainer.loggers:
            logger.log_hyperparams(self.describe())

    def introduce(self) -> None:
        """Tell the user what is about to be trained, on what and where."""
        summarize(self.data)
        size = sum(parameter.numel() for parameter in self.parameters())
        say(f"Model       {type(self).__name__} ({type(self.network).__name__}), {size:,} parameters")
        say(f"Device      {self.trainer.world_size} × {self.device.type}, precision {self.trainer.precision}")

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self.embeddings.limit_norms()

    # Evaluation

    def on_validation_epoch_start(self) -> None:
        self.start_evaluation()

    def validation_step(self, batch: Batch, batch_index: int) -> None:
        self.evaluate(batch)

    def on_validation_epoch_end(self) -> None:
        scores = self._log_evaluation("val")
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            self.schedule.observe(scores["loss"])

    def on_test_epoch_start(self) -> None:
        self.start_evaluation()

    def test_step(self, batch: Batch, batch_index: int) -> None:
        self.evaluate(batch)

    def on_test_epoch_end(self) -> None:
        self._log_evaluation("test")

    def _log_evaluation(self, prefix: str) -> dict[str, float]:
        scores = self.finish_evaluation()
        for name, value in scores.items():
            shown = f"{prefix}_{name}" == self.monitor
            # Every rank holds the same value; "max" only tells Lightning that it needs no averaging.
            self.log(f"{prefix}_{name}", float(value), prog_bar=shown, sync_dist=True, reduce_fx="max")
        return scores

    def predict_step(self, batch: Batch, batch_index: int) -> Sequence[Any]:
        return self.predict_lines([example.text for example in batch.examples])

    # The checkpoint

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if not self.is_finite():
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
            refuse_other_shape(checkpoint, self.describe())
            checkpoint.pop("callbacks", None)  # Lightning would ask for all the callbacks of the run
            return
        if changes := check_resume(checkpoint, self.describe()):
            say(f"Changed     {changes}")
        checkpoint["callbacks"].pop("Timer", None)  # `Budget` has the time, whether or not there was a limit
        self.schedule.load_state_dict(section["schedule"])
        self.tokens_seen = section["tokens_seen"]

    def take_weights(self, checkpoint: dict[str, Any]) -> None:
        """Take the weights and the tokenizers of a checkpoint, and nothing of its run."""
        refuse_other_shape(checkpoint, self.describe())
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
