"""Other ways than the usual `BatchPlan` to cut an epoch's examples into batches."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from lit_seq.batch import Batch
from lit_seq.errors import require_not_negative, require_positive
from lit_seq.part import Part


class Capacity(NamedTuple):
    """What a batch may hold: `tokens` on either side, padding included, in at most `rows` examples.

    With `fixed_shapes`, batches are padded to one of a few lengths, and to all the rows that fit at that length.
    """

    tokens: int
    rows: int | None = None
    fixed_shapes: bool = False

    def padded(self, lengths: np.ndarray) -> np.ndarray:
        """Return the room that lines take: with fixed shapes, the next of 8, 10, 12, 14, 16, 20, 24, 28, 32, 40..."""
        if not self.fixed_shapes:
            return lengths
        lengths = lengths.clip(min=8)
        step = 2 ** (np.ceil(np.log2(lengths)).astype(lengths.dtype) - 3)
        return (lengths + -lengths % step).clip(max=self.tokens)

    def filled(self, batch: Batch) -> Batch:
        """Return a batch in its fixed shape, if it is to have one."""
        if not self.fixed_shapes:
            return batch
        longest = max(side.shape[1] for side in (batch.targets, batch.source) if side is not None)
        length = int(self.padded(np.array(longest)))
        return batch.filled_to(min(self.tokens // length, self.rows or self.tokens), length)

    def fitting(self, lengths: np.ndarray, taken: int = 0, longest: int = 0) -> int:
        """Count the leading `lengths` that fit beside `taken` examples. An empty batch takes at least one."""
        lengths = lengths[: (self.rows or self.tokens) - taken]
        sizes = np.maximum.accumulate(lengths.clip(min=longest)) * (taken + np.arange(1, len(lengths) + 1))
        return max(int((sizes <= self.tokens).sum()), int(taken == 0))


class Batching(Part, ABC):
    """A way to group examples."""

    @abstractmethod
    def cut(self, lengths: np.ndarray, capacity: Capacity, random: np.random.Generator | None) -> list[np.ndarray]:
        """Return each batch's indices into `lengths` (N, sides), whose order is already that of the epoch."""


class Windows(Batching):
    """Sorts by target length within a window of a few batches, as in Bahdanau et al. (2015).

    Args:
        batches: The size of a window. With 1, nothing is sorted.
    """

    def __init__(self, batches: int = 12) -> None:
        require_positive(batches=batches)
        self.batches = batches

    def cut(self, lengths: np.ndarray, capacity: Capacity, random: np.random.Generator | None) -> list[np.ndarray]:
        longer, rows = lengths.max(1), np.arange(len(lengths))
        if self.batches == 1:
            return _in_order(rows, longer, capacity)
        size = self.batches * (capacity.rows or max(1, int(capacity.tokens / longer.mean())))
        batches: list[np.ndarray] = []
        for window in np.split(rows, range(size, len(rows), size)):
            cut = _in_order(window[np.argsort(lengths[window, -1], kind="stable")], longer, capacity)
            batches += cut if random is None else [cut[turn] for turn in random.permutation(len(cut))]
        return batches


def _in_order(rows: np.ndarray, lengths: np.ndarray, capacity: Capacity) -> list[np.ndarray]:
    batches = []
    while len(rows):
        batch, rows = np.split(rows, [capacity.fitting(lengths[rows[: capacity.tokens]])])
        batches.append(batch)
    return batches


class Buckets(Batching):
    """Buckets both sides' lengths on a floating-point scale, as Wan et al. (2020) do.

    A batch starts in a bucket drawn by its size, and is filled from the nearest ones. Unlike their code, this
    budgets with true lengths, so that a batch never exceeds `batch_tokens`.

    Args:
        mantissa_bits: Each doubling of length has 2 to this power buckets.
    """

    def __init__(self, mantissa_bits: int = 2) -> None:
        require_not_negative(mantissa_bits=mantissa_bits)
        self.mantissa_bits = mantissa_bits

    def round_down(self, lengths: np.ndarray) -> np.ndarray:
        """Return the lower bound of each length's bucket."""
        dropped = (np.log2(lengths).astype(int) - self.mantissa_bits).clip(min=0)
        return lengths >> dropped << dropped

    def cut(self, lengths: np.ndarray, capacity: Capacity, random: np.random.Generator | None) -> list[np.ndarray]:
        bounds, bucket, left = np.unique(self.round_down(lengths), axis=0, return_inverse=True, return_counts=True)
        order, ends, longer = np.argsort(bucket, kind="stable"), left.cumsum(), lengths.max(1)
        batches = []
        while left.any():
            at = left.argmax() if random is None else random.choice(len(left), p=left / left.sum())
            batch, corner = order[:0], bounds[at]
            while left[at]:
                waiting = order[ends[at] - left[at] : ends[at]][: capacity.tokens]
                count = capacity.fitting(longer[waiting], len(batch), longer[batch].max(initial=0))
                batch, corner = np.r_[batch, waiting[:count]], np.maximum(corner, bounds[at])
                left[at] -= count
                if left[at]:
                    break
                at = np.where(left > 0, abs(bounds - corner).sum(1), np.inf).argmin()
            batches.append(batch)
        return batches if random is None else [batches[turn] for turn in random.permutation(len(batches))]
