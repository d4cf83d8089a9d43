"""Tagged sentences, in CoNLL columns or CoNLL-U."""

import re
from collections.abc import Iterator
from pathlib import Path

from lit_seq.errors import require
from lit_seq.readers.lines import read_lines

# The conllu package needs each format's fields named in advance, so it would replace none of the rules here.
_UNIVERSAL = re.compile(r"\d+([-.]\d+)?(\t[^\t]*){9}")
_UNIVERSAL_TAG = 4


def read_tagged(
    file: str | Path, column: int | None = None, encoding: str | None = None
) -> Iterator[list[tuple[str, str]]]:
    """Yield each sentence's words with their tags. A blank line ends a sentence.

    Args:
        file: Columns with the word first, or CoNLL-U, whose comments, ranges and empty nodes are passed over.
        column: The tag's column, counted from 1. By default the last, or CoNLL-U's universal part of speech.
        encoding: The encoding of a file that is not UTF-8 and has no byte-order mark.
    """
    sentence: list[tuple[str, str]] = []
    universal = next(
        (bool(_UNIVERSAL.fullmatch(line)) for line in read_lines(file, encoding) if line[:1] not in "#"), False
    )
    width = 0
    for number, line in enumerate(read_lines(file, encoding), 1):
        if not line.strip():
            if sentence:
                yield sentence
            sentence = []
            continue
        fields = (
            line.split("\t") if universal else re.split(r"\s*\t\s*" if "\t" in line.strip() else " +", line.strip())
        )
        if fields[0] == "-DOCSTART-" or (universal and re.match(r"#|\d+[-.]", line)):
            continue
        width = width or len(fields)
        require(
            len(fields) == width >= max(column or 0, 2),
            f"{file}, line {number}: {len(fields)} columns, where {max(width, column or 0, 2)} are needed. "
            "A tagged file has a word and its tags on each line, and a blank line after each sentence.",
        )
        sentence.append((fields[universal], fields[(column or (_UNIVERSAL_TAG if universal else width)) - 1]))
    require(width, f"{file} holds no tagged words.")
    if sentence:
        yield sentence


def read_sentences(file: str | Path, encoding: str | None = None) -> Iterator[str]:
    """Yield just the text, a sentence at a time."""
    return (" ".join(word for word, _ in sentence) for sentence in read_tagged(file, None, encoding))
