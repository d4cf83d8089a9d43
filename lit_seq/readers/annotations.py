"""Readers for word-level annotations: tags in CoNLL columns, morphological segmentations, and word vectors."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from lit_seq.errors import UserError, require
from lit_seq.readers.lines import MAX_RECORD, read_lines
from lit_seq.readers.table_columns import is_text
from lit_seq.readers.tables import cell_text, read_table

_WORD_NUMBER = re.compile(r"\d+([-.]\d+)?")
_CONLLU_WIDTH = 10
_CONLL_2009_WIDTH = 12  # then come the predicate's columns, and one more for each predicate of the sentence
_BETWEEN_MORPHEMES = re.compile(r"[\s+|·]+|@@")
_MORPHEME_HEADER = (r"(?i)(word|form|token|surface|wordform)s?", r"(?i)(morph|segment|part|analys|split)\w*")
_MORFESSOR = re.compile(r"\d+ (\S+(?: \+ \S+)*)")


def read_tagged(
    file: str | Path, column: int | None = None, encoding: str | None = None
) -> Iterator[list[tuple[str, str]]]:
    """Yield each sentence's words with their tags. A blank line ends a sentence.

    Args:
        file: Columns with the word first, or with its number first and the word second, as in CoNLL-U and CoNLL-2009.
            In those two formats, comments, multiword token ranges and empty nodes are skipped.
        column: The tag's column, counted from 1. By default the last; in CoNLL-U and CoNLL-2009, the part of speech.
        encoding: The encoding of a file that is not UTF-8 and has no byte-order mark.
    """
    word, tag, width = _find_layout(file, encoding)
    tag = column or tag
    needed = max(width, tag, 2)
    for _, rows in groupby(enumerate(map(_split, read_lines(file, encoding)), 1), lambda row: row[1] == [""]):
        sentence = []
        for line, fields in rows:
            if fields[0] in ("", "-DOCSTART-") or (word and re.match(r"#|\d+[-.]", fields[0])):
                continue
            require(
                len(fields) == needed == width or (word and len(fields) >= needed >= _CONLL_2009_WIDTH),
                f"{file}, line {line}: {len(fields)} columns, where {needed} are needed. "
                "A tagged file has a word and its tags on each line, and a blank line after each sentence.",
            )
            sentence.append((fields[word], fields[tag - 1]))
        if sentence:
            yield sentence


def read_sentences(file: str | Path, encoding: str | None = None) -> Iterator[str]:
    """Yield just the text of a tagged file, a sentence at a time."""
    return (" ".join(word for word, _ in sentence) for sentence in read_tagged(file, None, encoding))


def read_morphemes(file: str | Path) -> dict[str, list[str]]:
    """Read a word and its morphemes from each row of a table, or Morfessor's lines, such as `3 un + kind`.

    Spaces, `+`, `|`, `-` or `@@` separate the morphemes. The first row for a word counts.
    """
    lines = [line.strip() for line in read_lines(Path(file).expanduser(), longest=MAX_RECORD)]
    analyses = [match[1].split(" + ") for line in lines if (match := _MORFESSOR.fullmatch(line))]
    if 2 * sum(len(parts) > 1 for parts in analyses) > sum("+" in line for line in lines):
        return {"".join(parts): parts for parts in reversed(analyses)}
    table = read_table(file, _find_morpheme_columns, ragged=True)
    word, first_part = _find_morpheme_columns(table.header, table.name) or (0, 1)
    morphemes: dict[str, list[str]] = {}
    for _, record in table:
        cells = list(map(cell_text, record.values()))
        cells = cells if len(cells) > 1 else re.split("[ ,;\t]", cells[0])
        if cells[word] and (parts := _morphemes(cells[word], cells[first_part:])):
            morphemes.setdefault(cells[word], parts)
    require(
        morphemes, f"{file} gives no word's morphemes. Write a word on each line, then a tab, then such as `un kind`."
    )
    return morphemes


def read_vectors(
    file: str | Path, dim: int, wanted: Collection[str], normalize: Callable[[str], str]
) -> dict[str, np.ndarray]:
    """Read the first vector of each `wanted` word from a GloVe or word2vec text file. Words go through `normalize`."""
    vectors: dict[str, np.ndarray] = {}
    width = None
    for number, line in enumerate(read_lines(Path(file).expanduser()), 1):
        fields = line.rstrip().replace("\t", " ").split(" ")
        if not line.strip() or (number == 1 and len(fields) == 2 and all(map(str.isdecimal, fields))):
            continue  # word2vec starts with its count and width
        width = width or len(fields) - 1
        require(width == dim, f"{file} holds vectors of {width} numbers, and the network's dim is {dim}. Match them.")
        require(len(fields) > dim, f"{file}, line {number}: there are fewer than {dim} numbers after the word.")
        word = normalize(" ".join(fields[:-dim]))  # a few of GloVe's words hold spaces
        if word in wanted and word not in vectors:
            try:
                vectors[word] = np.asarray_chkfinite(fields[-dim:], np.float32)
            except ValueError:
                raise UserError(f"{file}, line {number}: the vector holds something that is not a number.") from None
    return vectors


def _find_layout(file: str | Path, encoding: str | None) -> tuple[int, int, int]:
    """Return the word column (from 0), the default tag column (from 1), and how many columns a line needs."""
    lines = map(_split, read_lines(file, encoding))
    sample = list(islice((fields for fields in lines if fields[0] not in ("", "-DOCSTART-")), 200))
    require(sample, f"{file} holds no tagged words.")
    rows = [fields for fields in sample if not fields[0].startswith("#")] or sample
    width = len(rows[0])
    is_numbered = width > 2 and all(_WORD_NUMBER.fullmatch(fields[0]) for fields in rows if len(fields) > 2)
    if is_numbered and width >= _CONLL_2009_WIDTH:
        return 1, 5, _CONLL_2009_WIDTH
    if is_numbered:
        return 1, 4 if width == _CONLLU_WIDTH else width, width
    require(
        width <= 2 or is_text([fields[0] for fields in rows]),
        f"{file}: the first column, which opens with {rows[0][0]!r:.40}, does not look like words. "
        "Remove the columns before the word.",
    )
    return 0, width, width


def _split(line: str) -> list[str]:
    line = line.strip()
    if line.count("\t") >= _CONLLU_WIDTH - 1:  # a word may be a space, or be missing
        return line.split("\t")
    return re.split(r"\s*\t\s*" if "\t" in line else " +", line)


def _find_morpheme_columns(names: Sequence[str], place: str) -> list[int]:
    words, parts = ([at for at, name in enumerate(names) if re.fullmatch(kind, name)] for kind in _MORPHEME_HEADER)
    return [words[0], parts[0]] if words and parts else []


def _morphemes(word: str, cells: list[str]) -> list[str]:
    """Return a word's morphemes: one from each cell, or all from the first cell if that holds the whole analysis."""
    if cells and (cells[0] == word or _BETWEEN_MORPHEMES.search(cells[0]) or cells[0].count("-") > word.count("-")):
        cells = cells[:1]
    parts = [part for cell in cells for part in _BETWEEN_MORPHEMES.split(cell) if part]
    if len(parts) == 1 and parts[0].count("-") > word.count("-"):
        return [part for part in parts[0].split("-") if part]
    return parts
