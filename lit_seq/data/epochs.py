"""Which training examples an epoch holds, and in which batches."""

import functools
import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lit_seq.data.batching import Batching, Capacity
from lit_seq.data.curriculum import Competence
from lit_seq.data.plan import BatchPlan
from lit_seq.data.store import TokenStore
from lit_seq.errors import require

LastBatch = Literal["keep", "drop", "refuse"]
Resample = Callable[[np.random.Generator], list[TokenStore]]

_TRIALS = 3
_REDRAWS = 20
_BATCHES_PER_COMPETENCE = 16


@dataclass
class Epochs:
    """Lays out every epoch in the same number of batches, as Lightning requires.

    Where chance decides how many batches the examples make, the number is the greatest of a few trials. An epoch
    with fewer has its largest batches split, and one with more is drawn again.

    Attributes:
        stores: Each side's lines.
        rows: The lines that pass the filters.
        capacity: What a batch may hold.
        longest: Longer lines are cut to this many tokens.
        multiple: The batches in one optimizer step, over all ranks.
        batching: How examples are grouped, if not by a `BatchPlan`.
        shuffle: Whether the order is random, or that of the files.
        last_batch: What becomes of examples that do not fill a step.
        repeats: How often each of `rows` is seen in an epoch, on average.
        joined: Returns the epoch from which each of `rows` takes part. Those of epoch 0 set an epoch's size.
        curriculum: Keeps hard examples out of the early steps.
        resample: Returns the stores with other subwords, or some lines rewritten.
    """

    stores: list[TokenStore]
    rows: np.ndarray
    capacity: Capacity
    longest: int
    multiple: int
    batching: Batching | None
    shuffle: bool
    last_batch: LastBatch
    repeats: np.ndarray | None
    joined: Callable[[], np.ndarray | None]
    curriculum: Competence | None
    resample: Resample | None

    @functools.cached_property
    def length(self) -> int:
        """The batches of all ranks in an epoch."""
        if self.batching or self.resample or self.repeats is not None or self.last_batch == "drop":
            count = max(len(self._draw(0, np.random.default_rng(trial))[1]) for trial in range(_TRIALS))
            return count + -count % self.multiple
        return len(self._plan(self.stores, self._pool(0, np.random.default_rng(0)), self.multiple))

    def lay_out(self, epoch: int, random: np.random.Generator) -> tuple[list[TokenStore], Sequence[np.ndarray]]:
        """Return the stores of an epoch, and the rows of each of its batches."""
        length = self.length
        for _ in range(_REDRAWS):
            stores, batches = self._draw(epoch, random)
            if len(batches) <= length:
                break
        step = epoch * length // self.multiple
        if self.curriculum and step < self.curriculum.steps:
            return stores, self._easiest_first(self.curriculum, stores, np.concatenate(batches), step, random)
        return stores, _split_largest(batches[:length], length)

    def _draw(self, epoch: int, random: np.random.Generator) -> tuple[list[TokenStore], list[np.ndarray]]:
        stores = self.resample(random) if self.resample else self.stores
        return stores, self._cut(stores, self._pool(epoch, random), random, self.multiple)

    def _pool(self, epoch: int, random: np.random.Generator) -> np.ndarray:
        """Return the examples of an epoch, each as often as it occurs there."""
        repeats, rows = self.repeats, self.rows
        if (joined := self.joined()) is not None and joined.any():
            repeats = np.ones(len(rows)) if repeats is None else repeats
            size, repeats = repeats[joined == 0].sum(), repeats * (joined <= epoch)
            repeats = repeats * (size / repeats.sum())
        if repeats is not None:  # systematic sampling in a random order: each count, and the total, is within 1
            order, counts = random.permutation(len(rows)), np.empty(len(rows), int)
            counts[order] = np.diff((repeats[order].cumsum() + random.random()).astype(int), prepend=0)
            rows = rows.repeat(counts)
            require(len(rows), "The corpus weights leave nothing to train on. Raise --data.weights.")
        if self.last_batch == "keep":
            return rows
        step = (self.capacity.rows or 1) * self.multiple
        spare = len(rows) % step
        require(
            len(rows) >= step and not (spare and self.last_batch == "refuse"),
            f"{len(rows):,} examples leave a last step of {spare}, where a full one has {step}. "
            f"Change --data.batch_size, or --data.last_batch from {self.last_batch}.",
        )
        return np.delete(rows, random.choice(len(rows), spare, False)) if self.shuffle else rows[: len(rows) - spare]

    def _plan(self, stores: list[TokenStore], rows: np.ndarray, multiple: int) -> BatchPlan:
        lengths = np.maximum(stores[0].lengths, stores[-1].lengths)[rows].clip(max=self.longest)
        return BatchPlan(self.capacity.padded(lengths), self.capacity.tokens, multiple, self.capacity.rows)

    def _cut(
        self, stores: list[TokenStore], rows: np.ndarray, random: np.random.Generator, multiple: int = 1
    ) -> list[np.ndarray]:
        if self.batching is None:
            return [rows[batch] for batch in self._plan(stores, rows, multiple).batches(random)]
        rows = random.permutation(rows) if self.shuffle else rows
        lengths = self.capacity.padded(np.stack([store.lengths[rows] for store in stores], 1).clip(max=self.longest))
        return [rows[batch] for batch in self.batching.cut(lengths, self.capacity, random if self.shuffle else None)]

    def _easiest_first(
        self, curriculum: Competence, stores: list[TokenStore], rows: np.ndarray, step: int, random: np.random.Generator
    ) -> list[np.ndarray]:
        """Draw a few batches at a time, evenly from the examples within the competence at the first of them."""
        judged = stores if len(stores[0]) > len(self.stores[0]) else self.stores  # an epoch may bring more lines
        rows = rows[np.argsort(curriculum.difficulties(judged[0])[rows], kind="stable")]
        batches: list[np.ndarray] = []
        while len(batches) < self.length:
            within = max(1, int(len(rows) * curriculum.share(step + len(batches) // self.multiple)))
            count = min(within, -(-len(rows) * _BATCHES_PER_COMPETENCE // self.length))
            batches += self._cut(stores, rows[random.choice(within, count, replace=False)], random)
        return batches[: self.length]


def _split_largest(batches: list[np.ndarray], count: int) -> list[np.ndarray]:
    """Make `count` batches, in the same order, by splitting the largest."""
    parts = [1] * len(batches)
    heap = [(-float(len(batch)), number) for number, batch in enumerate(batches)]
    heapq.heapify(heap)
    for _ in range(count - len(batches)):
        number = heap[0][1]
        parts[number] += 1
        heapq.heapreplace(heap, (-len(batches[number]) / parts[number], number))
    return [
        part
        for batch, n in zip(batches, parts, strict=True)
        for part in (np.array_split(batch, n) if n > 1 else [batch])
    ]
