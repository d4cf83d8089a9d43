"""Tagged sentences, in CoNLL columns or CoNLL-U."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from lit_seq.errors import require
from lit_seq.readers.account import is_text
from lit_seq.readers.lines import read_lines

# The conllu package needs each format's fields named in advance, so it would replace none of the rules here.
_WORD_NUMBER = re.compile(r"\d+([-.]\d+)?")
_UNIVERSAL_WIDTH, _UNIVERSAL_TAG = 10, 4
_WIDTH_2009, _TAG_2009 = 12, 5  # then come the predicate's columns, and one more for each predicate of the sentence
_SAMPLE = 200


def read_tagged(
    file: str | Path, column: int | None = None, encoding: str | None = None
) -> Iterator[list[tuple[str, str]]]:
    """Yield each sentence's words with their tags. A blank line ends a sentence.

    Args:
        file: Columns with the word first, or with its number first and the word second, as in CoNLL-U and CoNLL-2009.
            There, comments, ranges and empty nodes are passed over.
        column: The tag's column, counted from 1. By default the last, or in those two formats the part of speech.
        encoding: The encoding of a file that is not UTF-8 and has no byte-order mark.
    """
    word, tag, width = _find_layout(file, encoding)
    tag = column or tag
    needed = max(width, tag, 2)
    sentence: list[tuple[str, str]] = []
    for number, line in enumerate(read_lines(file, encoding), 1):
        if not line.strip():
            if sentence:
                yield sentence
            sentence = []
            continue
        fields = _split(line)
        if fields[0] == "-DOCSTART-" or (word and re.match(r"#|\d+[-.]", fields[0])):
            continue
        require(
            len(fields) == needed == width or (word and len(fields) >= needed >= _WIDTH_2009),
            f"{file}, line {number}: {len(fields)} columns, where {needed} are needed. "
            "A tagged file has a word and its tags on each line, and a blank line after each sentence.",
        )
        sentence.append((fields[word], fields[tag - 1]))
    if sentence:
        yield sentence


def read_sentences(file: str | Path, encoding: str | None = None) -> Iterator[str]:
    """Yield just the text, a sentence at a time."""
    return (" ".join(word for word, _ in sentence) for sentence in read_tagged(file, None, encoding))


def _find_layout(file: str | Path, encoding: str | None) -> tuple[int, int, int]:
    """Return the word's position, the number of the usual column of tags, and how many columns a line needs."""
    lines = (_split(line) for line in read_lines(file, encoding) if line.strip())
    sample = list(islice((fields for fields in lines if fields[0] != "-DOCSTART-"), _SAMPLE))
    require(sample, f"{file} holds no tagged words.")
    rows = [fields for fields in sample if not fields[0].startswith("#")] or sample
    width = len(rows[0])
    is_numbered = width > 2 and all(_WORD_NUMBER.fullmatch(fields[0]) for fields in rows if len(fields) > 2)
    if is_numbered and width >= _WIDTH_2009:
        return 1, _TAG_2009, _WIDTH_2009
    if is_numbered:
        return 1, _UNIVERSAL_TAG if width == _UNIVERSAL_WIDTH else width, width
    require(
        width <= 2 or is_text([fields[0] for fields in rows]),
        f"{file}: the first column, which opens with {rows[0][0]!r:.40}, does not look like words. "
        "Remove the columns before the word.",
    )
    return 0, width, width


def _split(line: str) -> list[str]:
    line = line.strip()
    if line.count("\t") >= _UNIVERSAL_WIDTH - 1:  # a word may be a space, or be missing
        return line.split("\t")
    return re.split(r"\s*\t\s*" if "\t" in line else " +", line)
