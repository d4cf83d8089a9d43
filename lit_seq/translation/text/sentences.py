"""Sentence splitting, the separators between translated sentences, and sentence-final punctuation."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import babel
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
_QUOTE = r"\p{Quotation_Mark}"
_TIBETAN_STOP = r"[\p{Terminal_Punctuation}&&\p{Tibetan}]"
_SCRIPT_STOP = rf"[[\p{{Sentence_Break=STerm}}{_TIBETAN_STOP}]--[\p{{ASCII}}၊]]"  # `၊` is Myanmar's comma
_STOPS_FOR_SPLITTER = pattern(rf"(?!។ល។)(?<!។ល){_SCRIPT_STOP}")  # `។ល។` is Khmer's "etc."
_QUOTES_AND_COMMAS = pattern(rf"(?!(?<=\p{{L}})['’]\p{{L}})[{_QUOTE}၊]")
_INNER_STOP = pattern(r"[[\p{Terminal_Punctuation}\p{Sentence_Terminal}…]--,](?=.)")  # without one, skip the splitter
_AFTER_STOP = pattern(r"(?<=[.!?])\s++\p{Ll}")
# German's rules never start a sentence at a digit. A short word, such as `inkl.`, may be an unlisted abbreviation.
_DIGIT_AFTER_STOP = pattern(r"(?<=(?:\p{L}{5}\.|\p{Lu}\p{L}{3}\.|[!?])\s{1,9})\d")
# What still belongs to a sentence after its stop: spaces, tags and closing quotation marks.
_TRAILING = pattern(
    rf"(?:[\s{Kind.CLOSING.value}{Kind.STANDALONE.value}{_TIBETAN_STOP}]"
    rf"|(?<!\s)(?:[\p{{Pe}}\p{{Pf}}\"']|{_QUOTE}(?!\w))|\p{{Pf}}(?!\S)|{_QUOTE}\s*+$)*"
)
_CLOSERS = rf"(?:\s?[{_QUOTE}{Kind.CLOSING.value}\p{{Pd}}]){{1,9}}+"
_SPEAKER_FOLLOWS = pattern(rf"{_CLOSERS}(?:[,.;:]|(?<=[」』])[とっ]|\s\p{{Ll}}(?<=[?!]\W+.))")  # "Who?" he asked.
_TITLE = pattern(r"(?<=\sMs?\.|^Ms?\.)\s")  # which sentencex lacks, in English and in French
_ORDINAL = pattern(r"(?<=(?<![\w.,:])(?:\d+|[IVX]+)\.)\s+\p{Ll}")  # 31. oktobra
_SMALL_NUMBER = pattern(r"(?<=(?<![\w,:]|\d\.(?=\d{3}))(?:\d{1,3}|[IVX]+)\.)(?!\w)")
# German nouns have capitals too, so only a word that can follow no ordinal shows that a sentence starts.
_GERMAN_OPENER = pattern(
    r"\s+(?:Ich|Du|Er|Sie|Es|Wir|Ihr|Man|D(?:er|ie|as|en|em|es)|(?:Ein|Kein|Mein|Sein|Ihr|Unser|Dies)(?:e[mnrs]?)?"
    r"|Da(?:nn|nach|her|bei|mit|zu|rum|mals)?|Und|Aber|Doch|Denn|Auch|Als|Wenn|Jetzt|Heute|Hier|Dort|Nun|So|Bitte"
    r"|W(?:er|as|ie|o|ann|arum)|I[mn]|A[mn]|Auf|Aus|Bei|Mit|Nach|Seit|Vo[mnr]|Zu[mr]?|Für|Um)\b"
)
_CONTINUATION = pattern(rf"[\s{SILENT}]{{0,100}}+[\p{{Ll}},]")
_WEAKER_CUTS = (
    pattern(r"(?<=[,;:])\s|(?<=[，；：、])"),
    pattern(r"\s"),
    pattern(rf"(?=[{UNSPACED}])(?<![\u0e40-\u0e44\u0ec0-\u0ec4\u17d2\u1039])(?=[\p{{L}}--\u0e33\u0eb3])|(?<=་)"),
    pattern(rf"(?<=[^{Kind.OPENING.value}]){Kind.OPENING.value}"),
)
_UNSPACED = pattern(rf"[{UNSPACED}\p{{Tibetan}}]")
_ENDS_UNSPACED = pattern(rf"(?r)[{CJK}][”’\"'{SILENT}]*")
_PLAIN = str.maketrans("．！？؟፧‼⁇：，；、،؛", ".!???!?:,;,,;")
_OTHER_STOP = pattern(_SCRIPT_STOP)
_WIDE = str.maketrans(".!?:,;", "。！？：，；")
_ARABIC = str.maketrans("?,;", "؟،؛")
_ENDING = pattern(rf"(?r)(\s?[.!?…:,;{''.join(map(chr, _PLAIN))}{_SCRIPT_STOP}]*+)([\"'“”‘’«»)\]）」』]*+)")
_IN_WIDE = pattern(f"[{CJK}]")
_IN_ARABIC = pattern(r"\p{Arabic}")


def split_sentences(line: str, spans: Sequence[Span], language: str, at_stops: bool = True) -> list[Range]:
    """Return the ranges of a line's sentences. None ends within one of `spans`, or crosses a block-level tag."""
    masked = mask(line, spans)
    cuts = {span.start if span.kind is Kind.OPENING else span.end for span in spans if _ends_sentence(span, masked)}
    if at_stops and _INNER_STOP.search(masked):
        language = language.replace("-", "_").partition("_")[0] or "en"
        prose = _as_prose(masked, spans)
        for stop in _stops(prose, language):
            goes_on = _SPEAKER_FOLLOWS.match(masked, stop) or _TITLE.match(prose, stop)
            if not (goes_on or _ends_ordinal(prose, stop, language)):
                cuts.add(_TRAILING.match(masked, stop).end())
        cuts -= {at for span in spans for at in range(span.start + 1, span.end)}
    ranges = (_stripped(line, *ends) for ends in itertools.pairwise(sorted({0, *cuts, len(line)})))
    return [(start, end) for start, end in ranges if start < end]


def _as_prose(masked: str, spans: Sequence[Span]) -> str:
    """Prepare a text for sentencex, keeping its length: spans become words or spaces, and quotation marks spaces.

    sentencex never cuts within a quotation, and lacks the stops of some scripts, which become `。`.
    """
    chars = list(masked.translate(_AS_PROSE))
    for span in spans:
        if span.kind is Kind.NUMBER:  # which may be an ordinal
            chars[span.start : span.end] = span.text
        elif span.kind.value not in SILENT and span.end - span.start > 1:
            chars[span.start] = _LETTER.upper()
    return _STOPS_FOR_SPLITTER.sub("。", _QUOTES_AND_COMMAS.sub(" ", "".join(chars)))


def _stops(prose: str, language: str) -> Iterator[int]:
    """Yield the offset after each stop at which sentencex cuts."""
    if prose.replace(_LETTER.upper(), "").islower():  # the rules of some languages look for a capital
        prose = _AFTER_STOP.sub(lambda match: match[0][:-1] + match[0][-1].upper()[0], prose)
    prose = _DIGIT_AFTER_STOP.sub(_LETTER.upper(), prose)
    start = 0
    for sentence in sentencex.segment(language, prose)[:-1]:
        if visible := len(sentence.rstrip()):
            yield start + visible
        start += len(sentence)


def _ends_ordinal(prose: str, stop: int, language: str) -> bool:
    """Whether the full stop before `stop` makes an ordinal, as in `31. oktobra` and `im 13. Stock`."""
    if _SMALL_NUMBER.match(prose, stop) and _has_dotted_ordinals(language):
        return not (language == "de" and _GERMAN_OPENER.match(prose, stop))
    return bool(_ORDINAL.match(prose, stop)) and not prose.islower()


@functools.lru_cache(maxsize=64)
def _has_dotted_ordinals(language: str) -> bool:
    """Whether a language writes the day of a date, or the third quarter, as `3.`."""
    if not babel.localedata.exists(language):
        return False
    locale = babel.Locale(language)
    return "d." in locale.date_formats["long"].pattern or locale.quarters["format"]["wide"][3].startswith("3. ")


def _ends_sentence(span: Span, masked: str) -> bool:
    """Whether a span is a sentence boundary: a block-level tag, or a line break that is not in mid-sentence."""
    return is_block(span) and not (is_line_break(span) and _CONTINUATION.match(masked, span.end))


def halve(masked: str, start: int, end: int) -> list[Range]:
    """Cut a sentence near its middle, at a clause or else between words. Return nothing if it is one word."""
    middle = (start + end) // 2
    quarter = (end - start) // 4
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
    """Return the whitespace to put between the `translation` of the sentence `first` and that of `second`."""
    if _ends_unspaced(translation):
        return ""
    is_unspaced = _UNSPACED.search(line, first[1] - 1, first[1] + 1) or _ends_unspaced(line[slice(*first)])
    return line[first[1] : second[0]] or (" " if is_unspaced else "")


def _ends_unspaced(text: str) -> bool:
    return not text.isascii() and bool(_ENDS_UNSPACED.match(mask(text, find_markup(text))))


class PunctuatedSentence(NamedTuple):
    """A sentence as its `body`, its final `punctuation` with any space before that, and the `quotes` that follow."""

    body: str
    punctuation: str
    quotes: str

    @classmethod
    def of(cls, text: str) -> "PunctuatedSentence":
        """Split a sentence into its body, its final punctuation and its closing quotes."""
        match = _ENDING.match(text)
        assert match is not None
        return cls(text[: match.start()], match[1], match[2]) if match[1].strip() else cls(text, "", "")

    @property
    def ending(self) -> str:
        """The punctuation as English writes it: `.` for `。`."""
        return _OTHER_STOP.sub(".", self.punctuation.strip().translate(_PLAIN))

    def with_ending(self, ending: str) -> str:
        """Return the sentence with its final punctuation replaced by `ending`, written in the sentence's own script."""
        if 4 * len(_IN_WIDE.findall(self.body)) > len(self.body):
            ending = ending.translate(_WIDE) if ".." not in ending else "……"
        elif 3 * len(_IN_ARABIC.findall(self.body)) > len(self.body):
            ending = ending.translate(_ARABIC)
        space = " " if ending[:1].strip() and self.punctuation[:1].isspace() else ""
        return self.body + space + ending + self.quotes


def follow_ending(translation: str, ending: str) -> str:
    """Replace a translation's final full stop, or its lack of final punctuation, by the source's `ending`."""
    ended = PunctuatedSentence.of(translation)
    return ended.with_ending(ending) if ending != "." and ended.ending in (".", "") and ended.body else translation
