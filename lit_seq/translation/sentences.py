"""Cutting a line that is too long for a model into parts."""

import re
from collections.abc import Callable

import sentencex

from lit_seq.tokenization.segments import is_blank

_WEAKER_BREAKS = (re.compile(r"[,;:]\s+|[，；：、]"), re.compile(r"\s+"))


def split_to_fit(line: str, fits: Callable[[str], bool]) -> list[str]:
    """Cut a line into parts that fit: into sentences, and those at clauses, at words, or wherever it takes."""
    # The language only chooses the abbreviations. Every script's sentence marks are known in any.
    parts = [part for sentence in sentencex.segment("en", line) for part in _halve(sentence, fits)]
    return [part for part in parts if not is_blank(part)]


def _halve(text: str, fits: Callable[[str], bool]) -> list[str]:
    text = text.strip()
    if len(text) < 2 or fits(text):
        return [text]
    middle = len(text) // 2
    near = ([match.end() for match in sign.finditer(text, middle // 2, middle * 3 // 2)] for sign in _WEAKER_BREAKS)
    cut = min(next(filter(None, near), [middle]), key=lambda at: abs(at - middle))
    return _halve(text[:cut], fits) + _halve(text[cut:], fits)
