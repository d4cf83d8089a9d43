"""The margin loss with the hardest negatives (Wieting and Gimpel 2018). All vectors here have length 1."""

from collections.abc import Hashable, Sequence

import numpy as np
import torch
from torch import Tensor

NO_NEGATIVE = -1
_COSINES_AT_ONCE = 2**21


def mega_batch_size(batches_done: int, most: int, anneal: int) -> int:
    """Return how many batches are pooled: one more for every `anneal` of the whole run, or `most` if that is 0."""
    return min(most, 1 + batches_done // anneal) if anneal else most


def number_texts(sources: Sequence[Hashable], targets: Sequence[Hashable]) -> np.ndarray:
    """Return a number (N, 2) for each side of each pair, equal for equal texts."""
    numbers: dict[Hashable, int] = {}
    return np.array([[numbers.setdefault(text, len(numbers)) for text in side] for side in (sources, targets)]).T


def hardest_negatives(sources: Tensor, targets: Tensor, texts: np.ndarray) -> Tensor:
    """Find the wrong target that is closest to each source, and the wrong source that is closest to each target.

    Args:
        sources: (N, D)
        targets: (N, D)
        texts: (N, 2) From `number_texts`. Pairs that have a text in common are not each other's negatives.

    Returns:
        (N, 2) on the host: the rows of the wrong source and of the wrong target, or `NO_NEGATIVE`.
    """
    repeated = np.flatnonzero((np.bincount(texts.ravel())[texts] > 1).any(1))
    negatives = torch.empty(len(texts), 2, dtype=torch.long)
    size = max(1, _COSINES_AT_ONCE // len(texts))
    for start in range(0, len(texts), size):
        block = slice(start, start + size)
        rows, columns = _related(texts, repeated[(start <= repeated) & (repeated < block.stop)], repeated)
        for side, (anchors, candidates) in enumerate([(targets, sources), (sources, targets)]):
            cosines = (anchors[block] @ candidates.T).float()
            cosines.diagonal(start).fill_(-torch.inf)
            cosines[rows - start, columns] = -torch.inf
            closest = _argmax(cosines)
            negatives[block, side] = closest.where(cosines.gather(1, closest[:, None])[:, 0] > -torch.inf, NO_NEGATIVE)
    return negatives


def _related(texts: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each (row, column) whose pairs have a text in common."""
    shared = [texts[rows, one, None] == texts[columns, other] for one in (0, 1) for other in (0, 1)]
    row, column = np.nonzero(np.logical_or.reduce(shared))
    return rows[row], columns[column]


def _argmax(values: Tensor) -> Tensor:
    """On the CPU, torch's own takes longer than the matrix product before it."""
    return torch.from_numpy(values.numpy().argmax(1)) if values.device.type == "cpu" else values.argmax(1)


def advantages(sources: Tensor, targets: Tensor, wrong_sources: Tensor, wrong_targets: Tensor) -> Tensor:
    """Return by how much (N, 2) each pair's cosine exceeds that with its wrong source and with its wrong target."""
    wrong = torch.stack([(wrong_sources * targets).sum(1), (sources * wrong_targets).sum(1)], dim=1)
    return (sources * targets).sum(1, keepdim=True) - wrong


def margin_losses(advantages: Tensor, margin: float) -> Tensor:
    """Return each pair's loss (N,)."""
    return (margin - advantages).relu().sum(1)
