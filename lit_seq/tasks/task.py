"""The base of every task. It holds the one training step, and the learning rate."""

import dataclasses
import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import IO, Any, Self

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor, nn

from lit_seq.batch import Batch
from lit_seq.data.module import TextDataModule
from lit_seq.errors import UserError, require, require_kind
from lit_seq.kernels.matmul import fast_matmul
from lit_seq.kernels.paths import compiled
from lit_seq.layers.dropout import scaled_dropout
from lit_seq.layers.embeddings import Embeddings
from lit_seq.networks.interfaces import Output
from lit_seq.networks.state import State
from lit_seq.optim.optimizers import Optimizer
from lit_seq.optim.schedules import Schedule
from lit_seq.part import Description, Part, assigned_from_outside, build
from lit_seq.ranks import Meeting, sum_over_ranks
from lit_seq.seeds import own_randomness
from lit_seq.tasks import checkpoint as checkpoints
from lit_seq.tasks.add_on import AddOn, AddOns, Step
from lit_seq.tasks.callbacks import callbacks_for
from lit_seq.tasks.gradients import clip_gradient, diverged, float16_divisor, gradients_of, scaler_of
from lit_seq.tasks.logs import log_loss, log_number
from lit_seq.tasks.provenance import Provenance, of_training, of_validation
from lit_seq.tasks.restoring import described_in, restore_task, save_task, take_weights
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.training.budget import budget_of, lift_epoch_defaults
from lit_seq.training.fine_tuning import inherit
from lit_seq.training.forked_ranks import launcher_patch
from lit_seq.training.lightning_internals import attached_trainer
from lit_seq.training.loop import epochs_before_step, in_last_batch_of_step
from lit_seq.training.samples import Sample


class Task(Part, LightningModule, ABC):
    """The base of the LightningModules. A subclass writes `build`, `forward`, `loss` and `predict_lines`.

    Args:
        network: The hidden layers.
        embeddings: The input vectors.
        optimizer: The optimizer and its peak learning rate.
        schedule: How the rate follows the run's budget.
        head: The output layer.
        add_ons: Methods that weigh or extend the loss.
        compile: Train through `torch.compile`.

    Attributes:
        vocabulary: None until the task first meets its data or a checkpoint.
        tokens_seen: The terms of the loss that have been trained on, over all ranks.
        fine_tuning_lr: The peak rate with which it has been fine-tuned, if it has.
        dropout_scale: What training multiplies the network's dropout by. An add-on may set it as a run starts.
        provenance: What its model card says of its data and its scores.
        signatures: How the scores of the latest evaluation were computed, where that can vary.
        meeting: What the ranks tell each other in a step.
        counts: What those terms are called.
        monitor: The validation score that picks the best checkpoint unless another is asked for.
        scores: The names of the validation scores that can.
        reads: The DataModules that the task can learn from.
        gains_from_bfloat16: Whether `lit-seq fit` chooses `bf16-mixed` where the hardware has it.
        next_command: What a user types to try the trained `{model}`.
    """

    network: Any
    head: Any
    counts = "tokens"
    monitor = "val_loss"
    scores: tuple[str, ...] = ("loss",)
    reads: tuple[type[TextDataModule], ...] = (TextDataModule,)
    gains_from_bfloat16 = False
    next_command = "predict --ckpt_path {model} --data.predict FILE"

    def __init__(
        self,
        network: nn.Module,
        embeddings: Embeddings,
        optimizer: Optimizer,
        schedule: Schedule,
        *,
        head: nn.Module | None = None,
        add_ons: Sequence[AddOn] = (),
        compile: bool = False,
    ) -> None:
        super().__init__()
        require_kind("embeddings", embeddings, Embeddings)
        require_kind("optimizer", optimizer, Optimizer)
        require_kind("schedule", schedule, Schedule)
        self.network, self.embeddings, self.head, self.add_ons = network, embeddings, head, AddOns(add_ons)
        self.optimizer, self.schedule, self._compiles = optimizer, schedule, compile
        self.vocabulary: Vocabulary | None = None
        self.tokens_seen = self._pending_terms = 0
        self.fine_tuning_lr: float | None = None
        self.dropout_scale = 1.0
        self.provenance, self.signatures = Provenance(), dict[str, str]()
        self.meeting = Meeting()
        self._epochs_done = 0.0
        self._started_as: Description | None = None  # a callback may change settings in the course of a run
        self._batch_rate = 1.0  # `Batch.rate`, by which BPTT chunks of varying length scale the learning rate
        self._launcher_patch = launcher_patch()
        self._own_add_ons = [each for each in add_ons if each not in self._arguments.get("add_ons", ())]
        for add_on in self.add_ons:
            add_on.check(self)
            self.scores = (*self.scores, *add_on.scores)

    # The training step, in the order in which it runs: forward, weights, loss, penalties, mean, rate, clipping

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        self._epochs_done, self._batch_rate = epochs_before_step(self.trainer, batch_index), batch.rate
        with fast_matmul():
            loss, terms = self.summed_loss(batch)
        self._pending_terms += terms
        mean, scaled = loss.detach() / max(terms, 1), loss / float16_divisor(self)
        if terms:
            log_loss(self, mean)
        return scaled - scaled.detach() + mean  # the gradient of the sum, and for Lightning's tools the mean's value

    def summed_loss(self, batch: Batch) -> tuple[Tensor, int]:
        """Return a training batch's loss as a sum, and the number of its terms."""
        step = self.start_step(batch)  # the forward pass
        weights = self.add_ons.weights(step)
        loss, terms = self.loss(step, weights)
        for penalty in self.add_ons.penalties(step):
            loss = loss + penalty
        self.log_dict(step.logs, batch_size=1)
        return loss, terms

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Turn Lightning's mean over ranks and batches into the mean over all their terms, and set the rate."""
        self.meeting.finish()
        terms, self._pending_terms = int(sum(self.meeting.heard("terms", alone=self._pending_terms))), 0
        self.tokens_seen += terms
        batches = self.trainer.world_size * self.trainer.accumulate_grad_batches
        torch._foreach_mul_(gradients_of(self), float16_divisor(self) * batches / max(terms, 1))
        self._set_learning_rate(optimizer)

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """Clip as the Trainer says, or else as the optimizer does. Lightning's own refuses fused optimizers."""
        limit = self.optimizer.clip if gradient_clip_val is None else gradient_clip_val
        clip_gradient(self, limit, by_value=gradient_clip_algorithm == "value")

    # The optimizer and its learning rate

    def configure_optimizers(self) -> torch.optim.Optimizer:
        require(any(each.requires_grad for each in self.parameters()), "All the weights are frozen: nothing can learn.")
        # A fused optimizer takes over the unscaling of float16 gradients, so they could not be clipped.
        return self.optimizer.build(self, self.network, fused=scaler_of(self) is None)

    def _set_learning_rate(self, optimizer: torch.optim.Optimizer) -> None:
        """Follow the schedule. It is no torch scheduler, since those cannot follow a budget in time."""
        if self.trainer.lr_scheduler_configs:  # that of `Tuner.lr_find`, or a subclass's own
            return
        progress = budget_of(self.trainer).progress(self.trainer)
        rate = self._batch_rate * self.optimizer.lr * self.schedule.factor(progress, self.global_step + 1)
        for group in optimizer.param_groups:
            group["lr"] = rate * group.get("lr_scale", 1)
        log_number(self, "lr", rate)

    @property
    def lr(self) -> float:
        """`optimizer.lr`, under the name that `Tuner.lr_find` sets, unless a subclass keeps an `lr` of its own."""
        if "lr" in vars(self):
            return vars(self)["lr"]
        return self.optimizer.lr

    @lr.setter
    def lr(self, lr: float) -> None:
        if is_users := assigned_from_outside(self):
            self.optimizer.lr = lr
        if "lr" in vars(self) or not is_users:
            vars(self)["lr"] = lr

    # What the step is made of

    def start_step(self, batch: Batch, state: State = None) -> Step:
        """Make the forward pass of a training batch."""
        run = functools.partial(self.training_pass, batch, state)
        return Step.of(self, batch, run, self._epochs_done)

    def training_pass(self, batch: Batch, state: State = None, full_dropout: bool = False) -> Output:
        """Call `forward` as training does: compiled if that is set, and with as much dropout as has warmed up."""
        warmup = 0 if full_dropout else getattr(self.network, "dropout_warmup", 0)
        factor = self.dropout_scale * (min(1, self._epochs_done / warmup) if warmup else 1)
        with scaled_dropout(self.network, factor, self.device if self._compiles else None):
            return compiled(type(self).forward)(self, batch, state) if self._compiles else self.forward(batch, state)

    @abstractmethod
    def loss(self, step: Step, weights: Tensor) -> tuple[Tensor, int]:
        """Return the summed loss of `step.output` and the number of its terms, given each target's weight (B, T)."""

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        self.meeting.tell(terms=self._pending_terms)
        if in_last_batch_of_step(self.trainer):
            self.meeting.start()
        with fast_matmul():
            super().backward(loss, *args, **kwargs)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self.embeddings.limit_norms()

    @property
    def wants_fixed_shapes(self) -> bool:
        """Whether training batches should be filled up to a few shapes, with rows in which nothing counts."""
        return False

    def is_finite(self) -> bool:
        """Whether all the weights are still numbers."""
        return all(parameter.isfinite().all() for parameter in self.parameters())

    # The vocabulary

    @abstractmethod
    def build(self, vocabulary: Vocabulary) -> None:
        """Make the layers whose size depends on the vocabulary."""

    @property
    def bound(self) -> Vocabulary:
        """The vocabulary, which must exist by now."""
        if self.vocabulary is None:
            raise UserError(f"This {type(self).__name__} is not trained. Fit it, or load one with lit_seq.load(path).")
        return self.vocabulary

    @property
    def named_vocabulary(self) -> Vocabulary:
        """`bound`, with the languages that only the run of a checkpoint of release 0.1.0 recorded."""
        if self.bound.languages or not (sides := self.provenance.get("sides")):
            return self.bound
        return dataclasses.replace(self.bound, languages={sides[1]: {"sources": sides[:1]}})

    def bind(self, vocabulary: Vocabulary) -> None:
        """Take up a vocabulary. If its ids are those of the present one, keep the layers and the counts behind them."""
        if (known := self.vocabulary) and known.fingerprint == vocabulary.fingerprint:
            self.vocabulary = dataclasses.replace(vocabulary, counts=known.counts)
            return
        self.vocabulary = vocabulary
        self.build(vocabulary)
        for add_on in self.add_ons:
            add_on.build(self)
        self.to(self.device, self.dtype).train(self.training)

    def get_extra_state(self) -> Tensor:
        """Carry the vocabulary in the `state_dict`, which is all that comes back from forked ranks."""
        return checkpoints.text_to_tensor("null" if self.vocabulary is None else self.vocabulary.to_json())

    def set_extra_state(self, state: Tensor) -> None:
        """torch calls this before it loads the children, so they exist in time."""
        if vocabulary := checkpoints.vocabulary_from_tensor(state):
            if self.vocabulary and self.vocabulary.counts != vocabulary.counts:
                self.vocabulary = None  # a head may be laid out by the counts
            self.bind(vocabulary)

    # The run

    @property
    def data(self) -> TextDataModule:
        """The DataModule of the Trainer at work."""
        return self.check_data(getattr(self.trainer, "datamodule", None))

    def check_data(self, data: Any) -> TextDataModule:
        """Return `data`, if it is a DataModule that this task can read."""
        kinds = " or ".join(kind.__name__ for kind in self.reads)
        require(isinstance(data, self.reads), f"A {type(self).__name__} needs a {kinds}, passed as `datamodule`.")
        return data

    @LightningModule.trainer.setter  # type: ignore[attr-defined]
    def trainer(self, trainer: Trainer | None) -> None:
        """Lightning sets this before it calls any hook."""
        LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]
        if isinstance(trainer, Trainer):
            lift_epoch_defaults(trainer)

    def configure_callbacks(self) -> list[Callback]:
        return callbacks_for(self)

    def configure_model(self) -> None:
        """Meet the training data. A task that has tokenizers keeps them, and the DataModule uses those."""
        if attached_trainer(self) is None or self.trainer.state.fn != "fit":
            return
        found, self._started_as = self.data.vocabulary, self.describe()
        new, known = self.vocabulary is None, self.vocabulary or found
        self.bind(
            dataclasses.replace(
                known, longest=max(known.longest, found.longest), running=known.running or found.running
            )
        )
        if new:
            self.start_weights()
        self.start_run()
        self.trainer.precision_plugin.convert_module(self)  # now, before weights are loaded into it or it is copied

    def start_weights(self) -> None:
        """Set the weights of a new model that has just met its data. Other ranks then get those of the first."""
        self.embeddings.read_files(self.bound)

    def start_run(self) -> None:
        """Forget any earlier run. The checkpoint of a resumed one is loaded after this."""
        if self.trainer.global_step == 0:
            self.tokens_seen, self.provenance = 0, of_training(self.data)
            self.schedule.load_state_dict(build(self.schedule.describe()).state_dict())
        self.dropout_scale = 1.0
        for add_on in self.add_ons:
            add_on.start_run(self)

    def on_fit_start(self) -> None:
        self.train()  # Lightning would go on in whatever mode it finds
        self._pending_terms, self.meeting = 0, Meeting()
        for logger in self.trainer.loggers:
            logger.log_hyperparams(self.describe())

    def on_train_end(self) -> None:
        self.provenance["steps"] = self.global_step

    def on_train_epoch_start(self) -> None:
        for add_on in self.add_ons:
            add_on.start_epoch(self)

    # Evaluation

    def scores_on(self, data: TextDataModule) -> tuple[str, ...]:
        """Return `scores`, and any more that the validation sets of `data` have."""
        return self.scores

    def monitor_on(self, data: TextDataModule, asked: str | None) -> str:
        """Return the score that picks the best checkpoint of a run on `data`."""
        return asked or self.monitor

    def shown_scores(self, monitor: str | None) -> tuple[str, ...]:
        """Return the scores that a run prints after each validation."""
        return self.scores_on(self.data)

    def start_evaluation(self) -> None:
        """Begin a pass over a validation or test set."""
        self._evaluated_loss = self._evaluated_terms = 0.0

    def evaluate(self, batch: Batch) -> None:
        """Count one batch of it."""
        if batch.tokens:
            loss, terms = self.loss(self.start_step(batch), batch.mask.float())
            self._evaluated_loss += float(loss)
            self._evaluated_terms += terms

    def finish_evaluation(self) -> dict[str, float]:
        """Return its scores, the same on every rank."""
        return {"loss": sum_over_ranks(self._evaluated_loss) / sum_over_ranks(self._evaluated_terms)}

    @abstractmethod
    def predict_lines(self, lines: list[str]) -> Sequence[Any]:
        """Return what `predict` writes for each line."""

    def samples(self) -> list[Sample]:
        """Return a few outputs by which to follow training. They leave the random state alone."""
        return []

    def on_validation_epoch_start(self) -> None:
        self.start_evaluation()

    def validation_step(self, batch: Batch, batch_index: int) -> None:
        self.evaluate(batch)

    def on_validation_epoch_end(self) -> None:
        scores = self._log_evaluation("val", "valid")
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            self.schedule.observe(scores["loss"])
            self.provenance |= of_validation(self, scores)

    on_test_epoch_start, test_step = on_validation_epoch_start, validation_step

    def on_test_epoch_end(self) -> None:
        self._log_evaluation("test", "test")

    def _log_evaluation(self, prefix: str, split: str) -> dict[str, float]:
        scores = self.finish_evaluation()
        for add_on in self.add_ons:
            scores |= add_on.evaluate(self, split)
        for name, value in scores.items():
            shown = f"{prefix}_{name}" == self.monitor
            # Every rank holds the same value; "max" only tells Lightning that it needs no averaging.
            self.log(f"{prefix}_{name}", float(value), prog_bar=shown, sync_dist=True, reduce_fx="max")
        return scores

    def predict_step(self, batch: Batch, batch_index: int) -> Sequence[Any]:
        return self.predict_lines([example.text for example in batch.examples])

    # The checkpoint

    def describe(self) -> Description:
        description = super().describe()
        if "add_ons" in description["init_args"]:  # the list may have been changed in place
            given = [each for each in self.add_ons if each not in self._own_add_ons]
            description["init_args"]["add_ons"] = [each.describe() for each in given]
        return description

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if not self.is_finite():
            raise diverged(self, self.global_step)
        save_task(self, checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        restore_task(self, checkpoint)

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
        with own_randomness():
            checkpoint = checkpoints.read_checkpoint(checkpoint_path)
            task = described_in(checkpoint, cls, **settings)
            take_weights(task, checkpoint)
        inherit(task, "optimizer" not in settings, "schedule" not in settings)
        return task.to(map_location or "cpu")
