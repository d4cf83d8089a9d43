"""Glossaries: finding the source terms whose translations are prescribed."""

import functools
import itertools
import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import regex

from lit_seq.errors import UserError, require
from lit_seq.readers.table_columns import find_pair
from lit_seq.readers.tables import cell_text, read_table
from lit_seq.tokenization.tokenizers import one_line
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.translation.text.quotes import find_quotes
from lit_seq.translation.text.spans import LETTER, Kind, Span, find_markup, pattern

MAX_TERM_WORDS = 50
_UNIT = pattern(rf"{LETTER}+|\S\p{{M}}*")
_PLAIN_TERM = pattern(r"\p{L}[\p{L}\p{M}'’-]*(?: [\p{L}\p{M}'’-]+){0,2}")
_LEARNED_COUNT = 10  # a word that occurs this often is left to the model, which can inflect it
_APOSTROPHE = pattern(rf"(?<={LETTER})(?<!s)['’](?!s\b)")  # other than that of an English possessive


class Glossary:
    """Finds source terms as whole words, in any case. Of terms that overlap, the first and then the longest wins."""

    def __init__(self, terms: Mapping[str, str]) -> None:
        self._terms: dict[tuple[str, ...], dict[str, str]] = {}  # by folded words, then by spelling
        self._starts: set[tuple[str, ...]] = set()
        for source, target in terms.items():
            is_text = all(isinstance(term, str) and term.strip() for term in (source, target))
            require(is_text, f"The glossary maps {source!r:.40} to {target!r:.40}. Both must be text, and not blank.")
            key = tuple(_folded(unit[0]) for unit in _units(source, find_markup(source)))
            require(len(key) <= MAX_TERM_WORDS, f"The term {source!r:.40} has over {MAX_TERM_WORDS} words. Split it.")
            self._terms.setdefault(key, {})[source.strip()] = one_line(target).strip()
            self._starts.update(key[:length] for length in range(1, len(key) + 1))

    def find(self, text: str, protected: Sequence[Span] = ()) -> list[Span]:
        """Return the terms of `text` with their translations. A term may contain `protected` spans, but cuts none."""
        if not self._terms:
            return []
        inside = {at for span in protected for at in range(span.start + 1, span.end)}
        units = _units(text, protected)
        words = [_folded(unit[0]) for unit in units]
        apostrophes = {mark.start() for mark in _APOSTROPHE.finditer(text)} - {mark.start for mark in find_quotes(text)}
        spans = []
        first = 0
        while first < len(units):
            start = units[first].start()
            longest = 0
            for length in range(1, len(units) - first + 1):
                if start in inside or (key := tuple(words[first : first + length])) not in self._starts:
                    break
                end = units[first + length - 1].end()
                is_name = all(term[0].isupper() for term in self._terms.get(key, ()))  # as in `Ankara'da`
                if key in self._terms and end not in inside and (end not in apostrophes or is_name):
                    longest = length
            if longest:
                end = units[first + longest - 1].end()
                targets = self._terms[tuple(words[first : first + longest])]
                target = targets.get(text[start:end]) or next(iter(targets.values()))
                has_markup = not inside.isdisjoint(range(start, end)) or find_markup(target)
                spans.append(Span(start, end, Kind.PLACEHOLDER if has_markup else Kind.TERM, target))
            first += longest or 1
        return spans


@functools.lru_cache(maxsize=16)
def stored_glossary(vocabulary: Vocabulary) -> Glossary:
    """Return the glossary of dictionary entries stored in a model, given its vocabulary for one direction."""
    dictionaries = (terms for by_source in (vocabulary.terms or {}).values() for terms in by_source.values())
    return Glossary(next(dictionaries, {}))


def rare_terms(
    entries: Iterable[tuple[str, str]], sources: Iterable[str], earlier: Mapping[str, str]
) -> dict[str, str]:
    """Return the dictionary `entries`, and `earlier` terms, that occur too rarely in `sources` for a model to learn.

    An entry with several translations or with a remark is left out, since no single translation fits every context.
    """
    translations = defaultdict(set)
    for source, target in entries:
        translations[source].add(target)
    terms = dict(earlier) | {source: min(targets) for source, targets in translations.items() if len(targets) == 1}
    plain = {source: target for source, target in terms.items() if all(map(_PLAIN_TERM.fullmatch, (source, target)))}
    counts = Counter(_folded(unit[0]) for source in sources for unit in _UNIT.finditer(source))
    return {
        source: target
        for source, target in plain.items()
        if min(counts[_folded(unit[0])] for unit in _UNIT.finditer(source)) < _LEARNED_COUNT
    }


def as_glossary(given: object, encoding: str | None, source: str | None, target: str | None) -> Glossary:
    """Return the glossary for one direction, given a `Glossary`, a dict of terms, a table's path or None."""
    if isinstance(given, Glossary):
        return given
    if isinstance(given, str | os.PathLike):
        return Glossary(read_terms(given, encoding, source, target))
    if not isinstance(given, Mapping | None):
        raise UserError("glossary must be a dict of terms, or a table's path.")
    return Glossary(given or {})


def read_terms(
    file: str | os.PathLike[str], encoding: str | None = None, source: str | None = None, target: str | None = None
) -> dict[str, str]:
    """Read the columns that a table's header names for the languages `source` and `target`, or else its first two."""
    find = find_pair(source, target)
    table = read_table(file, find, encoding, ragged=True)
    require(len(table.header) > 1, f"{file} is not a table. Put a term and its translation in two columns.")
    keys = [table.header[column] for column in find(table.header, table.name) or (0, 1)]
    terms: dict[str, str] = {}
    for line, record in table:
        term, translation = (cell_text(record.get(key)) for key in keys[:2])
        if term or translation:
            require(term and translation, f"{file}, line {line}: one of the two terms is missing. Add it.")
            known = terms.setdefault(term, translation)
            require(known == translation, f"{file}, line {line}: {term!r:.40} is already {known!r:.40}. Keep only one.")
    return terms


def _units(text: str, spans: Sequence[Span]) -> list[regex.Match[str]]:
    """Return the words and symbols of a text, cut at span boundaries, so that `\\nHund` does not yield `nHund`."""
    edges = sorted({0, len(text), *(at for span in spans for at in (span.start, span.end))})
    return [unit for start, end in itertools.pairwise(edges) for unit in _UNIT.finditer(text, start, end)]


def _folded(word: str) -> str:
    return unicodedata.normalize("NFC", word.casefold()).replace("’", "'")
