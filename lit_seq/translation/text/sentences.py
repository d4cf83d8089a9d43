"""Where a line is cut into sentences, and what stands between their translations."""

import itertools
from collections.abc import Sequence

import sentencex

from lit_seq.translation.text.scripts import CJK, UNSPACED, Range, pattern
from lit_seq.translation.text.spans import SILENT, Kind, Span, find_markup, is_block, is_line_break, mask

_LETTER = "ŋ"  # stands for a span's characters. Unlike X, it makes no numeral, initial or abbreviation
_AS_PROSE = str.maketrans({kind.value: " " if kind.value in SILENT else _LETTER for kind in Kind})
_TRAILING = pattern(rf"[\s{Kind.CLOSING.value}{Kind.ORNAMENT.value}]*")
_AFTER_STOP = pattern(r"(?<=[.!?])\s++\p{Ll}")
_GOES_ON = pattern(rf"[\s{SILENT}]{{0,100}}+[\p{{Ll}},]")
_WEAKER_CUTS = (
    pattern(r"(?<=[,;:])\s|(?<=[，；：、])"),
    pattern(r"\s"),
    pattern(rf"(?=[{UNSPACED}])(?<![\u0e40-\u0e44\u0ec0-\u0ec4\u17d2\u1039])(?=[\p{{L}}--\u0e33\u0eb3])"),
    pattern(rf"(?<=[^{Kind.OPENING.value}]){Kind.OPENING.value}"),
)
_UNSPACED = pattern(f"[{UNSPACED}]")
_ENDS_UNSPACED = pattern(rf"(?r)[{CJK}][”’\"'{SILENT}]*")


def split_sentences(line: str, spans: Sequence[Span], language: str, at_stops: bool = True) -> list[Range]:
    """Return the sentences of a line. None ends within one of its `spans`, and none runs on across a block's tag."""
    masked = mask(line, spans)
    cuts = {span.start if span.kind is Kind.OPENING else span.end for span in spans if _ends_sentence(span, masked)}
    if at_stops:
        prose = list(masked.translate(_AS_PROSE))
        for span in spans:  # an ordinal or an abbreviation shows only in its own characters
            if span.kind is Kind.NUMBER:
                prose[span.start : span.end] = span.text
            elif span.kind.value not in SILENT and span.end - span.start > 1:
                prose[span.start] = _LETTER.upper()
        text = "".join(prose)
        if masked.islower():  # the rules of some languages look for a capital
            text = _AFTER_STOP.sub(lambda match: match[0][:-1] + match[0][-1].upper()[0], text)
        start, inside = 0, {at for span in spans for at in range(span.start + 1, span.end)}
        for sentence in sentencex.segment(language, text)[:-1]:
            if visible := len(sentence.rstrip()):
                cuts.add(_TRAILING.match(masked, start + visible).end())
            start += len(sentence)
        cuts -= inside
    ranges = (_stripped(line, *each) for each in itertools.pairwise(sorted({0, *cuts, len(line)})))
    return [(start, end) for start, end in ranges if start < end]


def _ends_sentence(span: Span, masked: str) -> bool:
    """A block's tag does, and so does a line break, unless it only wraps a sentence that goes on."""
    return is_block(span) and not (is_line_break(span) and _GOES_ON.match(masked, span.end))


def halve(masked: str, start: int, end: int) -> list[Range]:
    """Cut a sentence near its middle, at a clause or else between words. Return nothing if it is one word."""
    middle, quarter = (start + end) // 2, (end - start) // 4
    for signs, margin in zip(_WEAKER_CUTS, (quarter, 0, 0, 0), strict=True):
        places = [match.start() for match in signs.finditer(masked, start + margin, end - margin)]
        if places := [place for place in places if start < place < end]:
            cut = min(places, key=lambda place: abs(place - middle))
            return [_stripped(masked, start, cut), _stripped(masked, cut, end)]
    return []


def _stripped(text: str, start: int, end: int) -> Range:
    part = text[start:end]
    return end - len(part.lstrip()), start + len(part.rstrip())


def separator(line: str, first: Range, second: Range, translation: str) -> str:
    """Return what follows the `translation` of the sentence `first`, before that of `second`."""
    if _ends_unspaced(translation):
        return ""
    is_unspaced = _UNSPACED.search(line, first[1] - 1, first[1] + 1) or _ends_unspaced(line[slice(*first)])
    return line[first[1] : second[0]] or (" " if is_unspaced else "")


def _ends_unspaced(text: str) -> bool:
    return not text.isascii() and bool(_ENDS_UNSPACED.match(mask(text, find_markup(text))))
