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
from lit_seq.kernels.dispatch import compiled, fast_matmul
from lit_seq.layers.dropout import scaled_dropout
from lit_seq.layers.embeddings import Embeddings
from lit_seq.layers.interfaces import Output, State
from lit_seq.optim.muon import MuonWithAdamW
from lit_seq.optim.optimizers import Optimizer
from lit_seq.optim.schedules import Schedule
from lit_seq.part import Description, Part, build
from lit_seq.ranks import AsyncAllGather, sum_over_ranks
from lit_seq.seeds import forked_rng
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

_MIN_DROPOUT_FACTOR = 0.05  # weaker dropout hardly regularises, and costs as much time


class Task(Part, LightningModule, ABC):
    """The base of the LightningModules. A subclass writes `build`, `forward`, `loss` and `predict_lines`.

    Args:
        network: The network between the embeddings and the output layer.
        embeddings: The token embeddings.
        optimizer: The optimizer and its peak learning rate.
        schedule: The learning-rate schedule, which spans the run's budget of steps, epochs or time.
        head: The output layer.
        add_ons: Training methods that reweight the loss, add penalties to it, or choose the examples.
        compile: Train through `torch.compile`.

    Attributes:
        tokens_seen: The number of loss terms, usually target tokens, trained on so far over all ranks.
        pending_terms: This rank's number of loss terms in the current optimizer step.
        fine_tuning_lr: The peak learning rate of fine-tuning, or None if the model has not been fine-tuned.
        dropout_scale: A factor on the network's dropout rates in training. An add-on may set it as a run starts.
        provenance: The training data's size and the validation scores, for the model card.
        signatures: The metric signatures of the latest evaluation, which record how BLEU and chrF were computed.
        step_gather: The async all-gather by which the ranks exchange numbers during each backward pass.
        counts: The name of the loss terms in the progress bar, such as `tokens`.
        monitor: The validation score that picks the best checkpoint unless another is asked for.
        scores: The names of the validation scores, any of which can be the `monitor`.
        reads: The DataModule classes that the task accepts.
        gains_from_bfloat16: Whether `lit-seq fit` chooses `bf16-mixed`, where the hardware and the network allow it.
        validation_cost: The expected time of a validation batch, in training batches, until one has been timed.
        back_translates: Whether the task can learn from monolingual text, by back-translation.
        usual_tokenizer: The task's default tokenizer, which replaces a `SentencePiece` with default settings.
        next_command: The `lit-seq` command that is suggested after training. `{model}` stands for the model's path.
    """

    may_change_on_resume: tuple[str, ...] = ("label_smoothing", "schedule", "compile")
    network: Any
    head: Any
    counts = "tokens"
    monitor = "val_loss"
    scores: tuple[str, ...] = ("loss",)
    reads: tuple[type[TextDataModule], ...] = (TextDataModule,)
    gains_from_bfloat16 = False
    validation_cost = 1.0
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
        self.network = network
        self.embeddings = embeddings
        self.head = head
        self.add_ons = AddOns(add_ons)
        self.optimizer = optimizer
        self.schedule = schedule
        self._compiles = compile
        self._vocabulary: Vocabulary | None = None
        self.tokens_seen = self.pending_terms = 0
        self.fine_tuning_lr: float | None = None
        self.dropout_scale = 1.0
        self.provenance = Provenance()
        self.signatures: dict[str, str] = {}
        self.step_gather = AsyncAllGather()
        self._step_sizes = AsyncAllGather()
        self._epochs_done = 0.0
        self._started_as: Description | None = None  # a callback may change settings in the course of a run
        self._is_evaluating = self._is_configured = False
        self._launcher_patch = launcher_patch()
        self._own_add_ons = [add_on for add_on in add_ons if add_on not in self._arguments.get("add_ons", ())]
        for add_on in self.add_ons:
            add_on.check(self)
            self.scores = (*self.scores, *add_on.scores)

    # The training step, in the order in which it runs: forward, weights, loss, penalties, mean, clipping

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        """Return a batch's summed loss, normalised so that every term of the optimizer step has the same weight."""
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
        local: list[float] = [terms, terms != batch.tokens, terms != len(batch.rows)]
        total, not_tokens, not_examples = sum_over_ranks(local)
        if batch.step_size and not (not_tokens and not_examples):
            return self.mean_batch_size(batch.step_size, "examples" if not_tokens else "tokens")
        return total / self.trainer.world_size

    def mean_batch_size(self, own: StepSize, unit: str) -> float:
        """Return the mean `tokens` or `examples` per batch of this optimizer step, over all ranks and accumulation."""
        total = sum(self._step_sizes.get(unit, local=getattr(own, unit)))
        return total / (self.trainer.world_size * self.trainer.accumulate_grad_batches)

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """Clip to `gradient_clip_val`, or else to `optimizer.clip`. Lightning's own hook refuses fused optimizers."""
        limit = self.optimizer.clip if gradient_clip_val is None else gradient_clip_val
        clip_gradient(self, limit, by_value=gradient_clip_algorithm == "value")

    # The optimizer and its learning rate

    def configure_optimizers(self) -> Any:
        """Build `optimizer`, with `schedule` as its scheduler. An override must set the learning rates itself."""
        is_trainable = any(parameter.requires_grad for parameter in self.parameters())
        require(is_trainable, "All the weights are frozen: nothing can learn.")
        # A fused optimizer takes over the unscaling of float16 gradients, so they could not be clipped.
        optimizer = self.optimizer.build(self, self.network, fused=scaler_of(self) is None)
        if isinstance(optimizer, MuonWithAdamW):  # on a CPU, orthogonalising costs more than an all-reduce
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

    # The parts of the training step

    def start_step(self, batch: Batch, state: State = None) -> Step:
        """Run the forward pass of a training batch, and return the `Step` that the loss and the add-ons read."""

        def run(full_dropout: bool = True) -> Output:
            return self.training_pass(batch, state, full_dropout)

        return Step.of(self, batch, run, self._epochs_done)

    def training_pass(self, batch: Batch, state: State = None, full_dropout: bool = False) -> Output:
        """Call `forward` as training does: compiled if `compile` is set, and with dropout scaled by its warm-up."""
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
        """Add the loss terms of the finished optimizer step, from all ranks, to `tokens_seen`."""
        self.tokens_seen += int(sum(self.step_gather.get("terms", local=self.pending_terms)))
        self.pending_terms = 0

    def is_finite(self) -> bool:
        """Whether no weight is NaN or infinite."""
        return all(parameter.isfinite().all() for parameter in self.parameters())

    # The vocabulary

    @abstractmethod
    def build(self, vocabulary: Vocabulary) -> None:
        """Make the layers whose size depends on the vocabulary."""

    @property
    def vocabulary(self) -> Vocabulary:
        """The tokenizers, from the training data or a checkpoint. Setting them builds the embeddings and the head."""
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
        """Set the vocabulary and build its layers. If the token ids are unchanged, keep the layers and token counts."""
        self.describe()  # records the settings that were assigned before there were weights
        if (known := self._vocabulary) and known.fingerprint == vocabulary.fingerprint:
            self._vocabulary = dataclasses.replace(vocabulary, counts=known.counts)
            return
        self._vocabulary = vocabulary
        self.build(vocabulary)
        for add_on in self.add_ons:
            add_on.build(self)
        self.to(self.device, self.dtype).train(self.training)

    def get_extra_state(self) -> Tensor:
        """Store the vocabulary in the `state_dict`, which is all that forked ranks send back to the main process."""
        return checkpoints.text_to_tensor("null" if self._vocabulary is None else self._vocabulary.to_json())

    def set_extra_state(self, state: Tensor) -> None:
        """Restore the vocabulary and build its layers. torch calls this before it loads the submodules' weights."""
        if vocabulary := checkpoints.vocabulary_from_tensor(state):
            if self._vocabulary and self._vocabulary.counts != vocabulary.counts:
                self._vocabulary = None  # forces a rebuild: an adaptive softmax orders its tokens by count
            self.set_vocabulary(vocabulary)
            if (trainer := attached_trainer(self)) and trainer.state.status == "running":
                self.data.use(self.vocabulary)

    # The run

    @property
    def data(self) -> TextDataModule:
        """The Trainer's DataModule, or an `OtherLoaders` stand-in if the batches come from the user's own loaders."""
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
        """Pass the task's `ModelNeeds` to a DataModule, and its tokenizers if it already has them."""
        require(
            self.back_translates or not data.has("monolingual"),
            "Only a Translator can learn from monolingual text. Leave out --data.monolingual.",
        )
        data.connect(self.needs_of(data))
        data.use(self._vocabulary)

    @LightningModule.trainer.setter  # type: ignore[attr-defined]
    def trainer(self, trainer: Trainer | None) -> None:
        """Attach the Trainer and add our callbacks. This runs before any hook, so no override can skip it."""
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
        """Set the vocabulary from the training data and call `start_run`. A trained task keeps its own tokenizers."""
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
            of_data = self.data.vocabulary
            longest = max(known.longest, of_data.longest)
            running = known.running or of_data.running
            self.set_vocabulary(dataclasses.replace(known, longest=longest, running=running))
        else:
            self.set_vocabulary(self.data.vocabulary)
            self.start_weights()
        self.start_run()
        self.trainer.precision_plugin.convert_module(self)  # now, before weights are loaded into it or it is copied

    def start_weights(self) -> None:
        """Initialise a new model's weights once its vocabulary is known. DDP then broadcasts those of rank 0."""
        self.embeddings.read_files(self.vocabulary)

    def start_run(self) -> None:
        """Reset the state of any earlier run. The checkpoint of a resumed run is loaded after this."""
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
        """Called before the first training step, after any checkpoint has been loaded."""
        self.pending_terms = 0
        self._step_sizes = AsyncAllGather()

    def start_epoch(self) -> None:
        """Called before an epoch's first batch is drawn."""
        self._epochs_done = self.current_epoch
        for add_on in self.add_ons:
            add_on.start_epoch(self)

    # Evaluation

    def scores_on(self, data: TextDataModule) -> tuple[str, ...]:
        """Return the names of the validation scores: `scores`, and any that are specific to the sets of `data`."""
        return self.scores

    def monitor_on(self, data: TextDataModule, asked: str | None) -> str:
        """Return the score that picks the best checkpoint of a run on `data`."""
        return asked or self.monitor

    def shown_scores(self, monitor: str | None) -> tuple[str, ...]:
        """Return the scores that a run prints after each validation."""
        return self.scores_on(self.data)

    def start_evaluation(self) -> None:
        """Reset the running totals before a pass over a validation or test set."""
        self._evaluated_loss = self._evaluated_terms = 0.0

    def evaluate(self, batch: Batch) -> None:
        """Add one validation or test batch to the running totals."""
        if batch.tokens:
            loss, terms = self.loss(self.start_step(batch), batch.mask.float())
            self._evaluated_loss += float(loss)
            self._evaluated_terms += terms

    def finish_evaluation(self) -> dict[str, float]:
        """Return the scores of the finished validation or test pass, the same on every rank."""
        return {"loss": sum_over_ranks(self._evaluated_loss) / sum_over_ranks(self._evaluated_terms)}

    @abstractmethod
    def predict_lines(self, lines: list[str]) -> Sequence[Any]:
        """Return what `predict` writes for each line."""

    def samples(self) -> list[Sample]:
        """Return a few sample outputs to log after each validation. This must not change the RNG state."""
        return []

    def validation_step(self, batch: Batch, batch_index: int) -> None:
        if batch_index == 0:
            self.start_evaluation()
            self._is_evaluating = True
        self.evaluate(batch)

    test_step = validation_step

    def log_evaluation(self, prefix: str, split: str) -> None:
        """Log the scores of a finished evaluation, unless a subclass has replaced `validation_step` or `test_step`."""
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
            given = [add_on for add_on in self.add_ons if add_on not in self._own_add_ons]
            description["init_args"]["add_ons"] = [add_on.describe() for add_on in given]
        return description

    @property
    def hparams(self) -> Any:
        """The settings as plain values, unless a subclass has chosen them with `save_hyperparameters`."""
        hparams = super().hparams
        if not has_saved_hyperparameters(self):
            hparams.update(self.describe()["init_args"])
        return hparams

    def run_state(self) -> dict[str, Any]:
        """Return any extra state that a resumed run needs, as tensors and plain values. All ranks call this."""
        return {}

    def load_run_state(self, state: dict[str, Any]) -> None:
        """Restore the state that `run_state` returned, when a run is resumed."""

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
        """Load the model of a checkpoint or a run folder. `settings` replace its saved constructor arguments."""
        require(weights_only is not False, "lit_seq loads checkpoints only with weights_only=True.")
        with forked_rng():
            checkpoint = checkpoints.read_checkpoint(checkpoint_path)
            task = described_in(checkpoint, cls, **settings)
            take_weights(task, checkpoint)
        inherit(task, "optimizer" not in settings, "schedule" not in settings)
        return task.to(map_location or "cpu")
