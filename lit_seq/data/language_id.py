"""Unsupervised language identification: finds the lines that are not in the language of their side of the corpus.

Each language is modelled as a unigram distribution over subwords. The least likely lines of a side seed a cluster
with a model of its own, which grows by taking the lines that it fits better (hard EM). A cluster that is only another
topic still uses the side's commonest subwords, and is discarded.
"""

import math
from collections.abc import Sequence

import numpy as np

from lit_seq.data.dataset import TokenStore

_LINES_AT_ONCE = 50_000
_SMOOTHING = 0.1
_SEED_SHARE = 0.03
_ROUNDS = 6
_MAX_CLUSTERS = 4
_JOINING_EVIDENCE = 4.0  # nats

# The thresholds for taking a cluster to be another language.
_MIN_LINES = 20
_MIN_GAP = 2.0  # nats per subword
_COMMONEST = 30
_MAX_OVERLAP = 0.14  # in the use of the commonest subwords

# The log odds that reject a line, in nats.
_MIN_EVIDENCE = 10.0
_MIN_EVIDENCE_PER_SUBWORD = 1.0


def wrong_language(side: TokenStore, other: TokenStore, rows: np.ndarray, tokens: Sequence[str]) -> np.ndarray:
    """Return, for each pair in `rows`, whether its `side` is in the other side's language or in a third language.

    Args:
        side: The sources or the targets.
        other: The other side, in the same vocabulary; or the same side, to look only for a third language.
        rows: The pairs to judge.
        tokens: The vocabulary. Subwords without a letter say little about a language, and are ignored.
    """
    is_word = np.array([False, False, *(any(map(str.isalpha, token)) for token in tokens[2:])])
    blocks = math.ceil(len(rows) / _LINES_AT_ONCE)
    log_odds = _foreign_log_odds(*(_Lines(store, rows[::blocks], is_word) for store in (side, other)))

    def judge(block: np.ndarray) -> np.ndarray:
        lines = _Lines(side, block, is_word)
        enough = np.maximum(_MIN_EVIDENCE, _MIN_EVIDENCE_PER_SUBWORD * lines.lengths)
        return np.max([lines.sums(odds[lines.ids]) for odds in log_odds], axis=0) > enough

    return np.concatenate([judge(block) for block in np.array_split(rows, blocks)])


class _Lines:
    """The subwords of some lines, less those without a letter: their `ids`, their `line`, and `lengths` by line."""

    def __init__(self, store: TokenStore, rows: np.ndarray, is_word: np.ndarray) -> None:
        line = np.repeat(np.arange(len(rows)), store.lengths[rows])
        ids = store.joined(rows).astype(np.intp)
        self.ids = ids[is_word[ids]]
        self.line = line[is_word[ids]]
        self._size = len(is_word)
        self.lengths = np.bincount(self.line, minlength=len(rows))

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Sum `values`, one for each of `ids`, within each line."""
        return np.bincount(self.line, values, len(self.lengths))

    def counts(self, chosen: np.ndarray) -> np.ndarray:
        """Count each subword in the lines for which `chosen` is true."""
        return np.bincount(self.ids[chosen[self.line]], minlength=self._size)


def _foreign_log_odds(own: _Lines, other: _Lines) -> list[np.ndarray]:
    """Return, for each candidate foreign language, every subword's log odds of that language against the side's own."""
    log_odds = []
    native = np.ones(len(own.lengths), bool)
    other_log_probs = _log_probabilities(other.counts(native))
    for attempt in range(_MAX_CLUSTERS):
        own_log_probs = _log_probabilities(own.counts(native), less=1)
        if attempt == 0:  # the other side's language is the commonest noise, and low likelihood rarely reveals it
            seed = own.sums((other_log_probs - own_log_probs)[own.ids]) > 0
        else:
            fit = own.sums(own_log_probs[own.ids]) / np.maximum(own.lengths, 1)
            seed = native & (fit <= np.quantile(fit[native], _SEED_SHARE))
        cluster, gap = _grow(own, native, seed)
        inside, outside = own.counts(cluster), own.counts(native & ~cluster)
        outnumbered = _MIN_LINES <= cluster.sum() < (native & ~cluster).sum()
        if outnumbered and gap > _MIN_GAP and _overlap(inside, outside) < _MAX_OVERLAP:
            log_odds.append(_log_probabilities(inside) - _log_probabilities(outside))
            native &= ~cluster
        elif attempt:
            break
    return [*log_odds, other_log_probs - _log_probabilities(own.counts(native))]


def _grow(lines: _Lines, native: np.ndarray, cluster: np.ndarray) -> tuple[np.ndarray, float]:
    """Grow a cluster by hard EM. Return its mask of lines, and their log-likelihood ratio in nats per subword."""
    for _ in range(_ROUNDS):
        inside, outside = lines.counts(cluster), lines.counts(native & ~cluster)
        # Approximate leave-one-out counts, or a line's own subwords would keep it in its current cluster.
        staying = _log_probabilities(inside, less=1) - _log_probabilities(outside)
        joining = _log_probabilities(inside) - _log_probabilities(outside, less=1)
        evidence = lines.sums(np.where(cluster[lines.line], staying[lines.ids], joining[lines.ids]))
        cluster = native & (evidence > _JOINING_EVIDENCE)
    return cluster, evidence[cluster].sum() / max(lines.lengths[cluster].sum(), 1)


def _log_probabilities(counts: np.ndarray, less: int = 0) -> np.ndarray:
    return np.log((np.maximum(counts - less, 0) + _SMOOTHING) / (counts.sum() + _SMOOTHING * len(counts)))


def _overlap(inside: np.ndarray, outside: np.ndarray) -> float:
    """Return the overlap, from 0 to 1, of the commonest `outside` subwords' frequencies with those in the cluster."""
    commonest = np.argsort(-outside)[:_COMMONEST]
    ours, theirs = (counts[commonest] / max(counts.sum(), 1) for counts in (inside, outside))
    return float(np.minimum(ours, theirs).sum() / theirs.sum())
