"""What a word is, in scripts that put spaces between words and in those that do not."""

from collections.abc import Iterable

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


def pattern(text: str) -> regex.Pattern[str]:
    """Compile a pattern that may subtract one set of characters from another, as `LETTER` does."""
    return regex.compile(text, regex.VERSION1)


_WORD = pattern(rf"{LETTER}+(?:['’-]{LETTER}+)*|\S\p{{M}}*")
_LETTER = pattern(LETTER)


def is_letter(char: str) -> bool:
    """Whether `char`, which may be empty, is a `LETTER`."""
    return bool(_LETTER.match(char))


def find_words(text: str, whole: Iterable[Range] = ()) -> list[Range]:
    """Return the words: each of `whole`, and between those, runs of letters and any other sign with its accents."""
    words, at = [], 0
    for start, end in sorted(whole):
        words += [*(word.span() for word in _WORD.finditer(text, at, start)), (start, end)]
        at = end
    return words + [word.span() for word in _WORD.finditer(text, at)]
