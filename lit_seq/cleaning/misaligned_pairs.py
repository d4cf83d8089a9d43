"""Finds misaligned pairs, with sentence embedders trained on the noisy corpus itself.

A pair's score is the share of random pairings that are less similar, under an embedder that was not trained on the pair
(cross-validation). So misaligned pairs score uniformly from 0 to 1, while correct ones score near 1. The low scores
thus give an estimate of the share of misaligned pairs, and of the errors that any threshold would make.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn
from tqdm import tqdm

from lit_seq.data.dataset import TokenStore
from lit_seq.errors import counted, is_interactive, warn
from lit_seq.kernels.dispatch import fast_matmul
from lit_seq.readers.corpus import PairCorpus
from lit_seq.tokenization.sentence_piece import SentencePiece

MIN_SOURCES_TO_FILTER = 500  # the minimum number of distinct sources for judging language and alignment
SHIFTS = (-2, -1, 1, 2)

_PAIRS_FOR_TOKENIZER = 10_000
_MAX_CHARACTERS = 2000
_FOLDS = 4
_EPOCHS = (2, 3)  # in each round
_MIN_STEPS = 40
_MIN_TRUSTED = 0.2
_MAX_TRAINING_PAIRS = 100_000
_DIM = 256
_BATCH = 512
_INITIAL_SD = 0.01
_LEARNING_RATE = 0.01
_TEMPERATURE = 0.15
_HUBNESS_SAMPLE = 1000
_LENGTH_WEIGHT = 0.1
_RANDOM_PAIRINGS = 10_000
_PAIRS_AT_ONCE = 2048

_COST_OF_KEEPING = 4.0  # keeping one misaligned pair costs as much as removing this many correct ones
_MAX_LOST = 0.025  # the most correct pairs that a threshold may remove, as a share of all pairs
_MAX_MISALIGNED = 0.8
_DOUBTFUL_SCORE = 0.9
_MAX_IN_DOUBT = 0.1  # the largest share of correct pairs that may score below _DOUBTFUL_SCORE
_RUN = 8  # consecutive pairs that show an offset between the sides


class Alignment(NamedTuple):
    """The embedders' alignment scores for N pairs.

    Attributes:
        scores: (N,) For each pair, the share of random pairings that are less similar.
        prefers_neighbour: (N, len(SHIFTS)) Whether the source is closer to the target at each offset than to its own.
    """

    scores: np.ndarray
    prefers_neighbour: np.ndarray


def encode_pairs(pairs: PairCorpus, judged: np.ndarray) -> tuple[list[TokenStore], list[str]]:
    """Fit subwords to a sample of the `judged` pairs. Return the ids of all sources and targets, and the subwords."""

    def texts() -> Iterator[list[str]]:
        return ([" ".join(text[:_MAX_CHARACTERS].split()) for text in (row.source, *row.targets)] for row in pairs)

    stride = math.ceil(judged.sum() / _PAIRS_FOR_TOKENIZER)
    sample = itertools.islice(itertools.compress(texts(), judged.tobytes()), 0, None, stride)
    tokenizer = SentencePiece(lowercase=True)
    tokenizer.fit(itertools.chain.from_iterable(sample))
    sides: list[list[TokenStore]] = [[], []]
    unread = texts()
    while block := list(itertools.islice(unread, _PAIRS_FOR_TOKENIZER)):
        for stores, lines in zip(sides, zip(*block, strict=True), strict=True):
            stores.append(TokenStore.of(tokenizer.encode(lines, torch.get_num_threads()), len(tokenizer)))
    return [_concatenate(stores) for stores in sides], tokenizer.tokens


def _concatenate(stores: list[TokenStore]) -> TokenStore:
    ids, lengths, counts = zip(*((store.ids, store.lengths, store.counts) for store in stores), strict=True)
    return TokenStore(np.concatenate(ids), np.concatenate(lengths), np.sum(counts, axis=0))


def score_alignment(stores: Sequence[TokenStore], rows: np.ndarray, groups: np.ndarray, seed: int) -> Alignment:
    """Score the alignment of the pairs `rows` by cross-validation: train on the other folds, and score one.

    Args:
        stores: The sources and the targets, in one vocabulary.
        rows: The indices in `stores` of the pairs to score.
        groups: A hash of the source of each of `rows`. Pairs with equal hashes go in the same fold.
        seed: The random seed of the embedders' initialisation, their batches and the random pairings.
    """
    folds = np.unique(groups, return_inverse=True)[1] % _FOLDS
    scores = np.ones(len(rows))
    prefers_neighbour = np.zeros((len(rows), len(SHIFTS)), bool)

    def score_fold(trusted: np.ndarray, epochs: int, fold: int) -> None:
        held = folds == fold
        random = np.random.default_rng([seed, epochs, fold])
        embedder = _Embedder(stores, random.permutation(rows[trusted & ~held])[:_MAX_TRAINING_PAIRS], epochs, random)
        scores[held] = embedder.score(rows[held])
        if epochs == _EPOCHS[-1]:
            prefers_neighbour[held] = embedder.prefers_neighbour(rows[held])

    bar = tqdm(desc="Learning", total=len(_EPOCHS) * _FOLDS, leave=False, delay=2, disable=not is_interactive())
    with fast_matmul(torch.device("cpu")), _one_thread_per_fold() as pool, bar:
        for epochs in _EPOCHS:  # the second round trains only on the pairs that scored high in the first
            trusted = scores >= min(max(choose_threshold(scores), 0.5), np.quantile(scores, 1 - _MIN_TRUSTED))
            for _ in pool.map(functools.partial(score_fold, trusted, epochs), np.unique(folds)):
                bar.update()
    return Alignment(scores, prefers_neighbour)


@contextlib.contextmanager
def _one_thread_per_fold() -> Iterator[ThreadPoolExecutor]:
    """Give each fold one thread. Intra-op parallelism on such small steps is ten times slower on a busy machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with ThreadPoolExecutor(min(threads, _FOLDS)) as pool:
            yield pool
    finally:
        torch.set_num_threads(threads)


class _Embedder:
    """A sentence embedder that averages subword embeddings, trained on the pairs `rows`.

    The contrastive loss is a softmax over in-batch negatives. A hardest-negative margin takes several times the steps.
    """

    def __init__(
        self, stores: Sequence[TokenStore], rows: np.ndarray, epochs: int, random: np.random.Generator
    ) -> None:
        self._stores = stores
        self._random = random
        self._table = torch.from_numpy(random.standard_normal((len(stores[0].counts), _DIM), np.float32) * _INITIAL_SD)
        self._fit(rows, epochs)
        self._sample_sources, self._sample_targets = self._embed(rows[:_HUBNESS_SAMPLE], rows[:_HUBNESS_SAMPLE])
        ratios = self._length_ratios(rows, rows)
        self._median_ratio = np.median(ratios)
        self._median_deviation = max(np.median(abs(ratios - self._median_ratio)), 0.05)

    def _embed(self, source_rows: np.ndarray, target_rows: np.ndarray) -> tuple[Tensor, ...]:
        padded = [store.padded(rows) for store, rows in zip(self._stores, (source_rows, target_rows), strict=True)]
        ids = torch.cat([ids[mask] for ids, mask in padded])
        lengths = torch.cat([mask.sum(1) for _, mask in padded])
        vectors = nn.functional.embedding_bag(ids, self._table, lengths.cumsum(0) - lengths, mode="sum")
        return nn.functional.normalize(vectors, dim=1).chunk(2)

    def _length_ratios(self, source_rows: np.ndarray, target_rows: np.ndarray) -> np.ndarray:
        return np.log(self._stores[0].lengths[source_rows] / self._stores[1].lengths[target_rows])

    @torch.enable_grad()
    def _fit(self, rows: np.ndarray, epochs: int) -> None:
        per_epoch = math.ceil(len(rows) / _BATCH)
        epochs = max(epochs, math.ceil(_MIN_STEPS / per_epoch))
        batches = []
        for _ in range(epochs):
            batches += np.array_split(self._random.permutation(rows), per_epoch)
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
        """Return the cosine similarities, minus hubness (similarity to sentences in general) and a length penalty."""
        similarity = np.empty(len(source_rows))
        for start in range(0, len(similarity), _PAIRS_AT_ONCE):
            block = slice(start, start + _PAIRS_AT_ONCE)
            sources, targets = self._embed(source_rows[block], target_rows[block])
            hubness = (sources / _TEMPERATURE @ self._sample_targets.T).logsumexp(1)
            hubness += (targets / _TEMPERATURE @ self._sample_sources.T).logsumexp(1)
            similarity[block] = ((sources * targets).sum(1) - _TEMPERATURE * hubness / 2).numpy()
        deviations = (self._length_ratios(source_rows, target_rows) - self._median_ratio) / self._median_deviation
        return similarity - _LENGTH_WEIGHT * np.log1p((deviations / 4) ** 2)

    def score(self, rows: np.ndarray) -> np.ndarray:
        """Return, for each held-out pair, the share of random pairings that are less similar."""
        sources, targets = self._random.choice(rows, (2, _RANDOM_PAIRINGS))
        by_chance = np.sort(self._similarity(sources[sources != targets], targets[sources != targets]))
        return np.searchsorted(by_chance, self._similarity(rows, rows)) / max(len(by_chance), 1)

    def prefers_neighbour(self, rows: np.ndarray) -> np.ndarray:
        """Return whether each source is closer to the target at each offset of `SHIFTS` than to its own target."""
        blocks = []
        for block in np.array_split(rows, math.ceil(len(rows) / _PAIRS_AT_ONCE)):
            shifted = (np.clip(block + shift, 0, len(self._stores[1]) - 1) for shift in (0, *SHIFTS))
            cosines = torch.stack([torch.linalg.vecdot(*self._embed(block, targets)) for targets in shifted], dim=1)
            blocks.append(cosines[:, 1:] > cosines[:, :1])
        return torch.cat(blocks).numpy()


def find_misaligned(
    scores: np.ndarray, prefers_neighbour: np.ndarray, threshold: float | None, name: str
) -> tuple[np.ndarray, float | None]:
    """Return which pairs of the corpus `name` are misaligned, and the threshold used."""
    if threshold is not None:
        return scores < threshold, threshold
    if not scores_are_separable(scores):
        warn(
            f"{name} is too small, or too noisy, to judge alignment: its {counted(len(scores), 'pair')} do not stand "
            "clear of random ones. None was removed as misaligned. Check that the sides line up, or set --threshold."
        )
        return np.zeros(len(scores), bool), None
    threshold = choose_threshold(scores)
    return (scores < threshold) | in_shifted_runs(prefers_neighbour), threshold


def _share_misaligned(scores: np.ndarray) -> float:
    """Estimate the share of misaligned pairs as twice the share of scores below 0.5, where correct pairs are rare."""
    return min(1.0, 2 * float(np.mean(scores < 0.5)))


def scores_are_separable(scores: np.ndarray) -> bool:
    """Whether the scores separate correct pairs from random pairings well enough to choose a threshold."""
    misaligned = _share_misaligned(scores)
    in_doubt = np.mean(scores < _DOUBTFUL_SCORE) - misaligned * _DOUBTFUL_SCORE
    return bool(misaligned < _MAX_MISALIGNED and in_doubt < _MAX_IN_DOUBT * (1 - misaligned))


def choose_threshold(scores: np.ndarray) -> float:
    """Return the threshold with the lowest estimated cost of correct pairs removed and misaligned pairs kept."""
    misaligned = _share_misaligned(scores)
    thresholds = np.unique(np.r_[0.0, scores.round(4)])
    lost = np.searchsorted(np.sort(scores), thresholds) / len(scores) - misaligned * thresholds
    cost = lost + _COST_OF_KEEPING * misaligned * (1 - thresholds)
    return float(thresholds[np.where(lost > _MAX_LOST, np.inf, cost).argmin()])


def in_shifted_runs(prefers_neighbour: np.ndarray) -> np.ndarray:
    """Return which pairs are in a run of lines whose sources, all but one, prefer the targets at one offset.

    In a document or a sorted file, a neighbour's translation is too similar to get the low score of a random pairing.
    """
    windows = sliding_window_view(np.pad(prefers_neighbour, [(_RUN - 1, _RUN - 1), (0, 0)]), _RUN, axis=0)
    is_run = windows.sum(2, dtype=np.uint8) >= _RUN - 1
    return (sliding_window_view(is_run, _RUN, axis=0).any(2) & prefers_neighbour).any(1)
