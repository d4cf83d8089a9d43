"""The words of a line in any script, and the spans that a model must not be left to translate."""

import enum
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import regex

CJK = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\u3001-\u303f\uff01-\uff60"
"""The characters of Chinese and Japanese, with their punctuation."""
UNSPACED = rf"{CJK}\p{{Thai}}\p{{Lao}}\p{{Khmer}}\p{{Myanmar}}"
LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}\u200c]--[{UNSPACED}]]"
"""A character that runs on into its like, to make a word."""
CLINGING = ".,;:!?)"
"""Punctuation that follows a word without a space."""

Range = tuple[int, int]
"""Where something starts and ends."""

PLACEHOLDER_TOKENS = "\x01\x02\x03\x04\x05\x06"
"""The tokens that a model is taught to copy. No text holds these, and SentencePiece has a piece for each."""
_TERM_START, _TERM_END = "\x0e", "\x0f"
RESERVED = PLACEHOLDER_TOKENS + _TERM_START + _TERM_END


class Kind(enum.Enum):
    """What a span does in its sentence. The value stands for each of its characters in a `mask`."""

    OPENING = "\x11"
    CLOSING = "\x12"
    STANDALONE = "\x13"  # an emoji or an empty tag: the sentence is whole without it
    PLACEHOLDER = "\x14"  # it takes the place of a word
    NUMBER = "\x15"
    TERM = "\x16"


SILENT = Kind.OPENING.value + Kind.CLOSING.value + Kind.STANDALONE.value
"""The kinds that take the place of no word."""


class Span(NamedTuple):
    """A stretch of a line, and the `text` that its translation must hold."""

    start: int
    end: int
    kind: Kind
    text: str


def pattern(text: str) -> regex.Pattern[str]:
    """Compile a pattern that may subtract one set of characters from another, as `LETTER` does."""
    return regex.compile(text, regex.VERSION1)


_WORD = pattern(rf"{LETTER}+(?:['’-]{LETTER}+)*|\S\p{{M}}*")
_LETTER = pattern(LETTER)
_IN_BRACES = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+\}"
_IN_ADDRESS = rf"[^\s<>()\[\]\"“”«»\\\p{{Cc}}\p{{Extended_Pictographic}}{UNSPACED}]"
_IN_NAME = rf"[{LETTER}_.+-]"
_PLACEHOLDERS = (
    r"(?<!\d)%(?:\d+\$|\(\w+\))?[-+#]?\d*+(?:\.\d+)?(?:ll?|[hz])?[sSdiufFeEgGxXc@]|%%|%\d++(?!\$)",
    rf"[$%#]?{_IN_BRACES}|\$[A-Za-z_][A-Za-z_0-9]*",
    rf"(?:(?<![A-Za-z])(?i:[a-z]{{2,10}}://|www\.|mailto:)|\b[A-Z]:(?=\\))"
    rf"(?:{_IN_ADDRESS}|\\(?!n)|(?<=:)\\|\({_IN_ADDRESS}*+\)|(?<=[/=#])[\p{{L}}\p{{M}}]++)+(?<![.,;:!?'’…])",
    rf"(?<!{_IN_NAME}){_IN_NAME}++@{LETTER}[{LETTER}-]*+(?:\.{LETTER}[{LETTER}-]*+)+",
)
_ENTITY = r"&(?:[A-Za-z][\w.]{0,40}|#\w{1,7});"
_TAG = r"""(?:[A-Za-z][\w:.-]*+(?:\s(?:"[^"<]*+"|[^<>])*+)?|\d++)"""
_EMOJI = (  # not \X, whose time grows with the square of a row of flags
    r"(?:[\p{Extended_Pictographic}\p{Regional_Indicator}\p{Emoji_Modifier}]|[#*0-9]\ufe0f?\u20e3)"
    r"[\p{M}\u200d\U000e0020-\U000e007f]*+"
)
_SPAN = pattern(
    rf"(?P<STANDALONE><[!?][^<>]*+>|<{_TAG}(?:/|(?<=/))>|(?:{_EMOJI})+|(?:\\r)?\\n|[{RESERVED}]"
    rf"|(?<={LETTER}){_ENTITY}(?={LETTER}))"
    rf"|(?P<OPENING>(?!<unk>)<{_TAG}>)|(?P<CLOSING></{_TAG}>)"
    rf"|(?P<PLACEHOLDER>(?:{'|'.join(_PLACEHOLDERS)}|{_ENTITY})+)"
)
_MAY_HOLD_SPAN = pattern(rf"[<%{{$@&\\{RESERVED}\u20e3\p{{So}}\p{{Sk}}\p{{Extended_Pictographic}}]|:/|(?i:www|mailto)")
_NUMBER = pattern(rf"(?:(?<!{LETTER})[A-Z]{{1,4}})?\d+(?:[.,:/-]\d+)*")
_BLOCK = pattern(r"(?i)\\[rn]|</?(?:p|br|hr|div|h[1-6]|li|[uod]l|d[td]|t[dhr]|table|title|option|blockquote)[\s/>]")
_TAG_NAME = pattern(r"[\w:.-]+")
_TAKES_NEXT_ARGUMENT = pattern(r"%[^$(%]*[A-Za-z@]|\{\}")


def is_letter(char: str) -> bool:
    """Whether `char`, which may be empty, is a `LETTER`."""
    return bool(_LETTER.match(char))


def find_words(text: str, whole: Iterable[Range] = ()) -> list[Range]:
    """Return the words: each of `whole`, and between those, runs of letters and any other sign with its accents."""
    words = []
    at = 0
    for start, end in sorted(whole):
        words += [*(word.span() for word in _WORD.finditer(text, at, start)), (start, end)]
        at = end
    return words + [word.span() for word in _WORD.finditer(text, at)]


def find_markup(line: str) -> list[Span]:
    """Return the placeholders, tags, entities, addresses and emoji."""
    found = _SPAN.finditer(line) if _MAY_HOLD_SPAN.search(line) else ()  # which takes a tenth of the time
    return [Span(match.start(), match.end(), Kind[match.lastgroup or ""], match[0]) for match in found]


def find_protected(line: str, markup: bool, patterns: Sequence[regex.Pattern[str]]) -> list[Span]:
    """Return what `patterns` match and, if asked, the markup. Spans that overlap become one."""
    spans = find_markup(line) if markup else []
    for own in patterns:
        spans += [Span(hit.start(), hit.end(), Kind.PLACEHOLDER, hit[0]) for hit in own.finditer(line) if hit[0]]
    ranges: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if not ranges or span.start >= ranges[-1].end:
            ranges.append(span)
        elif span.end > ranges[-1].end:
            ranges[-1] = ranges[-1]._replace(end=span.end, kind=Kind.PLACEHOLDER)
    return [span._replace(text=line[span.start : span.end]) for span in ranges]


def find_numbers(text: str) -> list[Span]:
    """Return the numbers, dates and times, and codes such as `A380`."""
    return [Span(match.start(), match.end(), Kind.NUMBER, match[0]) for match in _NUMBER.finditer(text)]


def number_value(number: str) -> str:
    """Return the same for `1.000,5` as for `1,000.5`, whichever script's digits they have."""
    ungrouped = regex.sub(r"[.,](?=\d{3}(?!\d))", "", number).replace(",", ".")
    return "".join(str(unicodedata.digit(char, char)) for char in ungrouped)


def mask(text: str, spans: Sequence[Span]) -> str:
    """Return the text with each span overwritten by its kind, so that further patterns pass over it."""
    if not spans:
        return text
    chars = list(text)
    for span in spans:
        chars[span.start : span.end] = span.kind.value * (span.end - span.start)
    return "".join(chars)


def inline(term: str) -> str:
    """Return what tells a model, in its source, to write `term` here."""
    return f"{_TERM_START} {term}{_TERM_END}"


def is_block(span: Span) -> bool:
    """Whether this span starts a new line on a page, as `</p>` and `\\n` do."""
    return bool(_BLOCK.match(span.text))


def is_line_break(span: Span) -> bool:
    """Whether this is `<br>` or `\\n`."""
    return is_block(span) and span.text[:3].lower() in ("<br", "\\n", "\\r\\")


def tag_name(tag: Span) -> str:
    """Return what an opening and its closing tag have in common."""
    return _TAG_NAME.findall(tag.text)[0].lower()


def takes_next_argument(span: Span) -> bool:
    """Whether a program fills this placeholder by its turn, as `%s` and not `%1$s`, so that it must keep its turn."""
    return span.kind is Kind.PLACEHOLDER and bool(_TAKES_NEXT_ARGUMENT.fullmatch(span.text))
