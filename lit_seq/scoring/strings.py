"""Exact match and the character error rate, for outputs that are right or wrong as a whole."""

from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein

STRING_SCORES = ("exact", "cer")


def string_statistics(hypotheses: Sequence[str], references: Sequence[Sequence[str]], lowercase: bool) -> np.ndarray:
    """Return (N, 4) for each line that has a reference: whether it is right, 1, its edits, and the reference's length.

    Of several references the nearest counts. Spaces at the ends and repeated ones do not.
    """

    def plain(text: str) -> str:
        return " ".join((text.lower() if lowercase else text).split())

    rows = []
    for hypothesis, of_line in zip(map(plain, hypotheses), references, strict=True):
        if found := [(Levenshtein.distance(hypothesis, each, score_hint=8), len(each)) for each in map(plain, of_line)]:
            edits, length = min(found)
            rows.append((edits == 0, 1, edits, length))
    return np.array(rows, np.float64).reshape(-1, 4)


def string_score(name: str, counts: np.ndarray) -> float:
    """Return one of `STRING_SCORES`, as a fraction, given the sum (4,) of lines' `string_statistics`."""
    part, whole = counts[:2] if name == "exact" else counts[2:]
    return float(part / max(whole, 1))
