"""Batch samplers: they choose an epoch's examples and group them into batches, by length and sampling weight."""

import heapq
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import numpy as np

from lit_seq.errors import require
from lit_seq.part import NonNegative, Part, Positive, Range

if TYPE_CHECKING:  # an exported translator batches its lines here, without torch
    from lit_seq.data.dataset import Dataset, TokenStore, Transform

LastBatch = Literal["keep", "drop", "refuse"]

_TRIALS = 3
_REDRAWS = 20
_COMPETENCE_UPDATES = 100


def batch_by_length(
    lengths: np.ndarray,
    max_tokens: int,
    max_rows: int | None = None,
    multiple: int = 1,
    random: np.random.Generator | None = None,
) -> list[np.ndarray]:
    """Sort examples by length, cut them into batches, and return each batch's indices into `lengths`.

    The cuts depend on the lengths alone, so every epoch has the same number of batches, as Lightning requires.

    Args:
        lengths: Each example's length; for a pair, that of its longer side.
        max_tokens: The most tokens in a batch, padding included. A longer example has a batch to itself.
        max_rows: The most examples in a batch.
        multiple: The number of batches is made a multiple of this, by splitting the largest or adding empty ones.
        random: Shuffles the batches, and the examples of equal length. Without it, batches go from short to long.
    """
    lengths = lengths.astype(np.min_scalar_type(lengths.max()))  # narrow integers sort by radix
    order = np.arange(len(lengths)) if random is None else random.permutation(len(lengths))
    order = order[np.argsort(lengths[order], kind="stable")]
    spans = []  # as (-rows, start), so that a heap gives the largest
    end = len(order)
    while end:
        rows = min(max(1, max_tokens // int(lengths[order[end - 1]])), max_rows or end, end)
        end -= rows
        spans.append((-rows, end))
    heapq.heapify(spans)
    while len(spans) % multiple:
        negative, start = heapq.heappop(spans)
        half = (1 - negative) // 2
        heapq.heappush(spans, (-half, start))
        heapq.heappush(spans, (negative + half, start + half))
    bounds = sorted((start, start - negative) for negative, start in spans)
    return _shuffled([order[start:end] for start, end in bounds], random)


def length_batches(lengths: list[int], max_tokens: int, max_rows: int | None = None) -> Iterator[list[int]]:
    """Yield the indices of each batch of similar lengths, as `batch_by_length` does, but from and to lists."""
    if lengths:
        yield from (batch.tolist() for batch in batch_by_length(np.array(lengths), max_tokens, max_rows))


def _shuffled(batches: list[np.ndarray], random: np.random.Generator | None) -> list[np.ndarray]:
    return batches if random is None else [batches[turn] for turn in random.permutation(len(batches))]


class BatchLimits(NamedTuple):
    """What a batch may hold: `tokens` on either side, padding included, in at most `rows` examples.

    With `fixed_shapes`, batches are padded to one of a few lengths, and to all the rows that fit at that length.
    """

    tokens: int
    rows: int | None = None
    fixed_shapes: bool = False

    def padded(self, lengths: np.ndarray) -> np.ndarray:
        """Return the padded lengths: with fixed shapes, the next of 8, 10, 12, 14, 16, 20, 24, 28, 32, 40..."""
        if not self.fixed_shapes:
            return lengths
        lengths = lengths.clip(min=8)
        step = 2 ** (np.ceil(np.log2(lengths)).astype(lengths.dtype) - 3)
        return (lengths + -lengths % step).clip(max=self.tokens)

    def fitting(self, lengths: np.ndarray, taken: int = 0, longest: int = 0) -> int:
        """Count the leading `lengths` that fit in a batch of `taken` examples. An empty batch takes at least one."""
        lengths = lengths[: (self.rows or self.tokens) - taken]
        sizes = np.maximum.accumulate(lengths.clip(min=longest)) * (taken + np.arange(1, len(lengths) + 1))
        return max(int((sizes <= self.tokens).sum()), int(taken == 0))


class Batching(Part, ABC):
    """The base class of strategies that group examples into batches."""

    @abstractmethod
    def cut(self, lengths: np.ndarray, limits: BatchLimits, random: np.random.Generator | None) -> list[np.ndarray]:
        """Return each batch's indices into `lengths` (N, sides). The examples are already in the epoch's order."""


class Windows(Batching):
    """Sorts by target length within a window of a few batches, as in Bahdanau et al. (2015).

    Args:
        batches: The number of batches in a sorting window. With 1, nothing is sorted.
    """

    def __init__(self, batches: Positive[int] = 12) -> None:
        self.batches = batches

    def cut(self, lengths: np.ndarray, limits: BatchLimits, random: np.random.Generator | None) -> list[np.ndarray]:
        longer = lengths.max(1)
        rows = np.arange(len(lengths))
        if self.batches == 1:
            return _in_order(rows, longer, limits)
        size = self.batches * (limits.rows or max(1, int(limits.tokens / longer.mean())))
        batches: list[np.ndarray] = []
        for window in np.split(rows, range(size, len(rows), size)):
            cut = _in_order(window[np.argsort(lengths[window, -1], kind="stable")], longer, limits)
            batches += _shuffled(cut, random)
        return batches


def _in_order(rows: np.ndarray, lengths: np.ndarray, limits: BatchLimits) -> list[np.ndarray]:
    batches = []
    while len(rows):
        batch, rows = np.split(rows, [limits.fitting(lengths[rows[: limits.tokens]])])
        batches.append(batch)
    return batches


class Buckets(Batching):
    """Buckets both sides' lengths on a floating-point scale, as Wan et al. (2020) do.

    A batch starts in a bucket sampled in proportion to its size, and is filled from the nearest buckets. Unlike the
    authors' code, this counts tokens by the true lengths, so that a batch never exceeds `batch_tokens`.

    Args:
        mantissa_bits: The bucket resolution: each doubling of length is divided into `2 ** mantissa_bits` buckets.
    """

    def __init__(self, mantissa_bits: NonNegative[int] = 2) -> None:
        self.mantissa_bits = mantissa_bits

    def round_down(self, lengths: np.ndarray) -> np.ndarray:
        """Return the lower bound of each length's bucket."""
        dropped = (np.log2(lengths).astype(int) - self.mantissa_bits).clip(min=0)
        return lengths >> dropped << dropped

    def cut(self, lengths: np.ndarray, limits: BatchLimits, random: np.random.Generator | None) -> list[np.ndarray]:
        bounds, bucket, unused = np.unique(self.round_down(lengths), axis=0, return_inverse=True, return_counts=True)
        order = np.argsort(bucket, kind="stable")
        ends = unused.cumsum()
        longer = lengths.max(1)
        batches = []
        while unused.any():
            current = unused.argmax() if random is None else random.choice(len(unused), p=unused / unused.sum())
            batch = order[:0]
            corner = bounds[current]
            while unused[current]:
                waiting = order[ends[current] - unused[current] : ends[current]][: limits.tokens]
                count = limits.fitting(longer[waiting], len(batch), longer[batch].max(initial=0))
                batch = np.r_[batch, waiting[:count]]
                corner = np.maximum(corner, bounds[current])
                unused[current] -= count
                if unused[current]:
                    break
                current = np.where(unused > 0, abs(bounds - corner).sum(1), np.inf).argmin()
            batches.append(batch)
        return _shuffled(batches, random)


class Competence(Part):
    """Competence-based curriculum learning (Platanios et al. 2019): train on a growing share of the easiest examples.

    Args:
        difficulty: How examples are ranked: by source `length`, or `rarity` (summed negative log token frequencies).
        steps: The length of the curriculum in steps. After it, all examples are sampled.
        start: The initial competence: the share of the examples that can be sampled in the first step.
    """

    def __init__(
        self,
        difficulty: Literal["length", "rarity"] = "rarity",
        steps: Positive[int] = 1000,
        start: Annotated[float, Range(gt=0, le=1)] = 0.01,
    ) -> None:
        self.difficulty, self.steps, self.start = difficulty, steps, start

    def share(self, step: int) -> float:
        """Return the competence: the share of examples that can be sampled after `step` steps. It has 100 stages."""
        if step >= self.steps:
            return 1.0
        step -= step % max(1, self.steps // _COMPETENCE_UPDATES)
        return math.sqrt(step * (1 - self.start**2) / self.steps + self.start**2)

    def difficulties(self, store: "TokenStore") -> np.ndarray:
        """Return each line's difficulty score. Higher is harder."""
        if self.difficulty == "length":
            return store.lengths
        surprisal = -np.log(store.counts.clip(min=1) / len(store.ids)).astype(np.float32)
        return np.add.reduceat(surprisal[store.ids], store.lengths.cumsum() - store.lengths)

    def restrict(self, weights: np.ndarray, dataset: "Dataset", share: float) -> np.ndarray:
        """Return the sampling weights of `dataset.indices`, with 0 for all but the easiest `share` of those in use."""
        order = np.argsort(self.difficulties(dataset.stores[0])[dataset.indices], kind="stable")
        in_use = weights > 0 if dataset.repeats is None else weights * dataset.repeats > 0
        order = order[in_use[order]]
        weights = weights.copy()
        weights[order[max(1, int(len(order) * share)) :]] = 0
        return weights


@dataclass(eq=False)
class RowWeights:
    """The rows' sampling weights, in effect from a given `step` of an epoch onwards.

    Attributes:
        values: A weight for each row, or None if all weigh the same.
        step: The number of steps of the epoch before these weights take effect.
        earlier: The weights in effect before `step`. They are dropped once `seen` has been computed from them.
        seen: How often each example was sampled before `step`.
    """

    values: np.ndarray | None = None
    step: int = 0
    earlier: "RowWeights | None" = None
    seen: Any = 0


@dataclass
class TokenBatchSampler:
    """Cuts every epoch of a dataset into the same number of batches, as Lightning requires.

    If the number of batches is random, it is fixed at the maximum of a few trial epochs. An epoch with fewer batches
    has its largest ones split, and an epoch with more is resampled.

    Attributes:
        dataset: The training examples.
        transforms: The transforms that are applied to the dataset in each epoch.
        limits: The most tokens and rows in a batch.
        multiple: The number of batches in one optimizer step, over all ranks.
        batching: How examples are grouped, if not by `batch_by_length`.
        shuffle: Whether the order is random, or that of the files.
        last_batch: Whether to `keep`, `drop` or `refuse` an epoch's incomplete last step.
    """

    dataset: "Dataset"
    transforms: Sequence["Transform"]
    limits: BatchLimits
    multiple: int
    batching: Batching | None
    shuffle: bool
    last_batch: LastBatch

    @cached_property
    def length(self) -> int:
        """The number of batches in an epoch, summed over all ranks."""
        varies = self.batching or self.transforms or self.dataset.repeats is not None or self.last_batch == "drop"
        count = max(len(self._draw(np.random.default_rng(trial))[1]) for trial in range(_TRIALS if varies else 1))
        return count + -count % self.multiple

    def epoch(self, random: np.random.Generator) -> tuple["Dataset", list[np.ndarray]]:
        """Return an epoch's transformed dataset, and the indices of each of its batches."""
        for _ in range(_REDRAWS):
            dataset, batches = self._draw(random)
            if len(batches) <= self.length:
                break
        return dataset, _split_largest(batches[: self.length], self.length)

    def weighted(
        self, dataset: "Dataset", weights: np.ndarray, random: np.random.Generator, taken: int = 0, seen: Any = 0
    ) -> list[np.ndarray]:
        """Fill an epoch with examples that are drawn in proportion to `weights`, one for each of `dataset.indices`.

        The examples with the greatest weight are seen at least as often as in an epoch without weights.
        Mid-epoch, after `taken` batches in which each example was drawn `seen` times, the rest makes up the shortfall.
        """
        usual = np.ones(len(weights)) if dataset.repeats is None else dataset.repeats
        require((usual * weights).any(), "The sampling weights leave nothing to train on. Give some row more than 0.")
        repeats = usual * weights / weights[usual > 0].max()
        tokens = self._padded_lengths(dataset, dataset.indices)
        if self.limits.rows:
            tokens = tokens.clip(min=self.limits.tokens // self.limits.rows)
        scale = (usual @ tokens) / (repeats @ tokens)
        min_scale = 1.0
        length = self.length - taken
        if taken:
            repeats = (repeats * scale - seen).clip(min=1e-6 * repeats)
            scale = length / self.length * (usual @ tokens) / (repeats @ tokens)
            min_scale = (self._step_rows + 0.5) / repeats.sum()
        for _ in range(_REDRAWS):
            indices = self._full_steps(_repeated(dataset.indices, repeats * max(scale, min_scale), random), random)
            batches = self._cut(dataset, indices, random)
            if len(batches) <= length:
                break
            scale *= length / len(batches)
        return [indices[:0]] * taken + _split_largest(batches[:length], length)

    def _draw(self, random: np.random.Generator) -> tuple["Dataset", list[np.ndarray]]:
        dataset = self.dataset
        for transform in self.transforms:
            dataset = transform(dataset, random)
        indices = dataset.indices if dataset.repeats is None else _repeated(dataset.indices, dataset.repeats, random)
        require(len(indices), "The corpus weights leave nothing to train on. Raise --data.weights.")
        if self.last_batch != "keep":
            spare = len(indices) % self._step_rows
            require(
                len(indices) >= self._step_rows and not (spare and self.last_batch == "refuse"),
                f"{len(indices):,} examples leave a last step of {spare}, where a full one has {self._step_rows}. "
                f"Change --data.batch_size, or --data.last_batch from {self.last_batch}.",
            )
        return dataset, self._cut(dataset, self._full_steps(indices, random), random)

    @property
    def _step_rows(self) -> int:
        return (self.limits.rows or 1) * self.multiple

    def _full_steps(self, indices: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Drop the examples that do not fill a step, unless `last_batch` keeps them."""
        if self.last_batch == "keep":
            return indices
        spare = len(indices) % self._step_rows
        if self.shuffle:
            return np.delete(indices, random.choice(len(indices), spare, replace=False))
        return indices[: len(indices) - spare]

    def _padded_lengths(self, dataset: "Dataset", indices: np.ndarray) -> np.ndarray:
        sides = dataset.lengths(indices)
        return self.limits.padded(np.maximum(sides[0], sides[-1]))

    def _cut(self, dataset: "Dataset", indices: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
        if self.batching is None:
            lengths = self._padded_lengths(dataset, indices)
            batches = batch_by_length(lengths, self.limits.tokens, self.limits.rows, self.multiple, random)
        else:
            indices = random.permutation(indices) if self.shuffle else indices
            lengths = self.limits.padded(np.stack(dataset.lengths(indices), 1))
            batches = self.batching.cut(lengths, self.limits, random if self.shuffle else None)
        return [indices[batch] for batch in batches]


def _repeated(indices: np.ndarray, repeats: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Repeat each index by systematic sampling, so that each count, and their total, is within 1 of `repeats`."""
    order = random.permutation(len(indices))
    counts = np.empty(len(indices), int)
    counts[order] = np.diff((repeats[order].cumsum() + random.random()).astype(int), prepend=0)
    return indices.repeat(counts)


def _split_largest(batches: list[np.ndarray], count: int) -> list[np.ndarray]:
    """Make `count` batches, in the same order, by splitting the largest."""
    parts = [1] * len(batches)
    heap = [(-float(len(batch)), number) for number, batch in enumerate(batches)]
    heapq.heapify(heap)
    for _ in range(count - len(batches)):
        number = heap[0][1]
        parts[number] += 1
        heapq.heapreplace(heap, (-len(batches[number]) / parts[number], number))
    return [part for batch, pieces in zip(batches, parts, strict=True) for part in np.array_split(batch, pieces)]
