"""What a line needs before a model reads it, and after a model writes it."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping

from lit_seq.errors import UserError, require

_LINE_BREAK = re.compile("[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def as_lines(lines: Iterable[str], name: str = "lines") -> list[str]:
    """Check what a caller passed as a list of lines."""
    return list(checked_lines(lines, name))


def checked_lines(lines: Iterable[str], name: str) -> Iterator[str]:
    """Yield the lines that a caller passed, checking each as it comes."""
    kind = type(lines)
    require(not isinstance(lines, str), f"{name} must be a list of strings. For one line, pass [line].")
    require(not isinstance(lines, os.PathLike), f"{name} must be a list of strings. Read the file's lines first.")
    require(
        not isinstance(lines, Mapping) and not hasattr(kind, "columns"),  # a data frame yields its columns' names
        f'{name} must be a list of strings, but is a {kind.__name__}. Pass its column of text, as in table["text"].',
    )
    for number, line in enumerate(lines):
        if not isinstance(line, str):
            raise UserError(f"{name}[{number}] is a {type(line).__name__}, not a string.")
        yield line if line.isascii() else _SURROGATE.sub("\ufffd", line)


def is_blank(line: str) -> bool:
    """Whether a line shows nothing: it holds only spaces, control characters and the likes of U+200B."""
    return all(char.isspace() or unicodedata.category(char) in ("Cc", "Cf") for char in line)


def one_line(text: str) -> str:
    """Replace whatever any program takes for a line break, so that output stays aligned with input."""
    return _LINE_BREAK.sub(" ", text)
