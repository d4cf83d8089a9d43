"""Scores how well each pair is aligned, with embedders trained on the corpus itself, noise and all.

No pair is scored by an embedder that has seen it. A misaligned pair therefore scores as a random pairing does,
and we can make any number of those to compare it with.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from lit_seq.cleaning.misalignment import choose_threshold
from lit_seq.data.store import TokenStore
from lit_seq.kernels.matmul import fast_matmul
from lit_seq.messages import is_watched

SHIFTS = (-2, -1, 1, 2)

_FOLDS = 4
_EPOCHS = (2, 3)  # in each round
_FEWEST_STEPS = 40
_LEAST_TRUSTED = 0.2
_MOST_TRAINED = 100_000
_DIM = 256
_BATCH = 512
_INITIAL_SD = 0.01
_LEARNING_RATE = 0.01
_TEMPERATURE = 0.15
_HUBNESS_SAMPLE = 1000
_LENGTH_WEIGHT = 0.1
_RANDOM_PAIRINGS = 10_000
_PAIRS_AT_ONCE = 2048


class Alignment(NamedTuple):
    """What the embedders make of N pairs.

    Attributes:
        scores: (N,) The share of random pairings that are less alike.
        prefers_neighbour: (N, len(SHIFTS)) Whether the source is more like the target that many lines further on.
    """

    scores: np.ndarray
    prefers_neighbour: np.ndarray


def score_alignment(stores: Sequence[TokenStore], rows: np.ndarray, groups: np.ndarray, seed: int) -> Alignment:
    """Learn from the pairs `rows`, and score them.

    Args:
        stores: The sources and the targets, in one vocabulary.
        rows: Which of their lines to use.
        groups: A random number for each of `rows`, equal for equal sources, which are held out together.
        seed: Decides the embedders' start, their batches and the random pairings.
    """
    folds = np.unique(groups, return_inverse=True)[1] % _FOLDS
    scores, prefers_neighbour = np.ones(len(rows)), np.zeros((len(rows), len(SHIFTS)), bool)

    def score_fold(trusted: np.ndarray, epochs: int, fold: int) -> None:
        held, random = folds == fold, np.random.default_rng([seed, epochs, fold])
        embedder = _Embedder(stores, random.permutation(rows[trusted & ~held])[:_MOST_TRAINED], epochs, random)
        scores[held] = embedder.score(rows[held])
        if epochs == _EPOCHS[-1]:
            prefers_neighbour[held] = embedder.prefers_neighbour(rows[held])

    bar = tqdm(desc="Learning", total=len(_EPOCHS) * _FOLDS, leave=False, delay=2, disable=not is_watched())
    with fast_matmul(), _a_thread_per_fold() as pool, bar:
        for epochs in _EPOCHS:  # the second round learns only from what the first believes
            trusted = scores >= min(max(choose_threshold(scores), 0.5), np.quantile(scores, 1 - _LEAST_TRUSTED))
            for _ in pool.map(functools.partial(score_fold, trusted, epochs), np.unique(folds)):
                bar.update()
    return Alignment(scores, prefers_neighbour)


@contextlib.contextmanager
def _a_thread_per_fold() -> Iterator[ThreadPoolExecutor]:
    """Threads that share these small steps wait for each other, which takes ten times as long on a busy machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with ThreadPoolExecutor(min(threads, _FOLDS)) as pool:
            yield pool
    finally:
        torch.set_num_threads(threads)


class _Embedder:
    """Averaged subword vectors, learned from the pairs `rows`.

    The loss is a softmax over the batch. A margin to the hardest negative needs several times the steps.
    """

    def __init__(
        self, stores: Sequence[TokenStore], rows: np.ndarray, epochs: int, random: np.random.Generator
    ) -> None:
        self._stores, self._random = stores, random
        self._table = torch.from_numpy(random.standard_normal((len(stores[0].counts), _DIM), np.float32) * _INITIAL_SD)
        self._fit(rows, epochs)
        self._sample = self._embed(rows[:_HUBNESS_SAMPLE], rows[:_HUBNESS_SAMPLE])
        ratios = self._length_ratios(rows, rows)
        self._median_ratio = np.median(ratios)
        self._median_deviation = max(np.median(abs(ratios - self._median_ratio)), 0.05)

    def _embed(self, source_rows: np.ndarray, target_rows: np.ndarray) -> tuple[Tensor, ...]:
        padded = [store.padded(rows) for store, rows in zip(self._stores, (source_rows, target_rows), strict=True)]
        ids, lengths = torch.cat([ids[mask] for ids, mask in padded]), torch.cat([mask.sum(1) for _, mask in padded])
        vectors = nn.functional.embedding_bag(ids, self._table, lengths.cumsum(0) - lengths, mode="sum")
        return nn.functional.normalize(vectors, dim=1).chunk(2)

    def _length_ratios(self, source_rows: np.ndarray, target_rows: np.ndarray) -> np.ndarray:
        return np.log(self._stores[0].lengths[source_rows] / self._stores[1].lengths[target_rows])

    @torch.enable_grad()
    def _fit(self, rows: np.ndarray, epochs: int) -> None:
        per_epoch = -(-len(rows) // _BATCH)
        epochs = max(epochs, -(-_FEWEST_STEPS // per_epoch))
        batches = [each for _ in range(epochs) for each in np.array_split(self._random.permutation(rows), per_epoch)]
        optimizer = torch.optim.Adam([self._table.requires_grad_()], fused=True)
        for step, batch in enumerate(batches):
            sources, targets = self._embed(batch, batch)
            logits = sources / _TEMPERATURE @ targets.T
            (-logits.log_softmax(0).trace() - logits.log_softmax(1).trace()).backward()
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / len(batches))
            optimizer.step()
            optimizer.zero_grad()
        self._table.requires_grad_(False)

    def _similarity(self, source_rows: np.ndarray, target_rows: np.ndarray) -> np.ndarray:
        """Return the cosines, less each sentence's hubness (its similarity to any other) and a length penalty."""
        similarity = np.empty(len(source_rows))
        for start in range(0, len(similarity), _PAIRS_AT_ONCE):
            block = slice(start, start + _PAIRS_AT_ONCE)
            sides = self._embed(source_rows[block], target_rows[block])
            hubness = [
                (own / _TEMPERATURE @ other.T).logsumexp(1)
                for own, other in zip(sides, self._sample[::-1], strict=True)
            ]
            similarity[block] = ((sides[0] * sides[1]).sum(1) - _TEMPERATURE * (hubness[0] + hubness[1]) / 2).numpy()
        deviations = (self._length_ratios(source_rows, target_rows) - self._median_ratio) / self._median_deviation
        return similarity - _LENGTH_WEIGHT * np.log1p((deviations / 4) ** 2)

    def score(self, rows: np.ndarray) -> np.ndarray:
        """Return `Alignment.scores` for pairs that were not learned from."""
        sources, targets = self._random.choice(rows, (2, _RANDOM_PAIRINGS))
        by_chance = np.sort(self._similarity(sources[sources != targets], targets[sources != targets]))
        return np.searchsorted(by_chance, self._similarity(rows, rows)) / max(len(by_chance), 1)

    def prefers_neighbour(self, rows: np.ndarray) -> np.ndarray:
        """Return `Alignment.prefers_neighbour`."""
        blocks = []
        for block in np.array_split(rows, -(-len(rows) // _PAIRS_AT_ONCE)):
            places = (np.clip(block + shift, 0, len(self._stores[1]) - 1) for shift in (0, *SHIFTS))
            cosines = torch.stack([torch.linalg.vecdot(*self._embed(block, place)) for place in places], dim=1)
            blocks.append(cosines[:, 1:] > cosines[:, :1])
        return torch.cat(blocks).numpy()
