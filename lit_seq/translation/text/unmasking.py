"""Postprocessing: from what the model wrote to a translation with its source's spans, case and final punctuation."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lit_seq.translation.text.alignment import Passage
from lit_seq.translation.text.casing import Truecaser, capitalize
from lit_seq.translation.text.glossary import Glossary
from lit_seq.translation.text.masking import MaskedSpan, Segment
from lit_seq.translation.text.placing import Placed, Placer, best_run
from lit_seq.translation.text.sentences import follow_ending
from lit_seq.translation.text.spans import (
    CLINGING,
    PLACEHOLDER_TOKENS,
    RESERVED,
    Kind,
    Range,
    Span,
    find_markup,
    find_numbers,
    find_words,
    is_letter,
    is_line_break,
    mask,
    number_value,
    takes_next_argument,
)

_TRANSLATES = 0.3  # a word that owes a term or a number this much is the model's own translation of it


@dataclass
class _Piece:
    """A word or a span of the finished translation, and the space before it."""

    space: str
    text: str
    span: Span | None = None


class Unmasker:
    """Finds a segment's masked spans in what the model wrote, and puts back those that are missing.

    Args:
        segment: The source.
        text: The model's translation.
        prefix: What the user had it start with, which stays as it is.
        strict: Whether to remove the markup that the model made up.
        truecaser: The target's.
    """

    def __init__(self, segment: Segment, text: str, prefix: str, strict: bool, truecaser: Truecaser) -> None:
        self.segment = segment
        self._prefix = text[: len(prefix)]
        text = text[len(prefix) :]
        if segment.ending is not None:
            text = follow_ending(text, segment.ending)
        self._text = truecaser.without_first_capital(text) if segment.small and not prefix else text
        self._missing = list(_not_in(self._prefix, segment.masked))
        self._found: dict[Range, MaskedSpan | None] = {}  # None for what is to be removed
        if self._missing:
            self._find_terms()
        self._find_replacements(strict)

    @property
    def needs_alignment(self) -> bool:
        """Whether any span has yet to be placed."""
        return bool(self._missing)

    def passages(self) -> tuple[Passage, Passage]:
        """Return the source and the translation, to be aligned."""
        shift = len(self._prefix)
        words = [(start + shift, end + shift) for start, end in find_words(self._text, self._found)]
        return Passage(self.segment.source, self._source_words()), Passage(self._prefix + self._text, words)

    def _source_words(self) -> list[Range]:
        whole = [masked.range for masked in self.segment.masked if masked.replacement]
        return find_words(self.segment.source[: self.segment.length], whole)

    def _find_terms(self) -> None:
        terms = [masked for masked in self._missing if masked.span.kind is Kind.TERM]
        written = Glossary({masked.span.text: masked.span.text.casefold() for masked in terms}).find(self._text)
        self._claim(
            [(masked, masked.span.text.casefold()) for masked in terms], [(span, span.text) for span in written]
        )

    def _find_replacements(self, strict: bool) -> None:
        """Find each replacement or, failing that, what the model wrote in its place."""
        text = mask(self._text, [Span(*found, Kind.TERM, "") for found in self._found]) if self._found else self._text
        markup = [span for span in find_markup(text) if Kind.TERM.value not in span.text]
        if self._missing:
            written = markup + find_numbers(mask(text, markup))
            shown = [masked for masked in self._missing if masked.replacement and masked.span.kind is not Kind.TERM]
            self._claim(
                [(masked, _key(masked.replacement)) for masked in shown], [(span, _key(span.text)) for span in written]
            )
            kinds = [(span, Kind.PLACEHOLDER if span.text in PLACEHOLDER_TOKENS else span.kind) for span in written]
            self._claim([(masked, masked.span.kind) for masked in shown], kinds)
        for span in markup:
            if strict or span.text in RESERVED:
                self._found.setdefault((span.start, span.end), None)

    def _claim(self, wanted: Sequence[tuple[MaskedSpan, object]], written: Sequence[tuple[Span, object]]) -> None:
        """Pair missing spans, in order, with unclaimed ones of the translation that have the same key."""
        missing = dict.fromkeys(self._missing)
        free = defaultdict[object, deque[Range]](deque)
        for span, key in written:
            if (span.start, span.end) not in self._found:
                free[key].append((span.start, span.end))
        for masked, key in wanted:
            if masked in missing and free[key]:
                self._found[free[key].popleft()] = masked
                del missing[masked]
        self._missing = list(missing)

    def finish(self, weights: np.ndarray | None = None) -> str:
        """Return the translation. If it `needs_alignment`, `weights` are those of its `passages`."""
        if not self._found and weights is None:
            return self._prefix + (self._text.upper() if self.segment.upper else self._text)
        words = find_words(self._text, self._found)
        ends = [0, *(end for _, end in words)]
        pieces = [self._piece(word, at) for word, at in zip(words, ends, strict=False)]
        if weights is not None:
            pieces = self._with_missing(pieces, words, weights.copy())
        in_turn = [piece for piece in pieces if piece.span and takes_next_argument(piece.span)]
        for piece, span in zip(in_turn, sorted(piece.span for piece in in_turn if piece.span), strict=True):
            piece.text = span.text
        for piece in pieces:
            if self.segment.upper and (piece.span is None or piece.span.kind is Kind.TERM):
                piece.text = piece.text.upper()
        return _join(self._prefix, pieces)

    def _piece(self, word: Range, previous_end: int) -> _Piece:
        piece = _Piece(self._text[previous_end : word[0]], self._text[slice(*word)])
        if word not in self._found:
            return piece
        if (masked := self._found[word]) is None:
            return _Piece(piece.space if is_letter(self._text[word[1] : word[1] + 1]) else "", "")
        if masked.span.kind is Kind.NUMBER and number_value(piece.text) == number_value(masked.span.text):
            return _Piece(piece.space, piece.text, masked.span)  # as the target's language writes it
        return _written_over(piece, masked.span, is_first=word[0] == 0)

    def _with_missing(self, pieces: list[_Piece], words: list[Range], weights: np.ndarray) -> list[_Piece]:
        """Write terms and numbers over the model's words for them, and put the other spans between words."""
        source_words = self._source_words()
        columns = {word: column for column, word in enumerate(source_words)}
        for row, word in enumerate(words):
            if masked := self._found.get(word):
                _pin(weights, row, columns[masked.range])
        between = []
        for masked in self._missing:
            is_translated = masked.replacement and masked.span.kind in (Kind.TERM, Kind.NUMBER)
            if not (is_translated and _overwrite(pieces, weights, columns[masked.range], masked.span)):
                between.append(masked)
        replacements = {masked.range for masked in self.segment.masked}
        source_signs = [
            word not in replacements and _is_sign(self.segment.source[slice(*word)]) for word in source_words
        ]
        placer = Placer(weights, source_signs, [not piece.span and _is_sign(piece.text) for piece in pieces])
        placed = placer.place([masked.span for masked in between], [masked.start for masked in between], source_words)
        return list(self._interleave(pieces, placed))

    def _interleave(self, words: list[_Piece], placed: list[Placed]) -> Iterator[_Piece]:
        """Yield words and spans in order. A span has the spaces that it had, and a tag hugs what it encloses."""
        written = self.segment.written
        slots = defaultdict[int, list[_Piece]](list)
        for span, slot, hugs in placed:
            before = "" if hugs else written[span.start - 1 : span.start]
            after = "" if hugs else written[span.end : span.end + 1]
            if span.kind is Kind.NUMBER:  # which is now a word of its own, whatever it clung to
                span = span._replace(kind=Kind.PLACEHOLDER)
            slots[slot] += [_Piece(_space_for(before, span), span.text, span), _Piece(_space_for(after, span), "")]
        for number, word in enumerate([*words, _Piece("", "")]):
            back, front = slots[2 * number], slots[2 * number + 1]
            is_broken = any(piece.span and is_line_break(piece.span) for piece in back + front)
            gap = [*back, _Piece("" if is_broken else word.space, ""), *front]
            while not word.space and word.text[:1] in CLINGING and gap and not gap[-1].text:
                gap.pop()
            yield from (*gap, _Piece("", word.text, word.span))


def _overwrite(pieces: list[_Piece], weights: np.ndarray, column: int, span: Span) -> bool:
    """Write a span over the words that translate the source word `column`, and return whether there were any."""
    is_free = [not (piece.span or _is_sign(piece.text)) for piece in pieces]
    owed = np.where(is_free, weights[:, column], -len(pieces))
    if owed.max(initial=0) < _TRANSLATES:
        return False
    start, end = best_run(owed, 0.5)
    pieces[start] = _written_over(pieces[start], span, start == 0)
    pieces[start + 1 : end] = [_Piece("", "") for _ in range(start + 1, end)]
    _pin(weights, start, column)
    return True


def _written_over(piece: _Piece, span: Span, is_first: bool) -> _Piece:
    starts_sentence = is_first and span.kind is Kind.TERM and piece.text[:1].isupper()
    return _Piece(piece.space, capitalize(span.text) if starts_sentence else span.text, span)


def _is_sign(word: str) -> bool:
    return not any(map(str.isalnum, word))


def _not_in(prefix: str, spans: list[MaskedSpan]) -> Iterator[MaskedSpan]:
    """Yield the spans that the user's prefix does not hold already."""
    for masked in spans:
        if masked.span.text in prefix:
            prefix = prefix.replace(masked.span.text, " ", 1)
        else:
            yield masked


def _key(replacement: str) -> str:
    return number_value(replacement) if replacement[-1].isdigit() else replacement


def _pin(weights: np.ndarray, row: int, column: int) -> None:
    weights[:, column] = weights[row] = 0
    weights[row, column] = 1


def _space_for(neighbour: str, span: Span) -> str:
    is_word = span.kind in (Kind.PLACEHOLDER, Kind.NUMBER, Kind.TERM)
    return " " if neighbour.isspace() or (is_word and neighbour.isalpha() and not is_letter(neighbour)) else ""


def _join(prefix: str, pieces: list[_Piece]) -> str:
    """Write the pieces with one space at most between two, and one wherever a span would run into a word."""
    parts = [prefix]
    previous = _Piece("", prefix)
    space = ""
    for piece in pieces:
        space = space or piece.space
        if piece.text:
            if previous.text:
                parts.append(space or (" " if _would_merge(previous, piece) else ""))
            parts.append(piece.text)
            previous = piece
            space = ""
    return "".join(parts)


def _would_merge(left: _Piece, right: _Piece) -> bool:
    kinds = [piece.span and piece.span.kind for piece in (left, right)]
    letters = [is_letter(left.text[-1]), is_letter(right.text[0])]
    if Kind.NUMBER in kinds and not all(kinds):  # as in `3rd`
        return left.text[-1].isdigit() and right.text[0].isdigit()
    are_words = all(kind is Kind.PLACEHOLDER or letter for kind, letter in zip(kinds, letters, strict=True))
    return are_words and any(kinds) and Kind.STANDALONE not in kinds
