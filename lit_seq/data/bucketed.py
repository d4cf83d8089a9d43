"""The base of the DataModules of independent examples, which are batched with others of their length."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lit_seq.batch import Batch, Example, StepSize
from lit_seq.data.batching import Batching, Capacity, Windows
from lit_seq.data.curriculum import Competence
from lit_seq.data.epochs import Epochs, LastBatch, Resample
from lit_seq.data.module import Layout, TextDataModule
from lit_seq.data.plan import BatchPlan
from lit_seq.data.store import TokenStore
from lit_seq.data.subwords import halves_of, split_at_random
from lit_seq.data.training_text import BLANK, UNAPPROVED
from lit_seq.errors import (
    require,
    require_choice,
    require_fraction,
    require_kind,
    require_not_negative,
    require_positive,
)
from lit_seq.messages import counted
from lit_seq.part import build, plain
from lit_seq.tokenization.sentence_piece import SentencePiece
from lit_seq.tokenization.tagged import untagged

_CHOOSE_EXAMPLES = (
    *("min_length", "max_length", "max_ratio", "truncate"),
    *("batching", "shuffle", "last_batch", "weights", "curriculum", "subword_dropout"),
)


class Selection(NamedTuple):
    """The training examples that pass the filters, and how many were dropped for each reason."""

    rows: np.ndarray
    dropped: dict[str, int]

    def reasons(self) -> str:
        """Word `dropped` for a message."""
        return ", ".join(f"{count:,} {reason}" for reason, count in self.dropped.items() if count)


class BucketedDataModule(TextDataModule):
    """Filters examples by length, and deals batches of similar lengths to the ranks.

    Args:
        batch_tokens: The most tokens on any one side of a rank's batch, padding included.
        batch_size: The most examples in it.
        min_length: Training examples with fewer tokens on a side are dropped.
        max_length: Training examples with more tokens on a side are dropped.
        truncate: Cut longer training examples to `max_length` tokens, and drop none for their length.
        batching: How examples are grouped: `Buckets` or `Windows`. By default, by the length over the whole epoch.
        shuffle: Without it, training follows the order of the files.
        last_batch: With a `batch_size`, whether to `keep`, `drop` or `refuse` examples that do not fill a step.
        weights: For each corpus of `train`, how often its examples are seen in an epoch, such as 0.5 or 2.
        curriculum: Start with the easiest examples.
        subword_dropout: The share of training subwords that are spelled in smaller ones, anew in each epoch.
    """

    batch_setting = "batch_tokens"
    max_ratio: float | None = None

    def _limit(
        self, batch_tokens: int, batch_size: int | None, min_length: int, max_length: int, truncate: bool
    ) -> None:
        require_positive(batch_tokens=batch_tokens, batch_size=batch_size, min_length=min_length, max_length=max_length)
        require(min_length <= max_length, f"min_length is {min_length}, which is above max_length, {max_length}.")
        self.batch_tokens, self.batch_size = batch_tokens, batch_size
        self.min_length, self.max_length, self.truncate = min_length, max_length, truncate

    def _order(self, batching: Batching | None, shuffle: bool, last_batch: LastBatch) -> None:
        self.batching, self.shuffle, self.last_batch = build(batching), shuffle, last_batch
        if self.batching is not None:
            require_kind("batching", self.batching, Batching)
        require_choice("last_batch", last_batch, "keep", "drop", "refuse")
        require(
            last_batch == "keep" or self.batch_size, f"last_batch {last_batch} needs a batch_size to fall short of."
        )

    def _sample(self, weights: Sequence[float] | None, curriculum: Competence | None, subword_dropout: float) -> None:
        self.weights, self.curriculum, self.subword_dropout = weights, build(curriculum), subword_dropout
        for weight in weights or ():
            require_not_negative(weights=weight)
        if self.curriculum is not None:
            require_kind("curriculum", self.curriculum, Competence)
            require(self.shuffle, "A curriculum draws examples at random, so it needs shuffle.")
        require_fraction(subword_dropout=subword_dropout)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {name: plain(getattr(self, name), name) for name in _CHOOSE_EXAMPLES}

    def check(self, stage: str) -> None:
        if stage == "fit":  # before holding out and fitting the tokenizer, which would fail for lesser reasons
            text = self.training_text
            require(len(text.hashes), f"{text.name} holds no {self.unit}s. Check that the files were saved in full.")
            require(
                not text.unapproved.all(),
                f"All {counted(len(text.hashes), self.unit)} of {text.name} are {UNAPPROVED}. "
                "Approve the translations in your editor, and export them again.",
            )
            require(
                (text.hashes != BLANK).any(),
                f"All {counted(len(text.hashes), self.unit)} of {text.name} are empty, or have an empty side. "
                "Check the files, and `source` and `target` if they name columns.",
            )
            count = max(self._weighted_corpora()) + 1
            require(
                self.weights is None or len(self.weights) == count,
                f"weights needs one number for each corpus of train, which has {count}: {text.name}.",
            )
        super().check(stage)

    @property
    def selection(self) -> Selection:
        """Which training examples are used."""
        stores = self.train_stores
        return self.once(("selection", *stores), lambda: self._select(stores))

    def _select(self, stores: list[TokenStore]) -> Selection:
        text, lengths = self.training_text, [self._trained_lengths(store) - 1 for store in (stores[0], stores[-1])]
        longer, shorter = np.maximum(*lengths), np.minimum(*lengths)
        faults = {
            UNAPPROVED: text.unapproved[~text.held_out],
            "empty": (text.hashes[~text.held_out] == BLANK) | (shorter == 0),
            f"shorter than min_length {self.min_length}": shorter < self.min_length,
            f"longer than max_length {self.max_length}": longer > self.max_length,
            f"too long for batch_tokens {self.batch_tokens}": longer >= self.batch_tokens,
        }
        if self.max_ratio:
            faults[f"with sides more unequal than max_ratio {self.max_ratio}"] = longer > self.max_ratio * shorter
        kept, dropped = np.ones(len(longer), bool), {}
        for reason, fault in faults.items():
            dropped[reason] = int((kept & fault).sum())
            kept &= ~fault
        selection = Selection(np.flatnonzero(kept), dropped)
        require(
            kept.any(),
            f"All {counted(len(kept), self.unit)} of {text.name} were dropped: {selection.reasons()}. "
            "Change that --data setting, or the files.",
        )
        return selection

    @property
    def _longest(self) -> int:
        """The most tokens of a training line, its end included. Subword sampling may lengthen one."""
        return min(self.max_length + 1, self.batch_tokens) if self.truncate else self.batch_tokens

    def _trained_lengths(self, store: TokenStore) -> np.ndarray:
        return store.lengths.clip(max=self._longest) if self.truncate else store.lengths

    def measure(self, stores: list[TokenStore]) -> dict[str, Any]:
        source, target = (self._trained_lengths(store)[self.selection.rows] for store in (stores[0], stores[-1]))
        return {"longest": int(source.max()) - 1, "length_ratio": float(target.mean() / source.mean())}

    def describe_training(self) -> str:
        selection = self.selection
        lengths = [self._trained_lengths(store)[selection.rows] - 1 for store in self.train_stores]
        sizes = " → ".join(f"{side.mean():.1f}" for side in lengths)
        return (
            f"{counted(len(selection.rows), self.unit)}"
            f"{selection.reasons() and f' (dropped: {selection.reasons()})'}; "
            f"{sizes} tokens on average, {max(side.max() for side in lengths)} at most"
        )

    def train_batches(self, layout: Layout) -> tuple[int, Callable[[int], Callable[[int], Batch]]]:
        multiple = layout.ranks * layout.accumulate
        epochs = (
            self.once(("epochs", multiple), lambda: self._epochs(multiple)) if self._task else self._epochs(multiple)
        )

        def lay_out(epoch: int) -> Callable[[int], Batch]:
            stores, batches = epochs.lay_out(epoch, self.random(epoch))
            ours = batches[layout.rank :: layout.ranks]

            @functools.lru_cache(maxsize=1)
            def batches_of(step: int) -> list[Batch]:
                """A step's batches are made together, since a pair's length is known only once it is augmented."""
                rows = ours[step * layout.accumulate : (step + 1) * layout.accumulate]
                made = [epochs.capacity.filled(collate(stores, part, epochs.longest)) for part in rows]
                size = StepSize(sum(batch.tokens for batch in made), sum(map(len, rows)))
                return [dataclasses.replace(batch, step_size=size) for batch in made]

            def make(number: int) -> Batch:
                step, place = divmod(number, layout.accumulate)
                return dataclasses.replace(batches_of(step)[place])

            return make

        return epochs.length // layout.ranks, lay_out

    def _epochs(self, multiple: int) -> Epochs:
        return Epochs(
            self.train_stores,
            self.selection.rows,
            Capacity(self.batch_tokens, self.batch_size, bool(self._task and self._task.wants_fixed_shapes)),
            self._longest,
            multiple,
            batching=self.batching or (None if self.shuffle else Windows(1)),
            shuffle=self.shuffle,
            last_batch=self.last_batch,
            repeats=self._repeats(),
            joined=lambda: self._task.add_ons.joining_epochs(self._task) if self._task else None,
            curriculum=self.curriculum,
            resample=self._resampler(),
        )

    def _weighted_corpora(self) -> list[int]:
        """Return which of `weights` each training corpus takes."""
        return list(range(len(self.training_text.corpora)))

    def _repeats(self) -> np.ndarray | None:
        """Return how often each selected example is seen in an epoch, unless that is once."""
        if self.weights is None:
            return None
        text, weights = self.training_text, np.array(self.weights)[self._weighted_corpora()]
        return np.repeat(weights, text.sizes)[~text.held_out][self.selection.rows]

    def _epoch_stores(self, random: np.random.Generator) -> list[TokenStore]:
        """Return an epoch's text, before any of it is varied."""
        return self.train_stores

    def _resampler(self) -> Resample | None:
        """Return what gives each epoch its own form of the training text, if anything does."""
        if not self.subword_dropout:
            return None
        tokenizers = (self.tokenizers[0], self.tokenizers[-1])
        halves = [halves_of(each) if isinstance(untagged(each), SentencePiece) else None for each in tokenizers]
        require(any(each is not None for each in halves), "subword_dropout needs a SentencePiece tokenizer.")
        return lambda random: [
            store if table is None else split_at_random(store, table, self.subword_dropout, random)
            for store, table in zip(self._epoch_stores(random), halves, strict=False)
        ]

    def evaluation_batches(self, name: str, layout: Layout) -> tuple[int, Callable[[int], Batch]]:
        split = self.split(name)
        lengths = np.maximum(split.stores[0].lengths, split.stores[-1].lengths)
        multiple = (
            1 if self._task else layout.ranks
        )  # a plain module expects real rows, and as many batches on each rank
        plan = BatchPlan(lengths, self.batch_tokens, multiple, self.batch_size)
        batches = plan.batches()[layout.rank :: layout.ranks] or [np.arange(0)]

        def make(number: int) -> Batch:
            batch = collate(split.stores, batches[number])
            batch.examples = [Example(row, split.examples[row][0], split.examples[row][1:]) for row in batch.rows]
            return batch

        return len(batches), make


def collate(stores: list[TokenStore], rows: np.ndarray, longest: int | None = None) -> Batch:
    """Make a batch of the lines `rows`, cut to `longest` tokens."""
    if not len(rows):
        return Batch.filler(paired=len(stores) > 1)
    batch = Batch.padded(*(store.padded(rows, longest) for store in reversed(stores)))
    batch.rows = rows.tolist()
    return batch
