"""From alignment scores to verdicts.

A score is the share of random pairings that a pair beats, so misaligned pairs score evenly from 0 to 1 while sound
ones crowd towards 1. The low scores thus tell how many are misaligned, and what any threshold would cost.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

FEWEST_JUDGED = 500
"""The distinct sources that it takes to learn which pairs are aligned."""
_COST_OF_KEEPING = 4.0  # one misaligned pair, in sound pairs lost
_MOST_LOST = 0.025  # of all pairs
_MOST_MISALIGNED = 0.8
_DOUBTFUL_SCORE = 0.9
_MOST_IN_DOUBT = 0.1  # of the sound pairs
_RUN = 8


def share_misaligned(scores: np.ndarray) -> float:
    """Estimate it from the lower half of the range, where hardly any sound pair is."""
    return min(1.0, 2 * float(np.mean(scores < 0.5)))


def can_judge(scores: np.ndarray) -> bool:
    """Whether the sound pairs stand clear of random pairings."""
    misaligned = share_misaligned(scores)
    in_doubt = np.mean(scores < _DOUBTFUL_SCORE) - misaligned * _DOUBTFUL_SCORE
    return bool(misaligned < _MOST_MISALIGNED and in_doubt < _MOST_IN_DOUBT * (1 - misaligned))


def choose_threshold(scores: np.ndarray) -> float:
    """Return the threshold whose errors cost least."""
    misaligned = share_misaligned(scores)
    thresholds = np.unique(np.r_[0.0, scores.round(4)])
    lost = np.searchsorted(np.sort(scores), thresholds) / len(scores) - misaligned * thresholds
    cost = lost + _COST_OF_KEEPING * misaligned * (1 - thresholds)
    return float(thresholds[np.where(lost > _MOST_LOST, np.inf, cost).argmin()])


def in_shifted_runs(prefers_neighbour: np.ndarray) -> np.ndarray:
    """Return which pairs lie in a run whose sources, all but one, prefer the targets at one same shift.

    In running text, or in a sorted file, a neighbour's translation is too alike to score as a random one does.
    """
    windows = sliding_window_view(np.pad(prefers_neighbour, [(_RUN - 1, _RUN - 1), (0, 0)]), _RUN, axis=0)
    is_run = windows.sum(2, dtype=np.uint8) >= _RUN - 1
    return (sliding_window_view(is_run, _RUN, axis=0).any(2) & prefers_neighbour).any(1)
