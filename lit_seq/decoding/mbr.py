"""Minimum Bayes risk (MBR) decoding with chrF as the utility (Eikema and Aziz 2020)."""

from collections.abc import Sequence

import numpy as np
from sacrebleu.metrics import CHRF
from sacrebleu.metrics.helpers import extract_all_char_ngrams


def pairwise_chrf(lines: Sequence[str]) -> np.ndarray:
    """Return sacreBLEU's sentence chrF of each line (rows) against each (columns), by matrix products for speed."""
    precision, recall, orders = np.zeros((3, len(lines), len(lines)))
    for counts in zip(*(extract_all_char_ngrams(line, CHRF.CHAR_ORDER) for line in lines), strict=True):
        columns: dict[tuple[str, int], int] = {}  # one for each occurrence of an n-gram, so a product counts matches
        columns_by_line = [
            [columns.setdefault((gram, n), len(columns)) for gram in grams for n in range(grams[gram])]
            for grams in counts
        ]
        occurs = np.zeros((len(lines), len(columns)), np.float32)
        for row, line_columns in enumerate(columns_by_line):
            occurs[row, line_columns] = 1
        matches = occurs @ occurs.T
        sizes = occurs.sum(1)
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
