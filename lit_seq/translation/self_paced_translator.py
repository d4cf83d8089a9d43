"""The self-paced translator, and the pacing that filters misaligned pairs before training."""

# mypy: disable-error-code="override"

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_seq.add_ons.confidence_pacing import ConfidencePacing, all_scores
from lit_seq.add_ons.regularizers import Consistency
from lit_seq.cleaning import misaligned_pairs
from lit_seq.cleaning.misaligned_pairs import (
    MIN_SOURCES_TO_FILTER,
    Alignment,
    choose_threshold,
    in_shifted_runs,
    score_alignment,
    scores_are_separable,
)
from lit_seq.data.cache import cached, code_version
from lit_seq.data.dataset import TokenStore
from lit_seq.data.parallel import ParallelDataModule
from lit_seq.errors import counted, require, say
from lit_seq.layers.embeddings import Embeddings
from lit_seq.layers.heads import Head, Softmax
from lit_seq.layers.interfaces import EncoderDecoder
from lit_seq.optim.optimizers import Muon, Optimizer
from lit_seq.optim.schedules import Linear, Schedule
from lit_seq.part import Fraction, NonNegative, Positive, default
from lit_seq.ranks import gather
from lit_seq.tasks.add_on import AddOn, Step
from lit_seq.tokenization.vocabulary import fingerprint
from lit_seq.translation.text.corpus_stats import CaseSetting, SentenceSetting
from lit_seq.translation.transformer import Transformer
from lit_seq.translation.translator import Beam, Translator

_WAITING, _NEVER = 2**31 - 2, 2**31 - 1  # sentinel values for the epoch at which a pair joins training
_MIN_REVIEW_SCORE = 0.9  # a pair that beats a smaller share of random pairings is not reviewed
_REFERENCE_PAIRS = 512
_REFERENCE_QUANTILE = 0.25
_PAIRS_FOR_OVERFIT = 256


class SelectivePacing(AddOn):
    """Filters out pairs that seem misaligned, readmits those that the model later scores well, and adds R-Drop.

    The filter uses sentence embedders trained on the corpus itself, as in `clean`. Too small a corpus is not filtered.

    Args:
        consistency: The R-Drop penalty on the disagreement of two dropout passes, or none.
        review: After this many epochs, and at each doubling of them, the model rescores the filtered pairs.
        overfit: Start the R-Drop penalty once validation loss exceeds training loss by this many nats per token, since
            it only harms a model that does not overfit. With none, it begins at the `start` of `consistency`.
    """

    def __init__(
        self,
        consistency: Consistency | None = default(Consistency),
        review: Positive[int] | None = 4,
        overfit: NonNegative[float] | None = 0.75,
    ) -> None:
        super().__init__()
        self.consistency = consistency
        self.review = review
        self.needs_dropout = consistency is not None
        self.overfit = overfit
        self._penalizes = False
        self._joined = np.zeros(0, np.int32)  # for each selected example, the epoch from which it is trained on
        self._trusted_share = 1.0

    def check(self, task: Translator) -> None:
        super().check(task)
        require(
            ParallelDataModule in task.reads, "SelectivePacing judges pairs. A language model takes ConfidencePacing."
        )

    def start_run(self, task: Translator) -> None:
        self._joined = np.zeros(0, np.int32)
        self._penalizes = self.overfit is None

    def prepare(self, task: Translator) -> None:
        if not len(self._joined):
            self._set_joined(gather(_initial_joining_epochs(task.data) if task.global_rank == 0 else None)[0])
        require(
            len(self._joined) == len(task.data.selection.indices),
            "This batch_tokens lets other pairs through than the run has judged. Resume it with the earlier value.",
        )

    def sampling_weights(self, task: Translator) -> np.ndarray:
        weights = np.ones(task.data.row_count, np.float32)
        weights[task.data.selection.rows[self._joined > task.current_epoch]] = 0
        return weights

    def _set_joined(self, joined: Any) -> None:
        self._joined = joined
        self._trusted_share = float(np.mean(joined < _WAITING))

    def run_state(self) -> dict[str, Any]:
        return {"joined": torch.from_numpy(self._joined), "penalty": self._penalizes}

    def load_run_state(self, state: dict[str, Any] | None) -> None:
        if state and len(state["joined"]):
            self._set_joined(state["joined"].numpy())
            self._penalizes = state["penalty"]

    def start_epoch(self, task: Translator) -> None:
        joined = self._joined
        epoch = task.current_epoch
        trusted = task.data.random(epoch).permutation(task.data.selection.indices[joined == 0])[:_REFERENCE_PAIRS]
        if self.review and epoch % self.review == 0 and (epoch // self.review).bit_count() == 1:
            self._review(task, joined, trusted)
        waits = self.consistency is not None and not self._penalizes and epoch >= self.consistency.start
        if waits and (gap := _overfitting(task, trusted[:_PAIRS_FOR_OVERFIT])) >= (self.overfit or 0):
            say(f"Overfitting by {gap:.2f} nats a token at step {task.global_step:,}: the consistency penalty begins")
            self._penalizes = True

    def _review(self, task: Translator, joined: np.ndarray, trusted: np.ndarray) -> None:
        """Readmit the filtered pairs whose source raises the target's likelihood as much as in a weak trusted pair."""
        doubtful = np.flatnonzero((task.current_epoch <= joined) & (joined <= _WAITING))
        if len(doubtful):
            rows = np.r_[trusted, task.data.selection.indices[doubtful]]
            gains = _scores(task, "train", rows)[:, -1]
            admitted = gains[len(trusted) :] >= np.quantile(gains[: len(trusted)], _REFERENCE_QUANTILE)
            joined[doubtful] = np.where(admitted, task.current_epoch, _WAITING)
            self._set_joined(joined)

    def loss(self, step: Step, weights: Tensor) -> Tensor | None:
        share = self._trusted_share  # a pair's weight is how often it is drawn, relative to the mean
        spread = {"weight_min": float(share == 1), "weight_max": 1 / share, "weight_sd": (1 / share - 1) ** 0.5}
        step.logs |= {name: torch.tensor(value) for name, value in (spread | {"trusted": share}).items()}
        return self.consistency.loss(step, weights) if self.consistency is not None and self._penalizes else None


class SelfPacedTranslator(Translator):
    """A `Translator` with self-paced learning: the model's confidence decides what it learns from.

    Args:
        network: The encoder-decoder.
        pacing: The self-paced method: our `ConfidencePacing` or `SelectivePacing`, or the published `SelfPacing`.
        add_ons: Further add-ons that reweight or extend the loss.
    """

    def __init__(
        self,
        network: EncoderDecoder = default(Transformer),
        *,
        pacing: AddOn = default(ConfidencePacing),
        embeddings: Embeddings = default(Embeddings),
        head: Head = default(Softmax, samples=600),
        add_ons: Sequence[AddOn] = (),
        label_smoothing: Fraction = 0.1,
        optimizer: Optimizer = default(Muon),
        schedule: Schedule = default(Linear),
        valid_beam: Beam = 1,
        test_beam: Beam = 5,
        compile: bool = False,
        head_start: bool = True,
        sentences: SentenceSetting = "auto",
        case: CaseSetting = "auto",
    ) -> None:
        super().__init__(
            network,
            embeddings=embeddings,
            head=head,
            add_ons=[pacing, *add_ons],
            label_smoothing=label_smoothing,
            optimizer=optimizer,
            schedule=schedule,
            valid_beam=valid_beam,
            test_beam=test_beam,
            compile=compile,
            head_start=head_start,
            sentences=sentences,
            case=case,
        )


def _initial_joining_epochs(data: ParallelDataModule) -> np.ndarray:
    joined = np.zeros(len(data.selection.indices), np.int32)
    alignment = _alignment(data)
    if alignment is None or not scores_are_separable(alignment.scores):
        say("Trusted     all pairs: the corpus is too small, or too noisy, to judge their alignment")
        return joined
    scores = alignment.scores
    joined[(scores < choose_threshold(scores)) | in_shifted_runs(alignment.prefers_neighbour)] = _WAITING
    joined[(joined > 0) & (scores < _MIN_REVIEW_SCORE)] = _NEVER
    say(f"Trusted     {counted(int((joined == 0).sum()), 'pair')}; {(joined > 0).sum():,} are set aside as misaligned")
    return joined


def _alignment(data: ParallelDataModule) -> Alignment | None:
    """Return the alignment scores of the pairs `data.selection.indices`, or None if there are too few to judge."""
    text = data.training_text
    rows = data.selection.indices
    source, target = data.train_stores
    groups = text.trained(text.groups)[rows]
    if len(np.unique(groups)) < MIN_SOURCES_TO_FILTER:
        return None

    def write(folder: Path) -> None:
        stores = [source, target] if len(data.tokenizers) == 1 else _in_one_vocabulary(source, target)
        np.savez(folder / "alignment.npz", **score_alignment(stores, rows, groups, data.seed)._asdict())

    code = [code_version(Path(file)) for file in (__file__, misaligned_pairs.__file__)]
    inputs = [code, text.key, fingerprint(data.tokenizers), data.settings(), data.batch_tokens]
    return Alignment(**np.load(cached("alignment", inputs, write) / "alignment.npz"))


def _in_one_vocabulary(source: TokenStore, target: TokenStore) -> list[TokenStore]:
    counts = np.concatenate([source.counts, target.counts])
    shifted = target.ids.astype(np.uint32) + len(source.counts)
    return [TokenStore(source.ids, source.lengths, counts), TokenStore(shifted, target.lengths, counts)]


def _overfitting(task: Translator, trained_rows: np.ndarray) -> float:
    """Return the generalisation gap: the loss on a sample of validation pairs minus that on these training pairs."""
    rows = task.data.random(task.current_epoch).permutation(len(task.data.examples("valid")))[:_PAIRS_FOR_OVERFIT]
    return float(_scores(task, "train", trained_rows)[:, 1].mean() - _scores(task, "valid", rows)[:, 1].mean())


def _scores(task: Translator, split: str, indices: np.ndarray) -> np.ndarray:
    """Return `all_scores` of some pairs. With a zero unigram term, their fluency is their mean log-probability."""
    dataset = dataclasses.replace(task.data.dataset(split), max_length=task.data.max_length + 1)
    templates = [dataset.templates[subcorpus] for subcorpus in task.data.subcorpus_numbers(split)[indices]]
    no_unigram = torch.zeros(len(task.vocabulary.target), device=task.device)
    return all_scores(task, [dataset[index] for index in indices], templates, no_unigram)
