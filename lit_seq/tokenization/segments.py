"""What a line needs before a model reads it, and after a model writes it."""

import re
import unicodedata
from collections.abc import Iterable

from lit_seq.errors import require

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
