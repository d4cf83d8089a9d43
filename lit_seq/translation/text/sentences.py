"""Where a line is cut into sentences, what stands between their translations, and their final punctuation."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import sentencex

from lit_seq.translation.text.spans import (
    CJK,
    SILENT,
    UNSPACED,
    Kind,
    Range,
    Span,
    find_markup,
    is_block,
    is_line_break,
    mask,
    pattern,
)

_LETTER = "ŋ"  # stands for a span's characters. Unlike X, it makes no numeral, initial or abbreviation
_AS_PROSE = str.maketrans({kind.value: " " if kind.value in SILENT else _LETTER for kind in Kind})
_TRAILING = pattern(rf"[\s{Kind.CLOSING.value}{Kind.STANDALONE.value}]*")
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
_PLAIN = str.maketrans("。．।۔։።။។！？؟：，；、،؛", "........!??:,;,,;")
_WIDE = str.maketrans(".!?:,;", "。！？：，；")
_ARABIC = str.maketrans("?,;", "؟،؛")
_ENDING = pattern(rf"(?r)(\s?[.!?…:,;{''.join(map(chr, _PLAIN))}]*+)([\"'“”‘’«»)\]）」』]*+)")
_IN_WIDE = pattern(f"[{CJK}]")
_IN_ARABIC = pattern(r"\p{Arabic}")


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
        start = 0
        for sentence in sentencex.segment(language.partition("_")[0] or "en", text)[:-1]:
            if visible := len(sentence.rstrip()):
                cuts.add(_TRAILING.match(masked, start + visible).end())
            start += len(sentence)
        cuts -= {at for span in spans for at in range(span.start + 1, span.end)}
    ranges = (_stripped(line, *ends) for ends in itertools.pairwise(sorted({0, *cuts, len(line)})))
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


class Punctuated(NamedTuple):
    """A sentence as its `body`, its final `punctuation` with any space before that, and the `quotes` that follow."""

    body: str
    punctuation: str
    quotes: str

    @classmethod
    def of(cls, text: str) -> "Punctuated":
        """Take a sentence apart."""
        match = _ENDING.match(text)
        assert match is not None
        return cls(text[: match.start()], match[1], match[2]) if match[1].strip() else cls(text, "", "")

    @property
    def ending(self) -> str:
        """The punctuation as English writes it: `.` for `。`."""
        return self.punctuation.strip().translate(_PLAIN)

    def with_ending(self, ending: str) -> str:
        """Return the sentence with `ending`, in the sentence's own script, for its punctuation."""
        if 4 * len(_IN_WIDE.findall(self.body)) > len(self.body):
            ending = ending.translate(_WIDE) if ".." not in ending else "……"
        elif 3 * len(_IN_ARABIC.findall(self.body)) > len(self.body):
            ending = ending.translate(_ARABIC)
        space = " " if ending[:1].strip() and self.punctuation[:1].isspace() else ""
        return self.body + space + ending + self.quotes


def follow_ending(translation: str, ending: str) -> str:
    """Give a translation the `ending` of its source, or none, unless the model chose something other than a stop."""
    ended = Punctuated.of(translation)
    return ended.with_ending(ending) if ending != "." and ended.ending in (".", "") and ended.body else translation
