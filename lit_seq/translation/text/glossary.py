"""Terms that a translation must use."""

import os
import unicodedata
from collections.abc import Mapping
from pathlib import Path

from lit_seq.errors import require
from lit_seq.readers.corpus import open_pairs
from lit_seq.tokenization.segments import one_line
from lit_seq.translation.text.scripts import LETTER, pattern
from lit_seq.translation.text.spans import Kind, Span

MAX_TERM_WORDS = 50
_UNIT = pattern(rf"{LETTER}+|\S\p{{M}}*")


class Glossary:
    """Finds source terms as whole words, in any case. Of terms that overlap, the first and then the longest wins."""

    def __init__(self, terms: Mapping[str, str]) -> None:
        self._terms: dict[tuple[str, ...], dict[str, str]] = {}  # by folded words, then by spelling
        self._starts: set[tuple[str, ...]] = set()
        for source, target in terms.items():
            is_text = all(isinstance(term, str) and term.strip() for term in (source, target))
            require(is_text, f"The glossary maps {source!r:.40} to {target!r:.40}. Both must be text, and not blank.")
            key = tuple(map(_folded, _UNIT.findall(source)))
            require(len(key) <= MAX_TERM_WORDS, f"The term {source!r:.40} has over {MAX_TERM_WORDS} words. Split it.")
            self._terms.setdefault(key, {})[source.strip()] = one_line(target).strip()
            self._starts.update(key[:length] for length in range(1, len(key) + 1))

    def find(self, text: str) -> list[Span]:
        """Return the terms of `text`, each with its translation."""
        units = list(_UNIT.finditer(text)) if self._terms else []
        words, spans, first = [_folded(unit[0]) for unit in units], [], 0
        while first < len(units):
            length, longest = 1, 0
            while first + length <= len(units) and (key := tuple(words[first : first + length])) in self._starts:
                length, longest = length + 1, length if key in self._terms else longest
            if longest:
                start, end = units[first].start(), units[first + longest - 1].end()
                targets = self._terms[tuple(words[first : first + longest])]
                spans.append(Span(start, end, Kind.TERM, targets.get(text[start:end]) or next(iter(targets.values()))))
            first += longest or 1
        return spans


def read_terms(file: str | os.PathLike[str], encoding: str | None = None) -> dict[str, str]:
    """Read a table whose first two columns are source and target terms, with or without a header."""
    path, terms = Path(file).expanduser(), dict[str, str]()
    require(path.exists() and not path.is_dir(), f"{file}: not found, or a folder. Give the glossary's table.")
    for number, source, (target, *_) in open_pairs(path, 1, 2, encoding)[0]:
        if source or target:
            require(source and target, f"{file}, line {number}: one of the two terms is missing. Add it.")
            known = terms.setdefault(source, target)
            require(known == target, f"{file}, line {number}: {source!r:.40} is already {known!r:.40}. Keep only one.")
    return terms


def _folded(word: str) -> str:
    return unicodedata.normalize("NFC", word.casefold()).replace("’", "'")
