"""What counts of a corpus tell about its tokens: which are alike, and which translate which."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from lit_seq.data.store import TokenStore

_MOST_TOKENS = 1_000_000  # whose neighbours are counted
_MOST_LINKS = 3_000_000  # of a source and a target token of one pair
_LONGEST = 256
_ITERATIONS = 4
_DIAGONAL = 2.0


def neighbour_vectors(store: TokenStore, rows: np.ndarray, dim: int) -> Tensor:
    """Return (V, dim): the SVD of each token's positive mutual information with the tokens before and after it.

    The method is that of Levy, Goldberg and Dagan (2015). A token that the lines lack gets zeros.
    """
    rows, size = _first(rows, store.lengths[rows], _MOST_TOKENS), len(store.counts)
    lengths = store.lengths[rows]
    ids = store.ids[np.repeat(store.starts(rows), lengths) + _count_within(lengths)].astype(np.int64)
    tokens, contexts = np.concatenate([ids[:-1], ids[1:]]), np.concatenate([ids[1:], ids[:-1] + size])
    cells, together = np.unique(tokens * 2 * size + contexts, return_counts=True)
    tokens, contexts = np.divmod(cells, 2 * size)
    of_context = np.bincount(contexts, together) ** 0.75
    ratio = together / np.bincount(tokens, together)[tokens] / (of_context / of_context.sum())[contexts]
    information = _sparse(tokens, contexts, np.log(ratio.clip(min=1)), (size, 2 * size))
    left, _, _ = torch.svd_lowrank(information, min(dim, size))
    vectors = normalize(left @ nn.init.orthogonal_(left.new_empty(left.shape[1], dim)))
    is_seen = torch.from_numpy(np.bincount(ids, minlength=size) > 0)
    return (vectors - vectors[is_seen].mean(0)) * is_seen[:, None]


def translation_table(sources: TokenStore, targets: TokenStore, rows: np.ndarray) -> Tensor:
    """Return p(target token | source token), sparse, by IBM Model 1 with a leaning to the diagonal (Dyer et al. 2013).

    One is added to each source token's count, so that a rare one's row sums to well below 1.
    """
    lengths = [store.lengths[rows].astype(np.int64).clip(max=_LONGEST) for store in (sources, targets)]
    rows = _first(rows, lengths[0] * lengths[1], _MOST_LINKS)
    of_source, of_target = (each[: len(rows)] for each in lengths)
    pair = np.repeat(np.arange(len(rows)), of_target)  # for each target token
    place = _count_within(of_target)
    token = np.repeat(np.arange(len(pair)), of_source[pair])  # for each link
    source_place, linked = _count_within(of_source[pair]), pair[token]
    prior = np.exp(-_DIAGONAL * abs(source_place / of_source[linked] - (place / of_target[pair])[token]))
    source_ids = sources.ids[sources.starts(rows)[linked] + source_place].astype(np.int64)
    target_ids = targets.ids[targets.starts(rows)[pair] + place][token]
    cells, cell = np.unique(source_ids * len(targets.counts) + target_ids, return_inverse=True)
    source_ids, target_ids = np.divmod(cells, len(targets.counts))
    probabilities = np.ones(len(cells))
    for _ in range(_ITERATIONS):
        shares = probabilities[cell] * prior
        counts = np.bincount(cell, shares / np.bincount(token, shares)[token])
        probabilities = counts / (np.bincount(source_ids, counts)[source_ids] + 1)
    return _sparse(source_ids, target_ids, probabilities, (len(sources.counts), len(targets.counts)))


def _first(rows: np.ndarray, costs: np.ndarray, most: int) -> np.ndarray:
    """Return the rows up to the one with which their `costs` reach `most`."""
    return rows[: np.searchsorted(costs.cumsum(), most) + 1]


def _count_within(sizes: np.ndarray) -> np.ndarray:
    """Return 0, 1, 0, 1, 2 for the sizes 2, 3."""
    return np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)


def _sparse(rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]) -> Tensor:
    places, values = np.stack([rows, columns]), values.astype(np.float32)
    return torch.sparse_coo_tensor(torch.from_numpy(places), torch.from_numpy(values), shape, check_invariants=True)
