"""From what the model wrote to a translation that has its source's spans, case and final punctuation."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lit_seq.translation.text.alignment import Passage
from lit_seq.translation.text.casing import Truecaser, capitalize
from lit_seq.translation.text.endings import follow_ending
from lit_seq.translation.text.glossary import Glossary
from lit_seq.translation.text.placing import Placed, Placer, best_run
from lit_seq.translation.text.preparing import Held, Sentence
from lit_seq.translation.text.scripts import CLINGING, Range, find_words, is_letter
from lit_seq.translation.text.spans import (
    MARKS,
    RESERVED,
    Kind,
    Span,
    find_markup,
    find_numbers,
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


class Draft:
    """What the model wrote for a sentence, and which of the sentence's spans it holds.

    Args:
        sentence: The source.
        text: The model's translation.
        prefix: What the user had it start with, which stays as it is.
        strict: Whether to remove the markup that the model made up.
        truecaser: The target's.
    """

    def __init__(self, sentence: Sentence, text: str, prefix: str, strict: bool, truecaser: Truecaser) -> None:
        self._sentence, self._prefix = sentence, text[: len(prefix)]
        text = text[len(prefix) :]
        if sentence.ending is not None:
            text = follow_ending(text, sentence.ending)
        self._text = truecaser.without_first_capital(text) if sentence.small and not prefix else text
        self._missing = list(_not_in(self._prefix, sentence.held))
        self._found: dict[Range, Held | None] = {}  # None for what is to be removed
        if self._missing:
            self._find_terms()
        self._find_stand_ins(strict)

    @property
    def needs_alignment(self) -> bool:
        """Whether any span has yet to be placed."""
        return bool(self._missing)

    def passages(self) -> tuple[Passage, Passage]:
        """Return the source and the translation, to be aligned."""
        words = [
            (start + len(self._prefix), end + len(self._prefix)) for start, end in find_words(self._text, self._found)
        ]
        return Passage(self._sentence.source, self._sentence.words()), Passage(self._prefix + self._text, words)

    def _find_terms(self) -> None:
        terms = [held for held in self._missing if held.span.kind is Kind.TERM]
        written = Glossary({held.span.text: held.span.text.casefold() for held in terms}).find(self._text)
        self._claim([(held, held.span.text.casefold()) for held in terms], [(span, span.text) for span in written])

    def _find_stand_ins(self, strict: bool) -> None:
        """Find each stand-in or, failing that, what the model wrote in its place."""
        text = mask(self._text, [Span(*found, Kind.TERM, "") for found in self._found]) if self._found else self._text
        markup = [span for span in find_markup(text) if Kind.TERM.value not in span.text]
        if self._missing:
            written = markup + find_numbers(mask(text, markup))
            shown = [held for held in self._missing if held.stand_in and held.span.kind is not Kind.TERM]
            self._claim([(held, _key(held.stand_in)) for held in shown], [(each, _key(each.text)) for each in written])
            kinds = [(each, Kind.PLACEHOLDER if each.text in MARKS else each.kind) for each in written]
            self._claim([(held, held.span.kind) for held in shown], kinds)
        for span in markup:
            if strict or span.text in RESERVED:
                self._found.setdefault((span.start, span.end), None)

    def _claim(self, wanted: Sequence[tuple[Held, object]], written: Sequence[tuple[Span, object]]) -> None:
        """Pair missing spans, in order, with unclaimed ones of the translation that have the same key."""
        free, missing = defaultdict[object, deque[Range]](deque), dict.fromkeys(self._missing)
        for span, key in written:
            if (span.start, span.end) not in self._found:
                free[key].append((span.start, span.end))
        for held, key in wanted:
            if held in missing and free[key]:
                self._found[free[key].popleft()] = held
                del missing[held]
        self._missing = list(missing)

    def finish(self, weights: np.ndarray | None = None) -> str:
        """Return the translation. If it `needs_alignment`, `weights` are those of its `passages`."""
        if not self._found and weights is None:
            return self._prefix + (self._text.upper() if self._sentence.upper else self._text)
        words = find_words(self._text, self._found)
        ends = [0, *(end for _, end in words)]
        pieces = [self._piece(word, at) for word, at in zip(words, ends, strict=False)]
        if weights is not None:
            pieces = self._with_missing(pieces, words, weights.copy())
        in_turn = [piece for piece in pieces if piece.span and takes_next_argument(piece.span)]
        for piece, span in zip(in_turn, sorted(piece.span for piece in in_turn if piece.span), strict=True):
            piece.text = span.text
        for piece in pieces:
            if self._sentence.upper and (piece.span is None or piece.span.kind is Kind.TERM):
                piece.text = piece.text.upper()
        return _join(self._prefix, pieces)

    def _piece(self, word: Range, previous_end: int) -> _Piece:
        piece = _Piece(self._text[previous_end : word[0]], self._text[slice(*word)])
        if word not in self._found:
            return piece
        if (held := self._found[word]) is None:
            return _Piece(piece.space if is_letter(self._text[word[1] : word[1] + 1]) else "", "")
        if held.span.kind is Kind.NUMBER and number_value(piece.text) == number_value(held.span.text):
            return _Piece(piece.space, piece.text, held.span)  # as the target's language writes it
        return _written_over(piece, held.span, is_first=word[0] == 0)

    def _with_missing(self, pieces: list[_Piece], words: list[Range], weights: np.ndarray) -> list[_Piece]:
        """Write terms and numbers over the model's words for them, and put the other spans between words."""
        source, source_words = self._sentence.source, self._sentence.words()
        columns = {word: column for column, word in enumerate(source_words)}
        for row, word in enumerate(words):
            if held := self._found.get(word):
                _pin(weights, row, columns[held.range])
        between = []
        for held in self._missing:
            is_translated = held.stand_in and held.span.kind in (Kind.TERM, Kind.NUMBER)
            if not (is_translated and _overwrite(pieces, weights, columns[held.range], held.span)):
                between.append(held)
        stand_ins = {held.range for held in self._sentence.held}
        source_signs = [word not in stand_ins and _is_sign(source[slice(*word)]) for word in source_words]
        placer = Placer(weights, source_signs, [not piece.span and _is_sign(piece.text) for piece in pieces])
        placed = placer.place([held.span for held in between], [held.start for held in between], source_words)
        return list(self._interleave(pieces, placed))

    def _interleave(self, words: list[_Piece], placed: list[Placed]) -> Iterator[_Piece]:
        """Yield words and spans in order. A span has the spaces that it had, and a tag hugs what it encloses."""
        written, slots = self._sentence.written, defaultdict[int, list[_Piece]](list)
        for span, slot, hugs in placed:
            before, after = (
                ("", "") if hugs else (written[span.start - 1 : span.start], written[span.end : span.end + 1])
            )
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
    pieces[start:end] = [
        _written_over(pieces[start], span, start == 0),
        *(_Piece("", "") for _ in range(start + 1, end)),
    ]
    _pin(weights, start, column)
    return True


def _written_over(piece: _Piece, span: Span, is_first: bool) -> _Piece:
    starts_sentence = is_first and span.kind is Kind.TERM and piece.text[:1].isupper()
    return _Piece(piece.space, capitalize(span.text) if starts_sentence else span.text, span)


def _is_sign(word: str) -> bool:
    return not any(map(str.isalnum, word))


def _not_in(prefix: str, spans: list[Held]) -> Iterator[Held]:
    """Yield the spans that the user's prefix does not hold already."""
    for held in spans:
        if held.span.text in prefix:
            prefix = prefix.replace(held.span.text, " ", 1)
        else:
            yield held


def _key(stand_in: str) -> str:
    return number_value(stand_in) if stand_in[-1].isdigit() else stand_in


def _pin(weights: np.ndarray, row: int, column: int) -> None:
    weights[:, column] = weights[row] = 0
    weights[row, column] = 1


def _space_for(neighbour: str, span: Span) -> str:
    is_word = span.kind in (Kind.PLACEHOLDER, Kind.NUMBER, Kind.TERM)
    return " " if neighbour.isspace() or (is_word and neighbour.isalpha() and not is_letter(neighbour)) else ""


def _join(prefix: str, pieces: list[_Piece]) -> str:
    """Write the pieces with one space at most between two, and one wherever a span would run into a word."""
    parts, space, previous = [prefix], "", _Piece("", prefix)
    for piece in pieces:
        space = space or piece.space
        if piece.text:
            if previous.text:
                parts.append(space or " " * _would_merge(previous, piece))
            parts.append(piece.text)
            space, previous = "", piece
    return "".join(parts)


def _would_merge(left: _Piece, right: _Piece) -> bool:
    kinds = [piece.span and piece.span.kind for piece in (left, right)]
    letters = [is_letter(left.text[-1]), is_letter(right.text[0])]
    if Kind.NUMBER in kinds and not all(kinds):  # as in `3rd`
        return left.text[-1].isdigit() and right.text[0].isdigit()
    return (
        any(kinds)
        and Kind.ORNAMENT not in kinds
        and all(kind is Kind.PLACEHOLDER or letter for kind, letter in zip(kinds, letters, strict=True))
    )
