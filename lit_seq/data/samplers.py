"""Which examples an epoch holds, and in which batches. Only their lengths and weights count here."""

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
        max_tokens: The most that rows times the longest length may be. A longer example has a batch to itself.
        max_rows: The most examples in a batch.
        multiple: The number of batches is made a multiple of this by splitting the largest, or else by empty ones.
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
    """`batch_by_length`, for lists."""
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
        """Count the leading `lengths` that fit beside `taken` examples. An empty batch takes at least one."""
        lengths = lengths[: (self.rows or self.tokens) - taken]
        sizes = np.maximum.accumulate(lengths.clip(min=longest)) * (taken + np.arange(1, len(lengths) + 1))
        return max(int((sizes <= self.tokens).sum()), int(taken == 0))


class Batching(Part, ABC):
    """A way to group examples."""

    @abstractmethod
    def cut(self, lengths: np.ndarray, limits: BatchLimits, random: np.random.Generator | None) -> list[np.ndarray]:
        """Return each batch's indices into `lengths` (N, sides), whose order is already that of the epoch."""


class Windows(Batching):
    """Sorts by target length within a window of a few batches, as in Bahdanau et al. (2015).

    Args:
        batches: The size of a window. With 1, nothing is sorted.
    """

    def __init__(self, batches: Positive[int] = 12) -> None:
        self.batches = batches

    def cut(self, lengths: np.ndarray, limits: BatchLimits, random: np.random.Generator | None) -> list[np.ndarray]:
        longer, rows = lengths.max(1), np.arange(len(lengths))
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

    A batch starts in a bucket drawn by its size, and is filled from the nearest ones. Unlike their code, this
    budgets with true lengths, so that a batch never exceeds `batch_tokens`.

    Args:
        mantissa_bits: Each doubling of length has 2 to this power buckets.
    """

    def __init__(self, mantissa_bits: NonNegative[int] = 2) -> None:
        self.mantissa_bits = mantissa_bits

    def round_down(self, lengths: np.ndarray) -> np.ndarray:
        """Return the lower bound of each length's bucket."""
        dropped = (np.log2(lengths).astype(int) - self.mantissa_bits).clip(min=0)
        return lengths >> dropped << dropped

    def cut(self, lengths: np.ndarray, limits: BatchLimits, random: np.random.Generator | None) -> list[np.ndarray]:
        bounds, bucket, left = np.unique(self.round_down(lengths), axis=0, return_inverse=True, return_counts=True)
        order, ends, longer = np.argsort(bucket, kind="stable"), left.cumsum(), lengths.max(1)
        batches = []
        while left.any():
            at = left.argmax() if random is None else random.choice(len(left), p=left / left.sum())
            batch, corner = order[:0], bounds[at]
            while left[at]:
                waiting = order[ends[at] - left[at] : ends[at]][: limits.tokens]
                count = limits.fitting(longer[waiting], len(batch), longer[batch].max(initial=0))
                batch, corner = np.r_[batch, waiting[:count]], np.maximum(corner, bounds[at])
                left[at] -= count
                if left[at]:
                    break
                at = np.where(left > 0, abs(bounds - corner).sum(1), np.inf).argmin()
            batches.append(batch)
        return _shuffled(batches, random)


class Competence(Part):
    """The competence curriculum (Platanios et al. 2019): train on the easiest examples, and on a growing share.

    Args:
        difficulty: A source's `length`, or its `rarity`: the sum of its tokens' negative log frequencies.
        steps: The step from which all examples take part.
        start: The share that takes part in the first step.
    """

    def __init__(
        self,
        difficulty: Literal["length", "rarity"] = "rarity",
        steps: Positive[int] = 1000,
        start: Annotated[float, Range(gt=0, le=1)] = 0.01,
    ) -> None:
        self.difficulty, self.steps, self.start = difficulty, steps, start

    def share(self, step: int) -> float:
        """Return the share of the examples that may be drawn after `step` steps. It grows in a hundred stages."""
        if step >= self.steps:
            return 1.0
        step -= step % max(1, self.steps // _COMPETENCE_UPDATES)
        return math.sqrt(step * (1 - self.start**2) / self.steps + self.start**2)

    def difficulties(self, store: "TokenStore") -> np.ndarray:
        """Return a number for each line, greater for a harder one."""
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
    """The sampling weights that hold from a `step` of an epoch on.

    Attributes:
        values: A weight for each row, or None if all weigh the same.
        step: The steps of the epoch that came before.
        earlier: The weights of those steps, until `seen` has been counted from them.
        seen: How often each example was drawn in those steps.
    """

    values: np.ndarray | None = None
    step: int = 0
    earlier: "RowWeights | None" = None
    seen: Any = 0


@dataclass
class TokenBatchSampler:
    """Cuts every epoch of a dataset into the same number of batches, as Lightning requires.

    Where chance decides how many batches the examples make, the number is the greatest of a few trials. An epoch
    with fewer has its largest batches split, and one with more is drawn again.

    Attributes:
        dataset: The training examples.
        transforms: What varies them in each epoch.
        limits: What a batch may hold.
        multiple: The batches in one optimizer step, over all ranks.
        batching: How examples are grouped, if not by `batch_by_length`.
        shuffle: Whether the order is random, or that of the files.
        last_batch: What becomes of examples that do not fill a step.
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
        """The batches of all ranks in an epoch."""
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
        If `taken` batches are over, in which each example was `seen` so often, the rest makes up what is missing.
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
