"""The base of the DataModules of independent examples: filters, then a dataset, a sampler and a rank's batches."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lit_seq.batch import Batch, Example, StepSize
from lit_seq.data.datamodule import MakeBatch, Shard, TextDataModule
from lit_seq.data.dataset import Dataset, TokenStore, Transform, subword_dropout
from lit_seq.data.prepare import BLANK, UNAPPROVED
from lit_seq.data.samplers import (
    Batching,
    BatchLimits,
    Competence,
    LastBatch,
    RowWeights,
    TokenBatchSampler,
    Windows,
    batch_by_length,
)
from lit_seq.errors import counted, require
from lit_seq.part import plain
from lit_seq.tokenization.features import untagged
from lit_seq.tokenization.sentence_piece import SentencePiece

_CHOOSE_EXAMPLES = (
    *("min_length", "max_length", "max_ratio", "truncate"),
    *("batching", "shuffle", "last_batch", "weights", "curriculum", "subword_dropout"),
)


class Selection(NamedTuple):
    """The training examples that pass the filters.

    Attributes:
        indices: Their places in `train_stores`.
        rows: Their places in the files, as in `Batch.rows`.
        dropped: How many others were dropped, and why, in words.
    """

    indices: np.ndarray
    rows: np.ndarray
    dropped: str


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
    batch_tokens: int
    batch_size: int | None
    min_length: int
    max_length: int
    max_ratio: float | None
    truncate: bool
    batching: Batching | None
    shuffle: bool
    last_batch: LastBatch
    weights: Sequence[float] | None
    curriculum: Competence | None
    subword_dropout: float

    def _take_settings(self, constructor: Callable[..., None], arguments: dict[str, Any]) -> None:
        super()._take_settings(constructor, arguments)
        self.max_ratio = arguments.get("max_ratio")
        require(
            self.min_length <= self.max_length,
            f"min_length is {self.min_length}, which is above max_length, {self.max_length}.",
        )
        require(
            self.last_batch == "keep" or self.batch_size,
            f"last_batch {self.last_batch} needs a batch_size to fall short of.",
        )
        require(self.shuffle or not self.curriculum, "A curriculum draws examples at random, so it needs shuffle.")

    def settings(self) -> dict[str, Any]:
        return super().settings() | {name: plain(getattr(self, name), name) for name in _CHOOSE_EXAMPLES}

    def check(self, stage: str) -> None:
        super().check(stage)
        if stage == "fit":
            self._repeats()

    # Filters

    @property
    def selection(self) -> Selection:
        """Which training examples are used."""
        return self.cached(("selection", *self.train_stores), self._select)

    @property
    def sentence_indices(self) -> np.ndarray:
        """The selected examples that show what the text is like: all but those of word lists, if any are left."""
        return self.selection.indices if self.is_entry.all() else self.selection.indices[~self.is_entry]

    @property
    def is_entry(self) -> np.ndarray:
        """Whether each selected example is from a word list that stands beside sentences."""
        return self.training_text.trained(self.training_text.entries)[self.selection.indices]

    def _select(self) -> Selection:
        text, stores = self.training_text, self.train_stores
        lengths = [self._trained_lengths(store) - 1 for store in (stores[0], stores[-1])]
        longer, shorter = np.maximum(*lengths), np.minimum(*lengths)
        faults = {
            UNAPPROVED: text.trained(text.unapproved),
            "empty": (text.trained(text.hashes) == BLANK) | (shorter == 0),
            f"shorter than min_length {self.min_length}": shorter < self.min_length,
            f"longer than max_length {self.max_length}": longer > self.max_length,
            f"too long for batch_tokens {self.batch_tokens}": longer >= self.batch_tokens,
        }
        if self.max_ratio:
            faults[f"with sides more unequal than max_ratio {self.max_ratio}"] = longer > self.max_ratio * shorter
        kept, reasons = np.ones(len(longer), bool), []
        for reason, fault in faults.items():
            if count := (kept & fault).sum():
                reasons.append(f"{count:,} {reason}")
            kept &= ~fault
        require(
            kept.any(),
            f"All {counted(len(kept), self.unit)} of {text.name} were dropped: {', '.join(reasons)}. "
            "Change that --data setting, or the files.",
        )
        return Selection(np.flatnonzero(kept), text.trained(text.rows)[kept], ", ".join(reasons))

    @property
    def _longest(self) -> int:
        """The most tokens of a training line, its end included. Subword sampling may lengthen one."""
        return min(self.max_length + 1, self.batch_tokens) if self.truncate else self.batch_tokens

    def _trained_lengths(self, store: TokenStore) -> np.ndarray:
        return store.lengths.clip(max=self._longest) if self.truncate else store.lengths

    def measure(self, stores: list[TokenStore]) -> dict[str, Any]:
        indices = self.sentence_indices
        source, target = (self._trained_lengths(store)[indices] for store in (stores[0], stores[-1]))
        return {"longest": int(source.max()) - 1, "length_ratio": float(target.mean() / source.mean())}

    def training_size(self) -> tuple[int, int]:
        lengths, directions = self.train_stores[-1].lengths[self.selection.indices], 1 + self.both_ways
        return len(lengths) // directions, int(lengths.sum()) // directions

    def describe_training(self) -> str:
        indices, _, dropped = self.selection
        lengths = [self._trained_lengths(store)[indices] - 1 for store in self.train_stores]
        sizes = " → ".join(f"{side.mean():.1f}" for side in lengths)
        return (
            f"{counted(len(indices), self.unit)}{dropped and f' (dropped: {dropped})'}; "
            f"{sizes} tokens on average, {max(side.max() for side in lengths)} at most"
        )

    # Datasets

    @property
    def row_count(self) -> int:
        """The number of training examples as they were read. Every value of `Batch.rows` is below it."""
        return self.training_text.row_count

    def dataset(self, name: str) -> Dataset:
        """Return `train`, before any transform, or `valid` or `test`."""
        if name != "train":
            stores = self.split(name).stores
            return Dataset(stores, np.arange(len(stores[0])), np.arange(len(stores[0])))
        text = self.training_text
        return Dataset(
            self.train_stores, self.selection.indices, text.trained(text.rows), self._longest, self._repeats()
        )

    def _repeats(self) -> np.ndarray | None:
        """Return how often each selected example is seen in an epoch, unless that is once."""
        if self.weights is None:
            return None
        text, sections = self.training_text, self.sections("train")
        count = sum(len(section.corpora) for section in sections if not section.is_reverse)
        require(
            len(self.weights) == count,
            f"weights needs one number for each corpus of train, which has {count}: {text.name}.",
        )
        is_reverse = [section.is_reverse for section in sections for _ in section.corpora]
        of_rows = np.repeat(np.array(self.weights), np.array(text.sizes)[np.logical_not(is_reverse)])
        return of_rows[self.selection.rows]

    def transforms(self) -> list[Transform]:
        """Return what varies the training set in each epoch, in the order in which it is applied."""
        if not self.subword_dropout:
            return []
        sides = [self.tokenizers[0], self.tokenizers[-1]][: len(self.train_stores)]
        splittable = [side if isinstance(untagged(side), SentencePiece) else None for side in sides]
        require(splittable != [None] * len(sides), "subword_dropout needs a SentencePiece tokenizer.")
        return [subword_dropout(splittable, self.subword_dropout)]

    # Batches

    def _sampler(self, multiple: int) -> TokenBatchSampler:
        dataset = self.dataset("train")
        fixed_shapes = self.needs.fixed_shapes and not dataset.fields  # a row that fills a batch has no fields
        limits = BatchLimits(self.batch_tokens, self.batch_size, fixed_shapes)
        batching = self.batching or (None if self.shuffle else Windows(1))
        return TokenBatchSampler(dataset, self.transforms(), limits, multiple, batching, self.shuffle, self.last_batch)

    def train_batches(self, shard: Shard) -> tuple[int, Callable[[int], MakeBatch]]:
        multiple = shard.ranks * shard.accumulate
        if self._needs:  # a run is under way, and its settings stay as they are
            sampler = self.cached(("sampler", multiple, *self.tokenizers), lambda: self._sampler(multiple))
        else:
            sampler = self._sampler(multiple)
        return sampler.length // shard.ranks, lambda number: _Epoch(self, sampler, shard, number).batch

    def evaluation_batches(self, name: str, shard: Shard) -> tuple[int, MakeBatch]:
        dataset, examples = self.dataset(name), self.examples(name)
        lengths = np.max(dataset.lengths(dataset.indices), axis=0)
        multiple = 1 if self.needs.takes_fillers else shard.ranks
        batches = batch_by_length(lengths, self.batch_tokens, self.batch_size, multiple)
        batches = batches[shard.rank :: shard.ranks] or [np.arange(0)]

        def make(number: int) -> Batch:
            batch = dataset.collate(batches[number])
            batch.examples = [Example(row, examples[row][0], examples[row][1:]) for row in batch.rows]
            return batch

        return len(batches), make


class _Epoch:
    """One rank's batches of an epoch. The rest of the epoch is drawn again whenever its sampling weights change."""

    def __init__(self, data: BucketedDataModule, sampler: TokenBatchSampler, shard: Shard, number: int) -> None:
        self._data, self._sampler, self._shard, self._number = data, sampler, shard, number
        self._dataset, self._unweighted = sampler.epoch(data.random(number))
        self._batches = self._unweighted
        self._drawn_with: tuple[RowWeights, float] = RowWeights(), 1.0
        self._made: dict[int, list[Batch]] = {}

    def batch(self, number: int) -> Batch:
        """Return a batch. Those of a step are made together, since their size is known only after augmentation."""
        step, place = divmod(number, self._shard.accumulate)
        if step not in self._made:
            self._follow_weights(step)
            multiple = self._sampler.multiple
            ours = self._batches[step * multiple : (step + 1) * multiple][self._shard.rank :: self._shard.ranks]
            made = [self._filled(self._dataset.collate(indices)) for indices in ours]
            size = StepSize(sum(batch.tokens for batch in made), sum(map(len, ours)))
            self._made = {step: [dataclasses.replace(batch, step_size=size) for batch in made]}
        return dataclasses.replace(self._made[step][place])

    def _follow_weights(self, step: int) -> None:
        curriculum = self._data.curriculum
        weigh = self._data.needs.sampling_weights
        weights = weigh(self._number, step) if weigh else self._drawn_with[0]
        steps_before = self._number * self._sampler.length // self._sampler.multiple
        share = curriculum.share(steps_before + step) if curriculum else 1.0
        if (weights, share) != self._drawn_with:
            self._drawn_with = weights, share
            self._batches = self._draw(weights, share, step)

    def _draw(self, of_rows: RowWeights, share: float, step: int) -> list[np.ndarray]:
        """Return the epoch's batches. Those before `of_rows.step` may be empty."""
        dataset = self._dataset
        taken = min(of_rows.step, step) * self._sampler.multiple
        if of_rows.earlier:
            drawn = np.concatenate([dataset.indices[:0], *self._draw(of_rows.earlier, share, step)[:taken]])
            counts = np.bincount(drawn, minlength=len(dataset.rows))[dataset.indices]
            of_rows.seen = of_rows.earlier.seen + counts.astype(np.int32)
            of_rows.earlier = None
        weights = np.ones(len(dataset.indices))
        if of_rows.values is not None:
            weights = of_rows.values[dataset.rows[dataset.indices]]
        if self._data.curriculum and share < 1:
            weights = self._data.curriculum.restrict(weights, dataset, share)
        if weights.min() == weights.max() > 0 and not taken:
            return self._unweighted
        (random,) = self._data.random(self._number).spawn(1)
        return self._sampler.weighted(dataset, weights, random, taken, of_rows.seen)

    def _filled(self, batch: Batch) -> Batch:
        """Pad a batch to its fixed shape, if it is to have one. The sources' frames come on top."""
        limits = self._sampler.limits
        if not limits.fixed_shapes:
            return batch
        margin = max((frame.size - 1 for frame in self._dataset.frames), default=0)
        longest = max(batch.targets.shape[1], 0 if batch.source is None else batch.source.shape[1] - margin)
        length = int(limits.padded(np.array(longest)))
        return batch.filled_to(min(limits.tokens // length, limits.rows or limits.tokens), length, margin)
