"""The base task of translators and language models: next-token prediction with a cross-entropy loss."""

import dataclasses
from abc import abstractmethod
from collections.abc import Sequence
from typing import NotRequired, TypedDict

import torch
from torch import Tensor

from lit_seq.batch import Batch
from lit_seq.data.datamodule import ModelNeeds, TextDataModule
from lit_seq.errors import warn
from lit_seq.kernels.cross_entropy import row_chunks
from lit_seq.kernels.dispatch import fast_matmul, takes_cpu_path
from lit_seq.layers.embeddings import Embeddings
from lit_seq.layers.heads import Head
from lit_seq.layers.interfaces import Backbone, EncoderDecoder, Output, State
from lit_seq.optim.optimizers import Optimizer
from lit_seq.optim.schedules import Schedule
from lit_seq.part import Fraction
from lit_seq.scoring.confidence import Word, summarize
from lit_seq.scoring.likelihood import TokenTotals, sample_log_probs
from lit_seq.tasks.add_on import AddOn, Step
from lit_seq.tasks.task import Task
from lit_seq.tokenization.tokenizers import UNK, Tokenizer
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.training.loop import attached_trainer


class Score(TypedDict):
    """The log-probability of a line and of each of its tokens, in nats. The last token is `EOS`.

    `token_texts` holds each token's string, and `token_unknown` marks the unknown (out-of-vocabulary) tokens.
    Confidence and anomaly scores are present on request, and `depths` for a network with adaptive depth.
    """

    log_prob: float
    tokens: int
    token_log_probs: list[float]
    token_texts: list[str]
    token_unknown: list[bool]
    confidence: NotRequired[float]
    variance: NotRequired[float]
    words: NotRequired[list[Word]]
    anomaly: NotRequired[dict[str, float]]
    depths: NotRequired[dict[str, list[int]]]


def make_score(tokenizer: Tokenizer, ids: Sequence[int], token_log_probs: list[float]) -> Score:
    """Build the `Score` of a line from its token ids and their log-probabilities."""
    tokens = tokenizer.tokens
    return Score(
        log_prob=sum(token_log_probs),
        tokens=len(ids),
        token_log_probs=token_log_probs,
        token_texts=[tokens[index] for index in ids],
        token_unknown=[tokenizer.has_unknown and index == UNK for index in ids],
    )


def warn_of_unknown(tokenizer: Tokenizer, lines: Sequence[str], encoded: Sequence[Sequence[int]]) -> None:
    """Warn of out-of-vocabulary text. A literal unknown token in a line, such as `<unk>`, does not count."""
    if tokenizer.has_unknown and any(
        ids.count(UNK) > line.count(tokenizer.tokens[UNK]) for line, ids in zip(lines, encoded, strict=True)
    ):
        warn(
            "Some text is outside the vocabulary, and all such text gets the probability of the unknown token. "
            "`token_unknown`, or a table's column `unknown`, says where."
        )


class NextTokenTask(Task):
    """Embeddings, a network and a head, trained on the cross-entropy of the next token."""

    network: Backbone | EncoderDecoder
    head: Head
    scores: tuple[str, ...] = ("loss", "perplexity", "accuracy")
    gains_from_bfloat16 = True

    def __init__(
        self,
        network: Backbone | EncoderDecoder,
        embeddings: Embeddings,
        head: Head,
        add_ons: Sequence[AddOn],
        label_smoothing: Fraction,
        optimizer: Optimizer,
        schedule: Schedule,
        compile: bool,
    ) -> None:
        self.label_smoothing = label_smoothing  # first, since the base constructor runs the add-ons' checks
        super().__init__(network, embeddings, optimizer, schedule, head=head, add_ons=add_ons, compile=compile)

    def build(self, vocabulary: Vocabulary) -> None:
        if layers := self.network.vocabulary_layers(self):
            self.embeddings, self.head = layers
            return
        self.embeddings.build(vocabulary, self.network.dim, paired=isinstance(self.network, EncoderDecoder))
        self.head.build(self.embeddings, vocabulary.counts)

    @abstractmethod
    def forward(self, batch: Batch, state: State = None) -> Output:
        """Return the hidden states (B, T, D) from which the batch's targets are predicted, in an `Output`."""

    def loss(self, step: Step, weights: Tensor) -> tuple[Tensor, int]:
        """Return the head's weighted, label-smoothed cross-entropy, unless an add-on replaces it.

        `Head.loss` states the formula. `Softmax` computes it in chunks, or estimates it from `samples`.
        """
        batch = step.batch
        pack = step.packing.pack
        weights = step.packing.pack_weights(weights)
        if (loss := self.add_ons.loss(step, weights)) is None:
            arguments = pack(step.output.hidden), pack(batch.targets), weights, self.label_smoothing
            if self.training:
                loss, step.packed_nll = self.head.training_loss(*arguments, batch.source, self._compiles)
            else:
                loss, step.packed_nll = self.head.loss(*arguments)
        for side, depths in step.output.depths.items():
            mask = batch.mask if side == "target" or batch.source_mask is None else batch.source_mask
            step.logs[f"{side}_depth"] = (depths * mask).sum() / mask.sum().clamp(min=1)
        return loss, batch.tokens

    def normalizer(self, batch: Batch, terms: int) -> float:
        if type(self).loss is not NextTokenTask.loss:  # an overridden loss may count other terms than tokens
            return super().normalizer(batch, terms)
        return self.mean_batch_size(batch.step_size, "tokens") if batch.step_size else terms

    def needs_of(self, data: TextDataModule) -> ModelNeeds:
        """Ask for fixed batch shapes on a GPU, but not with monolingual text or add-ons, which may compare rows."""
        trainer = attached_trainer(self)
        on_gpu = trainer is not None and not takes_cpu_path(trainer.strategy.root_device)
        is_fixed = on_gpu and not self.add_ons and not data.has("monolingual")
        return dataclasses.replace(super().needs_of(data), fixed_shapes=is_fixed)

    # Scoring and evaluation

    def line_log_probs(self, batch: Batch) -> Sequence[Tensor]:
        """Return the log-probabilities of the targets of each line."""
        return self.token_log_probs(batch, self(batch).hidden)[0].split(batch.mask.sum(1).tolist())

    def add_confidence(self, score: Score, target: list[int], source: list[int] | None, seed: int | None) -> None:
        """Add Monte Carlo dropout confidence to the `score` of a line, in place."""
        samples = sample_log_probs(self, target, source, seed)
        score.update(summarize(self.vocabulary.target, [(target, samples)]))

    def token_log_probs(self, batch: Batch, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Return each real target's log-probability (N,), in reading order, and whether it was the likeliest (N,)."""
        hidden, targets = hidden[batch.mask], batch.targets[batch.mask]
        gold, top = [hidden.new_zeros(0)], [hidden.new_zeros(0)]
        for rows in row_chunks(hidden, len(self.vocabulary.target)):
            log_probs = self.head.log_probs(hidden[rows])
            gold.append(log_probs.gather(1, targets[rows, None])[:, 0])
            top.append(log_probs.amax(1))
        return torch.cat(gold), torch.cat(gold) == torch.cat(top)

    def start_evaluation(self) -> None:
        self._totals = TokenTotals()

    def evaluation_pass(self, batch: Batch) -> Output:
        """Call `forward` on a batch of a validation or test set."""
        return self(batch)

    def evaluate(self, batch: Batch) -> None:
        with fast_matmul(self.device):
            log_probs, correct = self.token_log_probs(batch, self.evaluation_pass(batch).hidden)
        self._totals.update(-log_probs, correct)

    def finish_evaluation(self) -> dict[str, float]:
        return self._totals.compute()
