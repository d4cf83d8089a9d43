"""What translators and language models share: predicting each next token, with add-ons on the loss."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np
import torch
from torch import Tensor, nn

from lit_seq.batch import Batch
from lit_seq.errors import require, require_fraction, require_kind
from lit_seq.kernels.cross_entropy import row_chunks
from lit_seq.kernels.matmul import fast_matmul
from lit_seq.kernels.packing import Packing
from lit_seq.layers.dropout import scaled_dropout
from lit_seq.layers.embeddings import Embeddings
from lit_seq.layers.heads import Head
from lit_seq.networks.interfaces import Backbone, EncoderDecoder, Output
from lit_seq.networks.state import State
from lit_seq.optim.optimizers import Optimizer
from lit_seq.optim.schedules import Schedule
from lit_seq.scoring.confidence import Word, sample_log_probs, summarize
from lit_seq.scoring.metrics import TokenTotals
from lit_seq.tasks.add_on import AddOn, Step
from lit_seq.tasks.checkpoint import SECTION
from lit_seq.tasks.task import Task
from lit_seq.tokenization.vocabulary import Vocabulary


class Score(TypedDict):
    """How likely a line is, in nats. The end of the line is its last token.

    Confidence and anomaly are there if asked for, and each token's depth if the network chooses it.
    """

    log_prob: float
    tokens: int
    token_log_probs: list[float]
    confidence: NotRequired[float]
    variance: NotRequired[float]
    words: NotRequired[list[Word]]
    anomaly: NotRequired[dict[str, float]]
    depths: NotRequired[dict[str, list[int]]]


def make_score(token_log_probs: list[float]) -> Score:
    """Sum up a line's tokens."""
    return Score(log_prob=sum(token_log_probs), tokens=len(token_log_probs), token_log_probs=token_log_probs)


class NextTokenTask(Task):
    """Embeddings, a network and a head, trained on the cross-entropy of the next token."""

    network: Backbone | EncoderDecoder
    scores: tuple[str, ...] = ("loss", "perplexity", "accuracy")

    def __init__(
        self,
        network: Backbone | EncoderDecoder,
        embeddings: Embeddings,
        head: Head,
        add_ons: Sequence[AddOn],
        label_smoothing: float,
        optimizer: Optimizer,
        schedule: Schedule,
        compile: bool,
    ) -> None:
        super().__init__(optimizer, schedule)
        require_kind("embeddings", embeddings, Embeddings)
        require_kind("head", head, Head)
        require_fraction(label_smoothing=label_smoothing)
        self.network, self.embeddings, self.head = network, embeddings, head
        self.label_smoothing, self._compiles = label_smoothing, compile
        self.add_ons = nn.ModuleList(add_ons)
        for add_on in add_ons:
            require_kind("An add-on", add_on, AddOn)
            add_on.check(self)
            self.scores = (*self.scores, *add_on.scores)
        rivals = [type(each).__name__ for each in add_ons if type(each).loss is not AddOn.loss]
        require(len(rivals) < 2, f"{' and '.join(rivals)} each replace the loss. Keep one of them.")
        self._passes = 0.0
        self._totals: dict[str, TokenTotals] = {}  # in a dict, so that it stays on the host

    @abstractmethod
    def forward(self, batch: Batch, state: State = None) -> Output:
        """Return the vectors from which the batch's targets are predicted."""

    def state_before(self, batch: Batch) -> State:
        """Return the state from which a batch starts."""
        return None

    def keep_state(self, batch: Batch, state: State) -> None:
        """Note the state in which a batch ended."""

    @property
    def _add_ons(self) -> list[AddOn]:
        return list(self.add_ons)  # type: ignore[arg-type]

    def build(self, vocabulary: Vocabulary) -> None:
        self.embeddings.build(vocabulary, self.network.dim, paired=isinstance(self.network, EncoderDecoder))
        self.head.build(self.embeddings, vocabulary.counts)
        for add_on in self._add_ons:
            add_on.build(self)

    # The add-ons' run

    def start_run(self) -> None:
        super().start_run()
        for add_on in self._add_ons:
            add_on.start_run(self)

    def on_train_epoch_start(self) -> None:
        for add_on in self._add_ons:
            add_on.start_epoch(self)

    def joining_epochs(self) -> np.ndarray | None:
        """Tell the DataModule from which epoch each example is trained on, if an add-on holds some back."""
        epochs = [each for add_on in self._add_ons if (each := add_on.joining_epochs(self)) is not None]
        return np.max(epochs, axis=0) if epochs else None

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[SECTION]["add_ons"] = [add_on.run_state() for add_on in self._add_ons]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if self.trainer.state.fn == "fit":
            for add_on, state in zip(self._add_ons, checkpoint[SECTION]["add_ons"], strict=True):
                add_on.load_run_state(state)

    # Training

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        step_start = batch_index - batch_index % self.trainer.accumulate_grad_batches
        self._passes = self.trainer.current_epoch + step_start / self.trainer.num_training_batches
        return super().training_step(batch, batch_index)

    def summed_loss(self, batch: Batch) -> tuple[Tensor, int]:
        state = self.state_before(batch)
        for add_on in self._add_ons:
            state = add_on.enter(state)
        run = functools.partial(self.training_pass, batch, state)
        output = run()
        self.keep_state(batch, output.state)
        step = Step(self, batch, output, Packing(batch.mask.shape, batch.mask), run, self._passes)

        loss = self._weighted_loss(step)
        penalties = [(name, (values * batch.mask).sum()) for name, values in output.penalties.items()]
        for name, penalty in [*penalties, *((add_on.name, add_on.penalty(step)) for add_on in self._add_ons)]:
            if penalty is not None:
                loss = loss + penalty
                step.logs |= {name: penalty.detach() / max(batch.tokens, 1)} if name else {}
        for side, depths in output.depths.items():
            mask = batch.mask if side == "target" or batch.source_mask is None else batch.source_mask
            step.logs[f"{side}_depth"] = (depths * mask).sum() / mask.sum().clamp(min=1)
        self.log_dict(step.logs, batch_size=1)
        return loss, batch.tokens

    def training_pass(self, batch: Batch, state: State = None, full_dropout: bool = False) -> Output:
        """Run the network as training does: compiled if that is set, and with as much dropout as has warmed up."""
        warmup = 0 if full_dropout else self.network.dropout_warmup
        with scaled_dropout(self.network, self._passes / warmup if self._passes < warmup else 1, self._compiles):
            return _compiled(type(self).forward)(self, batch, state) if self._compiles else self.forward(batch, state)

    def _weighted_loss(self, step: Step) -> Tensor:
        weights = step.batch.mask.float()
        for add_on in self._add_ons:
            if (factors := add_on.weights(step)) is not None:
                weights = weights * factors.detach()
        pack, weights = step.packing.pack, step.packing.pack_weights(weights)
        for add_on in self._add_ons:
            if (loss := add_on.loss(step, weights)) is not None:
                return loss
        return self.head.loss(pack(step.output.hidden), pack(step.batch.targets), weights, self.label_smoothing)[0]

    # Scoring and evaluation

    def line_log_probs(self, batch: Batch) -> Sequence[Tensor]:
        """Return the log-probabilities of the targets of each line."""
        return self.token_log_probs(batch, self(batch).hidden)[0].split(batch.mask.sum(1).tolist())

    def add_confidence(self, score: Score, target: list[int], source: list[int] | None, seed: int | None) -> None:
        """Extend the score of a line by how sure the model is of it."""
        samples = sample_log_probs(self, target, source, seed)
        score.update(summarize(self.bound.target, [(target, samples)]))

    def token_log_probs(self, batch: Batch, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Return each real target's log-probability (N,), in reading order, and whether it was the likeliest (N,)."""
        hidden, targets = hidden[batch.mask], batch.targets[batch.mask]
        gold, top = [hidden.new_zeros(0)], [hidden.new_zeros(0)]
        for rows in row_chunks(hidden, len(self.bound.target)):
            log_probs = self.head.log_probs(hidden[rows])
            gold.append(log_probs.gather(1, targets[rows, None])[:, 0])
            top.append(log_probs.amax(1))
        return torch.cat(gold), torch.cat(gold) == torch.cat(top)

    def start_evaluation(self) -> None:
        self._totals["tokens"] = TokenTotals()

    def evaluate(self, batch: Batch) -> None:
        with fast_matmul():
            output = self(batch, self.state_before(batch))
            self.keep_state(batch, output.state)
            log_probs, correct = self.token_log_probs(batch, output.hidden)
        self._totals["tokens"].update(-log_probs, correct)

    def finish_evaluation(self) -> dict[str, float]:
        scores = self._totals.pop("tokens").compute()
        for add_on in self._add_ons:
            scores |= add_on.evaluate(self, "test" if self.trainer.testing else "valid")
        return scores


@functools.cache
def _compiled(forward: Callable[..., Output]) -> Callable[..., Output]:
    return torch.compile(forward, dynamic=True)
