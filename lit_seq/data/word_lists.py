"""Distinguishes a word list, such as a dictionary, from a corpus of sentences."""

import itertools
import re
from collections.abc import Iterable, Sequence

import numpy as np

from lit_seq.readers.corpus import PairCorpus
from lit_seq.tokenization.word_boundaries import WORD

_MAX_WORDS = 2  # in a headword
_MIN_ENTRIES = 0.8  # the share of a word list's pairs that have a headword
_FIRST_PAIRS = 200
_UNSPACED_WORD = re.compile(r"[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff]{6}")  # Thai, Lao, Tibetan, Burmese and Khmer


def count_words(text: str) -> int:
    """Return the number of words, or an estimate of it in a script that has no spaces."""
    return max(len(WORD.findall(text)), len(_UNSPACED_WORD.findall(text)))


def is_word_list(pairs: Iterable[Sequence[str]]) -> bool:
    """Whether nearly all pairs have a headword, of one or two words, on some side. Blank pairs do not count."""
    entries = total = 0
    for pair in filter(all, pairs):
        entries += min(map(count_words, pair)) <= _MAX_WORDS
        total += 1
        if total == _FIRST_PAIRS and entries < total / 2:  # so that a large corpus is not read for this
            return False
    return entries >= _MIN_ENTRIES * total > 0


def find_entries(corpora: Sequence[PairCorpus]) -> np.ndarray:
    """Return a mask of the pairs that are in word lists. It is empty unless there are both word lists and sentences."""
    are_lists = [is_word_list((row.source, row.targets[0]) for row in corpus) for corpus in corpora]
    others = itertools.compress(corpora, np.logical_not(are_lists))
    if not any(are_lists) or not any(row.source and row.targets[0] for corpus in others for row in corpus):
        return np.zeros(0, bool)
    return np.repeat(are_lists, [sum(1 for _ in corpus) for corpus in corpora])
