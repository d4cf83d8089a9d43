"""Finding the spans of a line that a model must not be left to translate."""

import enum
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import regex

from lit_seq.translation.text.scripts import LETTER, UNSPACED, pattern

MARKS = "\x01\x02\x03\x04\x05\x06"
"""What a model is taught to copy. No text holds these, and SentencePiece has a piece for each."""
_TERM_START, _TERM_END = "\x0e", "\x0f"
RESERVED = MARKS + _TERM_START + _TERM_END


class Kind(enum.Enum):
    """What a span does in its sentence. The value stands for each of its characters in a `mask`."""

    OPENING = "\x11"
    CLOSING = "\x12"
    ORNAMENT = "\x13"  # an emoji or an empty tag: the sentence is whole without it
    PLACEHOLDER = "\x14"  # it takes the place of a word
    NUMBER = "\x15"
    TERM = "\x16"


SILENT = Kind.OPENING.value + Kind.CLOSING.value + Kind.ORNAMENT.value
"""The kinds that take the place of no word."""


class Span(NamedTuple):
    """A stretch of a line, and the `text` that its translation must hold."""

    start: int
    end: int
    kind: Kind
    text: str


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
    rf"(?P<ORNAMENT><[!?][^<>]*+>|<{_TAG}(?:/|(?<=/))>|(?:{_EMOJI})+|(?:\\r)?\\n|[{RESERVED}]"
    rf"|(?<={LETTER}){_ENTITY}(?={LETTER}))"
    rf"|(?P<OPENING>(?!<unk>)<{_TAG}>)|(?P<CLOSING></{_TAG}>)"
    rf"|(?P<PLACEHOLDER>(?:{'|'.join(_PLACEHOLDERS)}|{_ENTITY})+)"
)
_MAY_HOLD_SPAN = pattern(rf"[<%{{$@&\\{RESERVED}\u20e3\p{{So}}\p{{Sk}}\p{{Extended_Pictographic}}]|:/|(?i:www|mailto)")
_NUMBER = pattern(rf"(?:(?<!{LETTER})[A-Z]{{1,4}})?\d+(?:[.,:/-]\d+)*")
_BLOCK = pattern(r"(?i)\\[rn]|</?(?:p|br|hr|div|h[1-6]|li|[uod]l|d[td]|t[dhr]|table|title|option|blockquote)[\s/>]")
_TAG_NAME = pattern(r"[\w:.-]+")
_TAKES_NEXT_ARGUMENT = pattern(r"%[^$(%]*[A-Za-z@]|\{\}")


def find_markup(line: str) -> list[Span]:
    """Return the placeholders, tags, entities, addresses and emoji."""
    found = _SPAN.finditer(line) if _MAY_HOLD_SPAN.search(line) else ()  # which takes a tenth of the time
    return [Span(match.start(), match.end(), Kind[match.lastgroup or ""], match[0]) for match in found]


def find_protected(line: str, markup: bool, patterns: Sequence[regex.Pattern[str]]) -> list[Span]:
    """Return what `patterns` match and, if asked, the markup. Spans that overlap become one."""
    spans = find_markup(line) if markup else []
    spans += [
        Span(hit.start(), hit.end(), Kind.PLACEHOLDER, hit[0])
        for each in patterns
        for hit in each.finditer(line)
        if hit[0]
    ]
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


def mask(text: str, spans: Iterable[Span]) -> str:
    """Return the text with each span overwritten by its kind, so that further patterns pass over it."""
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
