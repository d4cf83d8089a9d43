"""The base class of DataModules with independent examples: length filters, batch sampling and sharding by rank."""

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
from lit_seq.tokenization.sentence_piece import SentencePiece
from lit_seq.tokenization.source_features import untagged

_SAMPLING_SETTINGS = (
    *("min_length", "max_length", "max_ratio", "truncate"),
    *("batching", "shuffle", "last_batch", "weights", "curriculum", "subword_dropout"),
)


class Selection(NamedTuple):
    """The training examples that pass the filters.

    Attributes:
        indices: The examples' indices in `train_stores`.
        rows: The examples' row numbers in the training files, as in `Batch.rows`.
        dropped: A message that counts the dropped examples by reason, or "" if none was dropped.
    """

    indices: np.ndarray
    rows: np.ndarray
    dropped: str


class BucketedDataModule(TextDataModule):
    """Filters examples by length, batches those of similar length, and shards the batches across the ranks.

    Args:
        batch_tokens: The most tokens on any one side of a rank's batch, padding included.
        batch_size: The most examples in a rank's batch.
        min_length: Training examples with fewer tokens on a side are dropped.
        max_length: Training examples with more tokens on a side are dropped.
        truncate: Truncate training examples to `max_length` tokens instead of dropping the longer ones.
        batching: How examples are batched: `Buckets` or `Windows`. By default, the whole epoch is sorted by length.
        shuffle: Shuffle the training examples in each epoch. If false, training follows the order of the files.
        last_batch: With a `batch_size`, whether to `keep`, `drop` or `refuse` an epoch's incomplete last step.
        weights: For each corpus of `train`, how often its examples are seen in an epoch, such as 0.5 or 2.
        curriculum: Curriculum learning: a `Competence` schedule, which starts training on the easiest examples.
        subword_dropout: BPE-dropout: the probability of splitting a training subword, sampled anew in each epoch.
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
        return super().settings() | {name: plain(getattr(self, name), name) for name in _SAMPLING_SETTINGS}

    def check(self, stage: str) -> None:
        super().check(stage)
        if stage == "fit":
            self._repeats()

    # Filters

    @property
    def selection(self) -> Selection:
        """The training examples that pass the filters."""
        return self.cached(("selection", *self.train_stores), self._select)

    @property
    def sentence_indices(self) -> np.ndarray:
        """The indices of the selected examples without word-list entries, or of all if there are only entries."""
        return self.selection.indices if self.is_entry.all() else self.selection.indices[~self.is_entry]

    @property
    def is_entry(self) -> np.ndarray:
        """Whether each selected example is a dictionary entry, from a word list given beside sentence corpora."""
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
        kept = np.ones(len(longer), bool)
        reasons = []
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
        """The maximum length of a training line, `EOS` included. Subword dropout may lengthen a line up to it."""
        return min(self.max_length + 1, self.batch_tokens) if self.truncate else self.batch_tokens

    def _trained_lengths(self, store: TokenStore) -> np.ndarray:
        return store.lengths.clip(max=self._longest) if self.truncate else store.lengths

    def measure(self, stores: list[TokenStore]) -> dict[str, Any]:
        indices = self.sentence_indices
        source, target = (self._trained_lengths(store)[indices] for store in (stores[0], stores[-1]))
        return {"longest": int(source.max()) - 1, "length_ratio": float(target.mean() / source.mean())}

    def training_size(self) -> tuple[int, int]:
        lengths = self.train_stores[-1].lengths[self.selection.indices]
        directions = 2 if self.both_ways else 1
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
        """Return the dataset of the split `train` (before any transform), `valid` or `test`."""
        if name != "train":
            stores = self.split(name).stores
            return Dataset(stores, np.arange(len(stores[0])), np.arange(len(stores[0])))
        text = self.training_text
        return Dataset(
            self.train_stores, self.selection.indices, text.trained(text.rows), self._longest, self._repeats()
        )

    def _repeats(self) -> np.ndarray | None:
        """Return how often each selected example is seen in an epoch, or None if every example is seen once."""
        if self.weights is None:
            return None
        text, subcorpora = self.training_text, self.subcorpora("train")
        count = sum(len(subcorpus.corpora) for subcorpus in subcorpora if not subcorpus.is_reverse)
        require(
            len(self.weights) == count,
            f"weights needs one number for each corpus of train, which has {count}: {text.name}.",
        )
        is_reverse = [subcorpus.is_reverse for subcorpus in subcorpora for _ in subcorpus.corpora]
        row_weights = np.repeat(np.array(self.weights), np.array(text.sizes)[np.logical_not(is_reverse)])
        return row_weights[self.selection.rows]

    def transforms(self) -> list[Transform]:
        """Return the transforms that are applied to the training set in each epoch, in order."""
        if not self.subword_dropout:
            return []
        sides = [self.tokenizers[0], self.tokenizers[-1]][: len(self.train_stores)]
        splittable = [side if isinstance(untagged(side), SentencePiece) else None for side in sides]
        require(splittable != [None] * len(sides), "subword_dropout needs a SentencePiece tokenizer.")
        return [subword_dropout(splittable, self.subword_dropout)]

    # Batches

    def _sampler(self, multiple: int) -> TokenBatchSampler:
        dataset = self.dataset("train")
        fixed_shapes = self.needs.fixed_shapes and not dataset.fields  # padding rows have no fields
        limits = BatchLimits(self.batch_tokens, self.batch_size, fixed_shapes)
        batching = self.batching or (None if self.shuffle else Windows(1))
        return TokenBatchSampler(dataset, self.transforms(), limits, multiple, batching, self.shuffle, self.last_batch)

    def train_batches(self, shard: Shard) -> tuple[int, Callable[[int], MakeBatch]]:
        multiple = shard.ranks * shard.accumulate
        if self._needs:  # the settings cannot change during a run, so the sampler can be cached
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
    """One rank's batches of an epoch. The rest of the epoch is resampled whenever the sampling weights change."""

    def __init__(self, data: BucketedDataModule, sampler: TokenBatchSampler, shard: Shard, number: int) -> None:
        self._data, self._sampler, self._shard, self._number = data, sampler, shard, number
        self._dataset, self._unweighted = sampler.epoch(data.random(number))
        self._batches = self._unweighted
        self._drawn_with: tuple[RowWeights, float] = RowWeights(), 1.0
        self._collated: dict[int, list[Batch]] = {}

    def batch(self, number: int) -> Batch:
        """Return batch `number`. A step's batches are collated together, to count its tokens after augmentation."""
        step, micro_batch = divmod(number, self._shard.accumulate)
        if step not in self._collated:
            self._resample_if_weights_changed(step)
            multiple = self._sampler.multiple
            ours = self._batches[step * multiple : (step + 1) * multiple][self._shard.rank :: self._shard.ranks]
            collated = [self._filled(self._dataset.collate(indices)) for indices in ours]
            size = StepSize(sum(batch.tokens for batch in collated), sum(map(len, ours)))
            self._collated = {step: [dataclasses.replace(batch, step_size=size) for batch in collated]}
        return dataclasses.replace(self._collated[step][micro_batch])

    def _resample_if_weights_changed(self, step: int) -> None:
        curriculum = self._data.curriculum
        weigh = self._data.needs.sampling_weights
        weights = weigh(self._number, step) if weigh else self._drawn_with[0]
        steps_before = self._number * self._sampler.length // self._sampler.multiple
        share = curriculum.share(steps_before + step) if curriculum else 1.0
        if (weights, share) != self._drawn_with:
            self._drawn_with = weights, share
            self._batches = self._draw(weights, share, step)

    def _draw(self, row_weights: RowWeights, share: float, step: int) -> list[np.ndarray]:
        """Sample the epoch's batches with these weights. The batches before step `row_weights.step` may be empty."""
        dataset = self._dataset
        taken = min(row_weights.step, step) * self._sampler.multiple
        if row_weights.earlier:
            drawn = np.concatenate([dataset.indices[:0], *self._draw(row_weights.earlier, share, step)[:taken]])
            counts = np.bincount(drawn, minlength=len(dataset.rows))[dataset.indices]
            row_weights.seen = row_weights.earlier.seen + counts.astype(np.int32)
            row_weights.earlier = None
        weights = np.ones(len(dataset.indices))
        if row_weights.values is not None:
            weights = row_weights.values[dataset.rows[dataset.indices]]
        if self._data.curriculum and share < 1:
            weights = self._data.curriculum.restrict(weights, dataset, share)
        if weights.min() == weights.max() > 0 and not taken:
            return self._unweighted
        (random,) = self._data.random(self._number).spawn(1)
        return self._sampler.weighted(dataset, weights, random, taken, row_weights.seen)

    def _filled(self, batch: Batch) -> Batch:
        """Pad a batch to its fixed shape, if shapes are fixed. Sources get extra width for their prefix and suffix."""
        limits = self._sampler.limits
        if not limits.fixed_shapes:
            return batch
        margin = max((template.size - 1 for template in self._dataset.templates), default=0)
        longest = max(batch.targets.shape[1], 0 if batch.source is None else batch.source.shape[1] - margin)
        length = int(limits.padded(np.array(longest)))
        return batch.filled_to(min(limits.tokens // length, limits.rows or limits.tokens), length, margin)
