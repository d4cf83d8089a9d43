"""What a line needs before a model reads it, and after a model writes it."""

import re
import unicodedata
from collections.abc import Callable, Iterable

from lit_seq.errors import require

_SENTENCE_END = re.compile(r"(?<=[.!?؟।])\s+|(?<=[。！？])\s*")
_WEAKER_BREAKS = (re.compile(r"[,;:]\s+|[，；：、]"), re.compile(r"\s+"))
_LINE_BREAK = re.compile("[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def as_lines(lines: Iterable[str], name: str = "lines") -> list[str]:
    """Check what a caller passed as a list of lines."""
    require(not isinstance(lines, str), f"{name} must be a list of strings. For one line, pass [line].")
    lines = list(lines)
    for number, line in enumerate(lines):
        require(isinstance(line, str), f"{name}[{number}] is a {type(line).__name__}, not a string.")
    return [_SURROGATE.sub("\ufffd", line) for line in lines]


def is_blank(line: str) -> bool:
    """Whether a line shows nothing: it holds only spaces, control characters and the likes of U+200B."""
    return all(char.isspace() or unicodedata.category(char) in ("Cc", "Cf") for char in line)


def one_line(text: str) -> str:
    """Replace whatever any program takes for a line break, so that output stays aligned with input."""
    return _LINE_BREAK.sub(" ", text)


def split_to_fit(line: str, fits: Callable[[str], bool]) -> list[str]:
    """Cut a line into parts that fit: into sentences, and those at clauses, at words, or wherever it takes."""
    parts = [part for sentence in _SENTENCE_END.split(line) for part in _halve(sentence, fits)]
    return [part for part in parts if not is_blank(part)]


def _halve(text: str, fits: Callable[[str], bool]) -> list[str]:
    text = text.strip()
    if len(text) < 2 or fits(text):
        return [text]
    middle = len(text) // 2
    near = ([match.end() for match in sign.finditer(text, middle // 2, middle * 3 // 2)] for sign in _WEAKER_BREAKS)
    cut = min(next(filter(None, near), [middle]), key=lambda at: abs(at - middle))
    return _halve(text[:cut], fits) + _halve(text[cut:], fits)
