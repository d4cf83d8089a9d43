"""The base of every task. It holds the one training step."""

import dataclasses
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import IO, Any, Self, cast

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn

from lit_seq.batch import Batch, StepSize
from lit_seq.data.datamodule import ModelNeeds, OtherLoaders, TextDataModule
from lit_seq.errors import UserError, require
from lit_seq.kernels.matmul import fast_matmul
from lit_seq.kernels.paths import compiled
from lit_seq.layers.dropout import scaled_dropout
from lit_seq.layers.embeddings import Embeddings
from lit_seq.layers.interfaces import Output, State
from lit_seq.optim.muon import MuonWithAdamW
from lit_seq.optim.optimizers import Optimizer
from lit_seq.optim.schedules import Schedule
from lit_seq.part import Description, Part, build
from lit_seq.ranks import AsyncAllGather, sum_over_ranks
from lit_seq.seeds import own_randomness
from lit_seq.tasks import checkpoint as checkpoints
from lit_seq.tasks.add_on import AddOn, AddOns, Step
from lit_seq.tasks.callbacks import add_callbacks
from lit_seq.tasks.gradients import clip_gradient, scaler_of
from lit_seq.tasks.restoring import Provenance, described_in, restore_task, save_task, take_weights
from lit_seq.tokenization.tokenizers import Tokenizer
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.training.budget import BudgetScheduler, lift_epoch_defaults
from lit_seq.training.fine_tuning import inherit
from lit_seq.training.interruptions import launcher_patch
from lit_seq.training.loop import attached_trainer, epochs_before_step, has_saved_hyperparameters, log_loss, starts_step
from lit_seq.training.progress import Sample

_MIN_DROPOUT_FACTOR = 0.05  # less regularises nothing, and takes as long as any dropout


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
        tokens_seen: The terms of the loss that have been trained on, over all ranks.
        pending_terms: This rank's terms in the step that is under way.
        fine_tuning_lr: The peak rate with which it has been fine-tuned, if it has.
        dropout_scale: What training multiplies the network's dropout by. An add-on may set it as a run starts.
        provenance: What its model card says of its data and its scores.
        signatures: How the scores of the latest evaluation were computed, where that can vary.
        step_gather: The numbers that the ranks exchange during a backward pass.
        counts: What those terms are called.
        monitor: The validation score that picks the best checkpoint unless another is asked for.
        scores: The names of the validation scores that can.
        reads: The DataModules that the task can learn from.
        gains_from_bfloat16: Whether `lit-seq fit` chooses `bf16-mixed`, where the hardware and the network allow it.
        back_translates: Whether it can learn from monolingual text.
        usual_tokenizer: What the DataModule fits in the place of a `SentencePiece` with no setting changed.
        next_command: What a user types to try the trained `{model}`.
    """

    may_change_on_resume: tuple[str, ...] = ("label_smoothing", "schedule", "compile")
    network: Any
    head: Any
    counts = "tokens"
    monitor = "val_loss"
    scores: tuple[str, ...] = ("loss",)
    reads: tuple[type[TextDataModule], ...] = (TextDataModule,)
    gains_from_bfloat16 = False
    back_translates = False
    usual_tokenizer: Tokenizer | None = None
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
        self.network, self.embeddings, self.head, self.add_ons = network, embeddings, head, AddOns(add_ons)
        self.optimizer, self.schedule, self._compiles = optimizer, schedule, compile
        self._vocabulary: Vocabulary | None = None
        self.tokens_seen = self.pending_terms = 0
        self.fine_tuning_lr: float | None = None
        self.dropout_scale = 1.0
        self.provenance, self.signatures = Provenance(), dict[str, str]()
        self.step_gather = AsyncAllGather()
        self._step_sizes = AsyncAllGather()
        self._epochs_done = 0.0
        self._started_as: Description | None = None  # a callback may change settings in the course of a run
        self._is_evaluating = self._is_configured = False
        self._launcher_patch = launcher_patch()
        self._own_add_ons = [each for each in add_ons if each not in self._arguments.get("add_ons", ())]
        for add_on in self.add_ons:
            add_on.check(self)
            self.scores = (*self.scores, *add_on.scores)

    # The training step, in the order in which it runs: forward, weights, loss, penalties, mean, clipping

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        """Return the mean loss."""
        self._epochs_done = epochs_before_step(self.trainer, batch_index)
        if batch.step_size and starts_step(self.trainer, batch_index):
            self._step_sizes.put(**batch.step_size._asdict())
            self._step_sizes.start()  # the ranks exchange them during the forward pass
        with fast_matmul(self.device):
            loss, terms = self.summed_loss(batch)
        self._step_sizes.finish()
        self.pending_terms += terms
        if terms:
            log_loss(self, loss.detach() / terms)
        is_whole_step = self.trainer.world_size == self.trainer.accumulate_grad_batches == 1
        return loss / ((terms if is_whole_step else self.normalizer(batch, terms)) or 1)

    def summed_loss(self, batch: Batch) -> tuple[Tensor, int]:
        """Return a training batch's loss as a sum, and the number of its terms."""
        step = self.start_step(batch)  # the forward pass
        weights = self.add_ons.weights(step)
        loss, terms = self.loss(step, weights)
        for penalty in self.add_ons.penalties(step):
            loss = loss + penalty
        for add_on in self.add_ons:
            add_on.observe(step)
        self.log_dict(step.logs, batch_size=1)
        return loss, terms

    def normalizer(self, batch: Batch, terms: int) -> float:
        """Return what to divide a batch's summed loss by, so that each term of the step weighs the same on all ranks.

        Tokens and examples are known for the whole step. Any other count is averaged over the ranks, batch by batch.
        """
        own: list[float] = [terms, terms != batch.tokens, terms != len(batch.rows)]
        total, not_tokens, not_examples = sum_over_ranks(own)
        if batch.step_size and not (not_tokens and not_examples):
            return self.mean_batch_size(batch.step_size, "examples" if not_tokens else "tokens")
        return total / self.trainer.world_size

    def mean_batch_size(self, own: StepSize, unit: str) -> float:
        """Return the step's `tokens` or `examples` over its number of batches, whose gradients Lightning averages."""
        total = sum(self._step_sizes.get(unit, local=getattr(own, unit)))
        return total / (self.trainer.world_size * self.trainer.accumulate_grad_batches)

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """Clip as the Trainer says, or else as the optimizer does. Lightning's own refuses fused optimizers."""
        limit = self.optimizer.clip if gradient_clip_val is None else gradient_clip_val
        clip_gradient(self, limit, by_value=gradient_clip_algorithm == "value")

    # The optimizer and its learning rate

    def configure_optimizers(self) -> Any:
        """Return `optimizer`, with `schedule` as its scheduler. A subclass that returns its own sets the rates."""
        require(any(each.requires_grad for each in self.parameters()), "All the weights are frozen: nothing can learn.")
        # A fused optimizer takes over the unscaling of float16 gradients, so they could not be clipped.
        optimizer = self.optimizer.build(self, self.network, fused=scaler_of(self) is None)
        if isinstance(optimizer, MuonWithAdamW):  # on a CPU, its products take longer than exchanging their results
            optimizer.shares_work = self.trainer.world_size > 1 and self.trainer.strategy.root_device.type == "cpu"
        scheduler = {"scheduler": BudgetScheduler(optimizer, self), "interval": "step"}
        return {"optimizer": optimizer, "lr_scheduler": scheduler}

    @property
    def lr(self) -> float:
        """`optimizer.lr`, under the name that `Tuner.lr_find` sets, unless a subclass keeps an `lr` of its own."""
        return vars(self).get("lr", self.optimizer.lr)

    @lr.setter
    def lr(self, lr: float) -> None:
        is_constructed = self._known_attributes is not None
        if is_constructed:
            self.optimizer.lr = lr
        if "lr" in vars(self) or not is_constructed:
            vars(self)["lr"] = lr

    # What the step is made of

    def start_step(self, batch: Batch, state: State = None) -> Step:
        """Make the forward pass of a training batch."""

        def run(full_dropout: bool = True) -> Output:
            return self.training_pass(batch, state, full_dropout)

        return Step.of(self, batch, run, self._epochs_done)

    def training_pass(self, batch: Batch, state: State = None, full_dropout: bool = False) -> Output:
        """Call `forward` as training does: compiled if that is set, and with as much dropout as has warmed up."""
        warmup = 0 if full_dropout else getattr(self.network, "dropout_warmup", 0)
        warmed = min(1, self._epochs_done / warmup) if warmup else 1
        factor = self.dropout_scale * warmed if warmed >= _MIN_DROPOUT_FACTOR else 0
        with scaled_dropout(self.network, factor, self.device if self._compiles else None):
            return compiled(type(self).forward)(self, batch, state) if self._compiles else self.forward(batch, state)

    @abstractmethod
    def loss(self, step: Step, weights: Tensor) -> tuple[Tensor, int]:
        """Return the summed loss of `step.output` and the number of its terms, given each target's weight (B, T)."""

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        with fast_matmul(self.device):
            super().backward(loss, *args, **kwargs)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self.embeddings.limit_norms()

    def record_step(self) -> None:
        """Count the step whose gradient is now complete."""
        self.tokens_seen += int(sum(self.step_gather.get("terms", local=self.pending_terms)))
        self.pending_terms = 0

    def is_finite(self) -> bool:
        """Whether all the weights are still numbers."""
        return all(parameter.isfinite().all() for parameter in self.parameters())

    # The vocabulary

    @abstractmethod
    def build(self, vocabulary: Vocabulary) -> None:
        """Make the layers whose size depends on the vocabulary."""

    @property
    def vocabulary(self) -> Vocabulary:
        """The tokenizers, from the first data or a checkpoint. Setting it builds the layers that depend on it."""
        if self._vocabulary is None:
            raise UserError(f"This {type(self).__name__} is not trained. Fit it, or load one with lit_seq.load(path).")
        return self._vocabulary

    @vocabulary.setter
    def vocabulary(self, vocabulary: Vocabulary) -> None:
        known = self._vocabulary
        require(
            known is None or known.fingerprint == vocabulary.fingerprint,
            "This model has other tokenizers, and new ones would discard its embeddings. Encode your batches with "
            "`model.vocabulary`, or add tokens with lit_seq.extend_vocabulary.",
        )
        self.set_vocabulary(vocabulary)
        if known is None:
            self.start_weights()

    @property
    def has_vocabulary(self) -> bool:
        """Whether `vocabulary` can be read yet."""
        return self._vocabulary is not None

    def set_vocabulary(self, vocabulary: Vocabulary) -> None:
        """Take up a vocabulary. If its ids are those of the present one, keep the layers and the counts behind them."""
        self.describe()  # which records the settings that were assigned while there were no weights
        if (known := self._vocabulary) and known.fingerprint == vocabulary.fingerprint:
            self._vocabulary = dataclasses.replace(vocabulary, counts=known.counts)
            return
        self._vocabulary = vocabulary
        self.build(vocabulary)
        for add_on in self.add_ons:
            add_on.build(self)
        self.to(self.device, self.dtype).train(self.training)

    def get_extra_state(self) -> Tensor:
        """Carry the vocabulary in the `state_dict`, which is all that comes back from forked ranks."""
        return checkpoints.text_to_tensor("null" if self._vocabulary is None else self._vocabulary.to_json())

    def set_extra_state(self, state: Tensor) -> None:
        """torch calls this before it loads the children, so they exist in time."""
        if vocabulary := checkpoints.vocabulary_from_tensor(state):
            if self._vocabulary and self._vocabulary.counts != vocabulary.counts:
                self._vocabulary = None  # a head may be laid out by the counts
            self.set_vocabulary(vocabulary)
            if (trainer := attached_trainer(self)) and trainer.state.status == "running":
                self.data.use(self.vocabulary)

    # The run

    @property
    def data(self) -> TextDataModule:
        """The DataModule of the Trainer at work, or a stand-in if the batches come from other loaders."""
        data = getattr(self.trainer, "datamodule", None)
        return self.check_data(data) if isinstance(data, TextDataModule) else cast(Any, OtherLoaders(self.trainer))

    def check_data(self, data: Any) -> TextDataModule:
        """Return `data`, if it is a DataModule that this task can read."""
        kinds = " or ".join(kind.__name__ for kind in self.reads)
        require(isinstance(data, self.reads), f"A {type(self).__name__} needs a {kinds}, passed as `datamodule`.")
        return data

    def needs_of(self, data: TextDataModule) -> ModelNeeds:
        """Return what a DataModule must know of this task."""
        return ModelNeeds(self.usual_tokenizer, takes_fillers=True)

    def connect(self, data: TextDataModule) -> None:
        """Tell a DataModule what this task needs, and give it the tokenizers of a trained one."""
        require(
            self.back_translates or not data.has("monolingual"),
            "Only a Translator can learn from monolingual text. Leave out --data.monolingual.",
        )
        data.connect(self.needs_of(data))
        data.use(self._vocabulary)

    @LightningModule.trainer.setter  # type: ignore[attr-defined]
    def trainer(self, trainer: Trainer | None) -> None:
        """Lightning sets this before it calls any hook, so no override of a hook can keep our callbacks away."""
        LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]
        if isinstance(trainer, Trainer):
            lift_epoch_defaults(trainer)
            if trainer.state.status == "running" and trainer.lightning_module is self:
                self._is_configured = False
                if isinstance(self.data, TextDataModule):
                    self.connect(self.data)
                add_callbacks(self)

    def overrides(self, hook: str) -> bool:
        """Whether a subclass has replaced one of Lightning's hooks, and so perhaps does not call ours."""
        return getattr(type(self), hook) is not getattr(Task, hook)

    def configure_model(self) -> None:
        self.prepare_run()

    def prepare_run(self) -> None:
        """Meet the training data. A task that has tokenizers keeps them, and the DataModule uses those."""
        if attached_trainer(self) is None or self.trainer.state.fn != "fit" or self._is_configured:
            return
        self._is_configured = True  # Lightning may call this several times in a run
        self._started_as = self.describe()
        if not isinstance(self.data, TextDataModule):
            require(
                self._vocabulary,
                f"A {type(self).__name__} needs a {self.reads[0].__name__}, passed as `datamodule`. "
                "To train it from other loaders, first set `model.vocabulary`, for example to `data.vocabulary`.",
            )
        elif known := self._vocabulary:
            found = self.data.vocabulary
            longest, running = max(known.longest, found.longest), known.running or found.running
            self.set_vocabulary(dataclasses.replace(known, longest=longest, running=running))
        else:
            self.set_vocabulary(self.data.vocabulary)
            self.start_weights()
        self.start_run()
        self.trainer.precision_plugin.convert_module(self)  # now, before weights are loaded into it or it is copied

    def start_weights(self) -> None:
        """Set the weights of a new model that has just met its data. Other ranks then get those of the first."""
        self.embeddings.read_files(self.vocabulary)

    def start_run(self) -> None:
        """Forget any earlier run. The checkpoint of a resumed one is loaded after this."""
        if self.trainer.global_step == 0:
            self.tokens_seen = 0
            self.provenance = Provenance()
            if isinstance(self.data, TextDataModule):
                self.provenance["examples"], self.provenance["tokens"] = self.data.training_size()
            self.schedule.load_state_dict(build(self.schedule.describe()).state_dict())
        self.dropout_scale = 1.0
        for add_on in self.add_ons:
            add_on.start_run(self)

    def check_stage(self, stage: str) -> None:
        """Refuse data that cannot be used in `stage`, before any work is done."""

    def start_training(self) -> None:
        """Act before the first step, when any checkpoint has been loaded."""
        self.pending_terms = 0
        self._step_sizes = AsyncAllGather()

    def start_epoch(self) -> None:
        """Act before an epoch's first batch is drawn."""
        self._epochs_done = self.current_epoch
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

    def validation_step(self, batch: Batch, batch_index: int) -> None:
        if batch_index == 0:
            self.start_evaluation()
            self._is_evaluating = True
        self.evaluate(batch)

    test_step = validation_step

    def log_evaluation(self, prefix: str, split: str) -> None:
        """Log the scores of the pass that has ended, unless a subclass has replaced its steps."""
        if not self._is_evaluating:
            return
        self._is_evaluating = False
        scores = self.finish_evaluation()
        for add_on in self.add_ons:
            scores |= add_on.evaluate(self, split)
        for name, value in scores.items():
            shown = f"{prefix}_{name}" == self.monitor
            # Every rank holds the same value; "max" only tells Lightning that it needs no averaging.
            self.log(f"{prefix}_{name}", float(value), prog_bar=shown, sync_dist=True, reduce_fx="max")
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            self.schedule.observe(scores["loss"])
            self.provenance["scores"] = {name: float(value) for name, value in scores.items() if name != "tokens"}
            self.provenance["signatures"] = dict(self.signatures)
            self.provenance["scored_at"] = self.global_step
            if isinstance(self.data, TextDataModule):
                self.provenance["validated"] = len(self.data.examples("valid")) // (1 + self.data.both_ways)

    def predict_step(self, batch: Batch, batch_index: int) -> Sequence[Any]:
        return self.predict_lines([example.text for example in batch.examples])

    # The checkpoint

    def describe(self) -> Description:
        description = super().describe()
        if "add_ons" in description["init_args"]:  # the list may have been changed in place
            given = [each for each in self.add_ons if each not in self._own_add_ons]
            description["init_args"]["add_ons"] = [each.describe() for each in given]
        return description

    @property
    def hparams(self) -> Any:
        """The settings as plain values, unless a subclass has chosen them with `save_hyperparameters`."""
        hparams = super().hparams
        if not has_saved_hyperparameters(self):
            hparams.update(self.describe()["init_args"])
        return hparams

    def run_state(self) -> dict[str, Any]:
        """Return what else a resumed run needs, as tensors and plain values. All ranks call this together."""
        return {}

    def load_run_state(self, state: dict[str, Any]) -> None:
        """Take up what `run_state` returned."""

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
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
