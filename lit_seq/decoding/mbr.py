"""Minimum Bayes risk with chrF: choosing the translation that is most like the others (Eikema and Aziz 2020)."""

from collections.abc import Sequence

import numpy as np
from sacrebleu.metrics import CHRF
from sacrebleu.metrics.helpers import extract_all_char_ngrams


def pairwise_chrf(lines: Sequence[str]) -> np.ndarray:
    """Return sacreBLEU's chrF of each line (rows) against each (columns), which it would count pair by pair."""
    precision, recall, orders = np.zeros((3, len(lines), len(lines)))
    for counts in zip(*(extract_all_char_ngrams(line, CHRF.CHAR_ORDER) for line in lines), strict=True):
        columns: dict[tuple[str, int], int] = {}  # one for each occurrence, so that a product counts the matches
        held = [
            [columns.setdefault((gram, n), len(columns)) for gram in each for n in range(each[gram])] for each in counts
        ]
        holds = np.zeros((len(lines), len(columns)), np.float32)
        for row, places in enumerate(held):
            holds[row, places] = 1
        matches, sizes = holds @ holds.T, holds.sum(1)
        precision += matches / sizes.clip(min=1)[:, None]
        recall += matches / sizes.clip(min=1)
        orders += np.outer(sizes, sizes) > 0
    factor = CHRF.BETA**2
    return 100 * (1 + factor) * precision * recall / ((factor * precision + recall) * orders).clip(min=1e-12)


def rank_by_risk(candidates: Sequence[str], samples: Sequence[str]) -> list[int]:
    """Return the indices of the distinct `candidates`, from the best mean chrF against `samples` to the worst."""
    distinct = list(dict.fromkeys([*candidates, *samples]))
    gains = dict(zip(distinct, pairwise_chrf(distinct)[:, list(map(distinct.index, samples))].mean(1), strict=True))
    return [candidates.index(line) for line in sorted(dict.fromkeys(candidates), key=lambda line: -gains[line])]
