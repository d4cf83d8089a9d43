"""Which examples go into which batch."""

import heapq
from collections.abc import Iterator, Sequence

import numpy as np


class BatchPlan:
    """Cuts examples, sorted by length, into batches whose padded size stays within a budget.

    The cuts depend on the lengths alone. An epoch shuffles only examples of equal length and the order of the
    batches, so every epoch has the same number of batches, as Lightning requires.

    Args:
        lengths: Each example's length; for a pair, that of its longer side.
        budget: The most that rows times the longest length may be. A longer example has a batch to itself.
        multiple: The number of batches is made a multiple of this by splitting the largest, or else by empty ones.
        most_rows: The most examples in a batch.
    """

    def __init__(self, lengths: np.ndarray, budget: int, multiple: int = 1, most_rows: int | None = None) -> None:
        self._lengths = lengths.astype(np.min_scalar_type(lengths.max()))  # narrow integers sort by radix
        ordered = np.sort(self._lengths, kind="stable")
        spans = []  # as (-rows, start), so that a heap gives the largest
        end = len(ordered)
        while end:
            rows = min(max(1, budget // int(ordered[end - 1])), most_rows or end, end)
            end -= rows
            spans.append((-rows, end))
        heapq.heapify(spans)
        while len(spans) % multiple:
            negative, start = heapq.heappop(spans)
            half = (1 - negative) // 2
            heapq.heappush(spans, (-half, start))
            heapq.heappush(spans, (negative + half, start + half))
        self._spans = sorted((start, start - negative) for negative, start in spans)

    def __len__(self) -> int:
        return len(self._spans)

    def batches(self, random: np.random.Generator | None = None) -> Sequence[np.ndarray]:
        """Return each batch's indices into `lengths`: shuffled by `random`, or else from short to long."""
        order = np.arange(len(self._lengths)) if random is None else random.permutation(len(self._lengths))
        order = order[np.argsort(self._lengths[order], kind="stable")]
        turns = range(len(self)) if random is None else random.permutation(len(self))
        return [order[slice(*self._spans[turn])] for turn in turns]


def length_batches(lengths: list[int], budget: int, most_rows: int | None = None) -> Iterator[list[int]]:
    """Yield the indices of lines of similar length, as many at a time as fit the budget."""
    if lengths:
        yield from (rows.tolist() for rows in BatchPlan(np.array(lengths), budget, most_rows=most_rows).batches())
