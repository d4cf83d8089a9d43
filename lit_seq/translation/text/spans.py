"""Finding words in any script, and protected spans: placeholders, tags, addresses and other text to copy as it is."""

import enum
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import regex

CJK = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\u3001-\u303f\uff01-\uff60"
"""The characters of Chinese and Japanese, with their punctuation."""
UNSPACED = rf"{CJK}\p{{Thai}}\p{{Lao}}\p{{Khmer}}\p{{Myanmar}}"
LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}\u200c]--[{UNSPACED}]]"
"""A pattern for one letter, combining mark or digit of a script that has spaces between words."""
TRAILING_PUNCTUATION = ".,;:!?)"
"""Punctuation that follows a word without a space."""

Range = tuple[int, int]
"""The start and end offsets of a substring."""

PLACEHOLDER_TOKENS = "\x01\x02\x03\x04\x05\x06"
"""The placeholder tokens that a model learns to copy: control characters, each with a SentencePiece piece."""
_TERM_START, _TERM_END = "\x0e", "\x0f"
RESERVED = PLACEHOLDER_TOKENS + _TERM_START + _TERM_END


class Kind(enum.Enum):
    """The type of a span. In `mask`, its value overwrites each of the span's characters."""

    OPENING = "\x11"
    CLOSING = "\x12"
    STANDALONE = "\x13"  # an emoji or an empty tag: the sentence is whole without it
    PLACEHOLDER = "\x14"  # it takes the place of a word
    NUMBER = "\x15"
    TERM = "\x16"


SILENT = Kind.OPENING.value + Kind.CLOSING.value + Kind.STANDALONE.value
"""The mask characters of the spans that do not stand for a word: tags, quotation marks and emoji."""


class Span(NamedTuple):
    """A character range of a line, its kind, and the `text` that the translation must contain for it."""

    start: int
    end: int
    kind: Kind
    text: str


def pattern(text: str) -> regex.Pattern[str]:
    """Compile a pattern that may subtract one set of characters from another, as `LETTER` does."""
    return regex.compile(text, regex.VERSION1)


_WORD = pattern(rf"{LETTER}+(?:['’-]{LETTER}+)*|\S\p{{M}}*")
_LETTER = pattern(LETTER)
_IN_BRACES = r"\{(?:[^{}]|\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+\})*+\}"
_IN_ADDRESS = rf"[^\s<>()\[\]\"“”„«»\\\p{{Cc}}\p{{Extended_Pictographic}}{UNSPACED}]"
_IN_NAME = rf"[{LETTER}_.+-]"
_ADDRESS_END = r"(?<![.,;:!?'‘’‹›…])"
_START = rf"(?:(?<![{_IN_NAME}/\\])|(?<=\\[nrt]))"  # of a word, which may follow an escape such as `\n`
_BACKSLASH = r'\\(?:\\|(?![nrt](?![a-z\d])|"))'  # of a path, as in `\new`, and not of an escape
_VARIABLE = r"%[A-Z_][A-Z_\d]{2,}+%|%[A-Za-z_]\w++%(?![\w%]|[-+#.*'(<]+[\w*])"
_WIDTH = r"(?:\d++|\*(?:\d+\$)?)"
_CONVERSION = r"(?:(?:hh|ll|[hlLqjzZt])(?=[diouxXn])|[lL](?=[aAeEfFgGcs])|q(?=[sDET]))?[A-Za-z@]|<PRI\w+>"
_PRINTF = (  # of C, POSIX, Python and Objective-C. The `%` of `50% of` and `20%ig` starts none
    rf"(?<!\d)%(?:\d+\$|\([^()\s]+\))?[-+#0']*+{_WIDTH}?(?:\.{_WIDTH}?)?(?:{_CONVERSION})"
    rf"|%(?:[cdiosuxX](?!{LETTER})|[\d.*$]++(?:{_CONVERSION})|l+[du]|<PRI\w+>)"
    rf"|(?<!\d ?)% [\d.]*+l*+[dif](?![{LETTER}'’])"
)
_PLACEHOLDERS = (
    rf"(?:{_START}(?:[A-Z]:|\\\\[\w.$-]++)|{_VARIABLE})(?={_BACKSLASH})"  # a Windows path
    rf"(?:{_IN_ADDRESS}|{_BACKSLASH}| (?=\p{{Lu}}\w*+\\|\(\w++\)\\)|\(\w++\))+{_ADDRESS_END}",
    _VARIABLE,
    r"%%|%L?\d\d?+(?:![\w.]+!|(?![\d$.*]*+[A-Za-z<@]|\d))|%[<>](?!PRI)",  # Qt, Windows and GCC
    _PRINTF,
    r"\b0x?(?=%[\d#.*]*+(?:[lz]*+[oxX]\b|<))",  # of `0x%x`
    rf"[$%#]?{_IN_BRACES}|\[X\d+X\]",  # Python, ICU, Fluent and their kin; Weblate
    r"\$(?:t?\([^()]++\)|[A-Za-z_][A-Za-z_\d]*+|[@*#])|(?<![\w&])#\d++",  # a shell, make, i18next and TeX
    r"\$(?:[01]|(?<=\$1\D.{0,200})[2-9]|[2-9](?=.{0,200}\$1(?!\d)))(?![.,]?\w| (?:[mb]|tr)illion)",  # and not a price
    rf"{_START}(?i:[a-z]{{2,10}}://|www\.|mailto:)"
    rf"(?:{_IN_ADDRESS}|\({_IN_ADDRESS}*+\)|(?<=[/=#])[\p{{L}}\p{{M}}]++)+{_ADDRESS_END}",
    rf"{_START}{_IN_NAME}++@{LETTER}[{LETTER}-]*+(?:\.{LETTER}[{LETTER}-]*+)+",
)
_IDENTIFIER = (  # a domain or a file, an option, a path, or a name in snake case
    rf"{_START}(?:(?:(?=[\w-]{{3}}|\w+\.(?:com|org|net)\b)(?:[A-Za-z\d][\w-]*+\.)+(?<=[A-Za-z].{{0,40}})[a-z]{{2,10}}+"
    rf"|(?:~|\.\.?)?(?<![%>)}}\]\x11-\x16])/[a-z.][\w.-]*+(?=/)|(?:~|\.\.?)/[\w.-]+)(?:/{_IN_ADDRESS}*)?{_ADDRESS_END}"
    rf"|--[A-Za-z][A-Za-z\d-]*+(?:=[\w,./-]+{_ADDRESS_END})?|(?<![%>)}}\]])-[A-Za-z]"
    rf"|_*+[A-Za-z\d]++(?:_++[A-Za-z\d]++)++_*+|__[a-z]++__)(?!{LETTER})"
)
_ENTITY = r"&(?:[A-Za-z][\w.]{0,40}|#\w{1,7});"
_TAG = r"""(?:[A-Za-z][\w:.-]*+(?:\s(?:=\s*+(?:"(?:[^"<]|<[^"<>]*+>)*+"|'[^'<]*+')|[^<>])*+)?|\d++)"""
_COMMENT = r"<!--(?:(?!<!--).)*?-->|<!\[CDATA\[(?:(?!<!\[).)*?\]\]>|<[!?][^<>]*+>"
_EMOJI = (  # not \X, whose time grows with the square of a row of flags
    r"(?:[\p{Extended_Pictographic}\p{Regional_Indicator}\p{Emoji_Modifier}]|[#*0-9]\ufe0f?\u20e3)"
    r"[\p{M}\u200d\U000e0020-\U000e007f]*+"
)
_SPAN = pattern(
    rf"(?P<STANDALONE>{_COMMENT}|<{_TAG}(?:/|(?<=/))>|(?:{_EMOJI})+|(?:\\r)?\\n|\\[rt]|[{RESERVED}]"
    rf"|(?<={LETTER}){_ENTITY}(?={LETTER}))"
    rf"|(?P<OPENING>(?!<unk>)<{_TAG}>)|(?P<CLOSING></{_TAG}>)"
    rf"|(?P<PLACEHOLDER>(?:{'|'.join(_PLACEHOLDERS)}|{_ENTITY}|{_IDENTIFIER}|\\\\)+)"
)
_MAY_HOLD_SPAN = pattern(
    rf"[<%{{$@&#_/\[\\{RESERVED}\u20e3\p{{So}}\p{{Sk}}\p{{Extended_Pictographic}}]|\.\w|-(?<!\w-)|mailto"
)
_IS_IDENTIFIER = pattern(rf"(?!www\.){_IDENTIFIER}")
_NUMBER = pattern(rf"(?:(?<!{LETTER})[A-Z]{{1,4}})?\d+(?:[.,:/-]\d+)*")
_BLOCK = pattern(r"(?i)\\[rnt]|</?(?:p|br|hr|div|h[1-6]|li|[uod]l|d[td]|t[dhr]|table|title|option|blockquote)[\s/>]")
_TAG_NAME = pattern(r"(?<=^</?)[\w:.-]+")
_NEXT_ARGUMENT = pattern(
    rf"(?:%%|{_VARIABLE}|%\d+\$|%\(|(?<=/\S{{0,200}}\w)(?:%[\dA-F]{{2}}(?![a-z]))++)(*SKIP)(*FAIL)|{_PRINTF}|\{{[:!.\[}}]"
)


def is_letter(char: str) -> bool:
    """Whether `char`, which may be empty, is a `LETTER`."""
    return bool(_LETTER.match(char))


def find_words(text: str, whole: Iterable[Range] = ()) -> list[Range]:
    """Return the ranges of words. Each range of `whole` is one word, as is a run of letters or any other symbol."""
    words = []
    at = 0
    for start, end in sorted(whole):
        words += [*(word.span() for word in _WORD.finditer(text, at, start)), (start, end)]
        at = end
    return words + [word.span() for word in _WORD.finditer(text, at)]


def find_markup(line: str) -> list[Span]:
    """Return the placeholders, tags, entities, addresses, identifiers and emoji."""
    if not _MAY_HOLD_SPAN.search(line):  # this prefilter takes a tenth of the full pattern's time
        return []
    return [Span(match.start(), match.end(), Kind[match.lastgroup or ""], match[0]) for match in _SPAN.finditer(line)]


def find_protected(line: str, markup: bool, patterns: Sequence[regex.Pattern[str]]) -> list[Span]:
    """Return what `patterns` match and, if asked, the markup. Spans that overlap become one."""
    spans = find_markup(line) if markup else []
    for custom in patterns:
        spans += [Span(hit.start(), hit.end(), Kind.PLACEHOLDER, hit[0]) for hit in custom.finditer(line) if hit[0]]
    merged: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if not merged or span.start >= merged[-1].end:
            merged.append(span)
        elif span.end > merged[-1].end:
            merged[-1] = merged[-1]._replace(end=span.end, kind=Kind.PLACEHOLDER)
    return [span._replace(text=line[span.start : span.end]) for span in merged]


def find_numbers(text: str) -> list[Span]:
    """Return the numbers, dates and codes such as `A380`, without regard to a locale."""
    return [Span(match.start(), match.end(), Kind.NUMBER, match[0]) for match in _NUMBER.finditer(text)]


def number_value(number: str) -> str:
    """Return a canonical form of a number with ASCII digits, which is the same for `1.000,5` and `1,000.5`."""
    ungrouped = regex.sub(r"[.,](?=\d{3}(?!\d))", "", number).replace(",", ".")
    return "".join(str(unicodedata.digit(char, char)) for char in ungrouped)


def mask(text: str, spans: Sequence[Span]) -> str:
    """Overwrite each span's characters with its `Kind` value, so that later patterns skip it and offsets stay valid."""
    if not spans:
        return text
    chars = list(text)
    for span in spans:
        chars[span.start : span.end] = span.kind.value * (span.end - span.start)
    return "".join(chars)


def with_texts(text: str, spans: Iterable[Span]) -> str:
    """Return the text with each span's `text` written in its place."""
    parts = []
    at = 0
    for span in sorted(spans, key=lambda span: (span.start, span.end)):
        parts += [text[at : span.start], span.text]
        at = span.end
    return "".join(parts) + text[at:]


def inline(term: str) -> str:
    """Return the inline annotation that tells the model, within its source, to output the target term `term`."""
    return f"{_TERM_START} {term}{_TERM_END}"


def is_block(span: Span) -> bool:
    """Whether this span starts a new line on a page, as `</p>` and `\\n` do."""
    return bool(_BLOCK.match(span.text))


def is_line_break(span: Span) -> bool:
    """Whether this is `<br>`, or an escape such as `\\n`."""
    return is_block(span) and span.text.lower().startswith(("<br", "\\"))


def is_identifier(span: Span) -> bool:
    """Whether this is a domain, a path, an option or a name in snake case, which a model may rightly write itself."""
    return bool(_IS_IDENTIFIER.fullmatch(span.text))


def tag_name(tag: Span) -> str:
    """Return a tag's lower-case name, which its opening and closing forms share; "" for a quotation mark."""
    return "".join(_TAG_NAME.findall(tag.text)).lower()


def takes_next_argument(span: Span) -> bool:
    """Whether a span has an unnumbered format argument (`%s`, not `%1$s`), whose order the translation must keep."""
    return span.kind is not Kind.NUMBER and bool(_NEXT_ARGUMENT.search(span.text))
