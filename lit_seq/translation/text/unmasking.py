"""Postprocessing: restoring the source's spans, case and final punctuation in the model's output."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import regex

from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.translation.text.casing import capitalize, truecasers
from lit_seq.translation.text.corpus_stats import stats_of
from lit_seq.translation.text.glossary import Glossary
from lit_seq.translation.text.masking import SHOWN, MaskedSpan, Segment
from lit_seq.translation.text.numbers import localizer
from lit_seq.translation.text.quotes import is_quote, with_quotes
from lit_seq.translation.text.sentences import follow_ending
from lit_seq.translation.text.spans import (
    PLACEHOLDER_TOKENS,
    RESERVED,
    TRAILING_PUNCTUATION,
    Kind,
    Range,
    Span,
    find_markup,
    find_words,
    is_identifier,
    is_letter,
    is_line_break,
    mask,
    takes_next_argument,
    with_texts,
)
from lit_seq.translation.text.tag_projection import ProjectedSpan, TagProjector, best_run
from lit_seq.translation.text.word_alignment import Passage

_MIN_TERM_WEIGHT = 0.3  # the alignment weight from which a target word counts as the model's translation of a term


@dataclass
class _Piece:
    """A word or a span of the finished translation, and the space before it."""

    space: str
    text: str
    span: Span | None = None


class Unmasker:
    """Locates a segment's spans in the model's output, and reinserts those that were masked out or dropped.

    Args:
        segment: The preprocessed source segment.
        text: The model's raw translation.
        vocabulary: The model's vocabulary for this direction.
        strict: Whether to remove markup that the model hallucinated.

    Attributes:
        failed: The spans that the model read but did not reproduce. If there are any, the segment is translated again.
    """

    def __init__(self, segment: Segment, text: str, vocabulary: Vocabulary, strict: bool) -> None:
        self._segment = segment
        self._stats = stats_of(vocabulary)
        self._prefix = text[: len(vocabulary.target.decode(segment.prefix))] if segment.prefix else ""
        self._found: dict[Range, tuple[str, MaskedSpan | None]] = {}  # by range of the output: its new text and span
        self._missing: list[MaskedSpan] = []
        self.failed: list[Span] = []
        has_terms = any(span.kind is Kind.TERM for span in segment.spans)
        self._is_copy = text.split() == segment.source.split() and not (self._prefix or has_terms)
        if self._is_copy:
            return

        text = text[len(self._prefix) :]
        if segment.ending is not None:
            text = follow_ending(text, segment.ending)
        if segment.small and not self._prefix:
            text = truecasers(vocabulary)[1].without_first_capital(text)
        self._text = self._with_quotes(text) if segment.counts_quotes else text
        self._missing = list(_not_in(self._prefix, segment.masked))
        if has_terms:
            self._find_terms()
        self._find_replacements(strict)
        self._find_numbers()
        for masked in self._missing:
            if masked.span.kind is not Kind.TERM and masked.replacement not in PLACEHOLDER_TOKENS:  # also excludes ""
                self.failed.append(masked.span)

    @property
    def needs_alignment(self) -> bool:
        """Whether a missing span needs word alignment to be placed. One at an end of the sentence stays at that end."""
        return any(masked.replacement or 0 < masked.start < self._segment.length for masked in self._missing)

    def passages(self) -> tuple[Passage, Passage]:
        """Return the source and the translation, to be aligned."""
        shift = len(self._prefix)
        words = [(start + shift, end + shift) for start, end in find_words(self._text, self._found)]
        return Passage(self._segment.source, self._source_words()), Passage(self._prefix + self._text, words)

    def _source_words(self) -> list[Range]:
        whole = [masked.range for masked in self._segment.masked if masked.replacement]
        return find_words(self._segment.source[: self._segment.length], whole)

    def _unclaimed(self) -> str:
        """Return the translation with the spans that were already located in it masked."""
        return mask(self._text, [Span(*place, Kind.TERM, "") for place in self._found])

    def _claim(self, masked: MaskedSpan, place: Range) -> None:
        self._found[place] = masked.span.text, masked
        self._missing.remove(masked)

    def _find_terms(self) -> None:
        terms = [masked for masked in self._missing if masked.span.kind is Kind.TERM]
        places = defaultdict[str, deque[Range]](deque)
        glossary = Glossary({masked.span.text: masked.span.text.casefold() for masked in terms})
        for span in glossary.find(self._text, find_markup(self._text)):
            places[span.text].append((span.start, span.end))
        for masked in terms:
            if free := places[masked.span.text.casefold()]:
                self._claim(masked, free.popleft())

    def _find_replacements(self, strict: bool) -> None:
        """Locate the placeholders and stand-ins in the output. Mark duplicates and hallucinated markup for removal."""
        markup = [span for span in find_markup(self._unclaimed()) if Kind.TERM.value not in span.text]
        wanted = [masked for masked in self._missing if masked.replacement and not self._is_translated(masked)]
        for masked in sorted(wanted, key=lambda masked: -len(masked.replacement)):
            if places := self._places_of(masked.replacement, markup):
                self._claim(masked, places[0])
        for masked in wanted:
            self._found |= dict.fromkeys(self._places_of(masked.replacement, markup), ("", None))
        for span in markup:
            if (strict and not is_identifier(span)) or span.text in RESERVED:
                self._found.setdefault((span.start, span.end), ("", None))
        if any("%" in masked.span.text and takes_next_argument(masked.span) for masked in self._segment.masked):
            self._escape_percent_signs()

    def _is_translated(self, masked: MaskedSpan) -> bool:
        """Whether the model is to translate this span (a term, or an unmasked number) rather than copy it."""
        is_shown_number = masked.span.kind is Kind.NUMBER and self._segment.failures[masked.span] == SHOWN
        return is_shown_number or masked.span.kind is Kind.TERM

    def _places_of(self, replacement: str, markup: Sequence[Span]) -> list[Range]:
        """Return where the model wrote `replacement`, other than within a longer word, number or span."""
        text = self._unclaimed()
        places = [(span.start, span.end) for span in markup if text[span.start : span.end] == replacement]
        before = r"(?<![A-Za-z\d]|\d[.,])" if replacement[0].isalnum() else ""
        after = r"(?![A-Za-z\d])" if replacement[-1].isalpha() else r"(?![.,]?\d)"
        matches = regex.finditer(before + regex.escape(replacement) + after, mask(text, markup))
        return sorted(places + [match.span() for match in matches])

    def _escape_percent_signs(self) -> None:
        """In a format string of printf, a percent sign that the model writes for a word must be doubled."""
        non_numbers = [span for span in self._segment.spans if span.kind is not Kind.NUMBER]
        if "%" not in mask(self._segment.written, non_numbers):
            self._found |= {sign.span(): ("%%", None) for sign in regex.finditer("%", self._unclaimed())}

    def _find_numbers(self) -> None:
        segment = self._segment
        numbers = {masked.span: masked for masked in self._missing if masked.span.kind is Kind.NUMBER}
        if shown := [span for span, masked in numbers.items() if self._is_translated(masked)]:
            markup = [span for span in segment.spans if span.kind is not Kind.NUMBER and not is_quote(span)]
            locales = localizer(self._stats.language, self._stats.target_language)
            matches = locales.match(mask(segment.written, markup), shown, self._unclaimed())
            for span, places in matches.items():
                self._found |= {place: (text, numbers[span]) for place, text in places.items()}
                self._missing.remove(numbers[span])

    def _with_quotes(self, text: str) -> str:
        """Return the translation with as many quotation marks as the model read, or else add those to `failed`."""
        segment = self._segment
        hidden = [masked.span for masked in segment.masked]
        shown = [span for span in segment.spans if is_quote(span) and span not in hidden]
        repaired = with_quotes(self._prefix + text, mask(segment.written, hidden), shown)
        if repaired is None or not repaired.startswith(self._prefix):
            self.failed += shown
            return text
        return repaired[len(self._prefix) :]

    def finish(self, weights: np.ndarray | None = None) -> str:
        """Return the final translation. If `needs_alignment`, pass the `word_weights` of `passages()` as `weights`."""
        segment = self._segment
        if self._is_copy:
            return with_texts(segment.written, [masked.span for masked in segment.masked])
        if not (self._found or self._missing):
            return self._prefix + (self._text.upper() if segment.upper else self._text)
        words = find_words(self._text, self._found)
        ends = [0, *(end for _, end in words)]
        pieces = [self._piece(word, at) for word, at in zip(words, ends, strict=False)]
        if self._missing:
            weights = np.zeros((len(words), len(self._source_words()))) if weights is None else weights.copy()
            pieces = self._with_missing(pieces, words, weights)
        _restore_argument_order(pieces)
        for piece in pieces:
            if segment.upper and (piece.span is None or piece.span.kind is Kind.TERM):
                piece.text = piece.text.upper()
        return _join(self._prefix, pieces)

    def _piece(self, word: Range, previous_end: int) -> _Piece:
        piece = _Piece(self._text[previous_end : word[0]], self._text[slice(*word)])
        if word not in self._found:
            return piece
        text, masked = self._found[word]
        if masked and masked.span.kind is Kind.TERM:
            return _term_for(piece, masked.span, is_first=word[0] == 0)
        following = self._text[word[1] : word[1] + 1]
        keeps_space = text or following.strip(TRAILING_PUNCTUATION + " ")
        return _Piece(piece.space if keeps_space else "", text, masked.span if masked else None)

    def _with_missing(self, pieces: list[_Piece], words: list[Range], weights: np.ndarray) -> list[_Piece]:
        """Replace the model's own translations of missing terms, and insert the other missing spans between words."""
        source_words = self._source_words()
        columns = {word: column for column, word in enumerate(source_words)}
        missing = list(self._missing)
        for row, word in enumerate(words):
            if masked := self._found.get(word, ("", None))[1]:
                if masked.span.kind is Kind.TERM:  # of the terms with this translation, take the best aligned
                    missing.append(masked)
                    alike = [other for other in missing if other.span[2:] == masked.span[2:]]
                    masked = alike[np.argmax([weights[row, columns[other.range]] for other in alike])]
                    missing.remove(masked)
                _pin(weights, row, columns[masked.range])
        between = []
        for masked in sorted(missing):
            if not (masked.span.kind is Kind.TERM and _overwrite(pieces, weights, columns[masked.range], masked.span)):
                between.append(masked)
        replacements = {masked.range for masked in self._segment.masked}
        source_signs = [
            word not in replacements and _is_punctuation(self._segment.source[slice(*word)]) for word in source_words
        ]
        placer = TagProjector(
            weights, source_signs, [not piece.span and _is_punctuation(piece.text) for piece in pieces]
        )
        placed = placer.place([masked.span for masked in between], [masked.start for masked in between], source_words)
        return list(self._interleave(pieces, placed))

    def _interleave(self, words: list[_Piece], placed: list[ProjectedSpan]) -> Iterator[_Piece]:
        """Yield words and spans in order. A span keeps its source spacing, and a tag touches the words it encloses."""
        written = self._segment.written
        slots = defaultdict[int, list[_Piece]](list)
        for span, slot, hugs in placed:
            before = "" if hugs else written[span.start - 1 : span.start]
            after = "" if hugs else written[span.end : span.end + 1]
            if is_quote(span) and span.kind is Kind.OPENING:
                after = ""
            elif is_quote(span):
                before = ""
            elif span.kind is Kind.NUMBER:  # it is now a separate word, even if it was attached to one
                span = span._replace(kind=Kind.PLACEHOLDER)
            slots[slot] += [_Piece(_space_for(before, span), span.text, span), _Piece(_space_for(after, span), "")]
        for number, word in enumerate([*words, _Piece("", "")]):
            back, front = slots[2 * number], slots[2 * number + 1]
            is_broken = any(piece.span and is_line_break(piece.span) for piece in back + front)
            gap = [*back, _Piece("" if is_broken else word.space, ""), *front]
            while not word.space and word.text[:1] in TRAILING_PUNCTUATION and gap and not gap[-1].text:
                gap.pop()
            yield from (*gap, _Piece("", word.text, word.span))


def _overwrite(pieces: list[_Piece], weights: np.ndarray, column: int, span: Span) -> bool:
    """Write a term over the words that translate the source word `column`, and return whether there were any."""
    is_free = [not (piece.span or _is_punctuation(piece.text)) for piece in pieces]
    owed = np.where(is_free, weights[:, column], -len(pieces))
    if owed.max(initial=0) < _MIN_TERM_WEIGHT:
        return False
    start, end = best_run(owed, 0.5)
    pieces[start] = _term_for(pieces[start], span, start == 0)
    pieces[start + 1 : end] = [_Piece("", "") for _ in range(start + 1, end)]
    _pin(weights, start, column)
    return True


def _term_for(piece: _Piece, span: Span, is_first: bool) -> _Piece:
    starts_sentence = is_first and piece.text[:1].isupper()
    return _Piece(piece.space, capitalize(span.text) if starts_sentence else span.text, span)


def _is_punctuation(word: str) -> bool:
    return not any(map(str.isalnum, word))


def _not_in(prefix: str, spans: list[MaskedSpan]) -> Iterator[MaskedSpan]:
    """Yield the spans that the user's forced prefix does not already contain."""
    for masked in spans:
        if masked.span.text in prefix:
            prefix = prefix.replace(masked.span.text, " ", 1)
        else:
            yield masked


def _restore_argument_order(pieces: list[_Piece]) -> None:
    """Restore the source order of unnumbered format arguments. If a tag contains one, restore that of all markup."""
    moved = [piece for piece in pieces if piece.span and takes_next_argument(piece.span)]
    spans = [piece.span for piece in moved if piece.span]
    if spans != sorted(spans) and any(span.kind is not Kind.PLACEHOLDER for span in spans):
        moved = [piece for piece in pieces if piece.span and piece.span.kind not in (Kind.NUMBER, Kind.TERM)]
    for piece, span in zip(moved, sorted(piece.span for piece in moved if piece.span), strict=True):
        piece.text = span.text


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
