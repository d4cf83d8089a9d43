"""A list of words, each with its morphemes."""

import csv
import re
from pathlib import Path

from lit_seq.errors import require
from lit_seq.readers.forms import require_content, require_plain_text
from lit_seq.readers.lines import MAX_RECORD, read_lines

_BETWEEN = re.compile(r"[\s+|·]+|@@")
_PARTS = re.compile(r"(morph|segment|part|analys|split)\w*", re.IGNORECASE)
_WORDS = re.compile(r"(word|form|token|surface|wordform)s?", re.IGNORECASE)
_MORFESSOR = re.compile(r"\d+ (\S+(?: \+ \S+)*)")
_TITLE_ROWS = 20


def read_morphemes(file: str | Path) -> dict[str, list[str]]:
    """Read a word and its morphemes from each line. The first line for a word counts.

    A tab, a space, a comma or a semicolon follows the word. Spaces, `+`, `|`, `-` or `@@` part its morphemes.
    Morfessor's own lines, such as `3 un + kind`, are read too.
    """
    file = Path(file).expanduser()
    require(file.is_file(), f"{file}: not found. Check the path.")
    require_content(file, None)
    require_plain_text(file)
    lines = [line.strip() for line in read_lines(file, longest=MAX_RECORD) if line.strip(" \t,;")]
    of_morfessor = sum(" + " in line and bool(_MORFESSOR.fullmatch(line)) for line in lines)
    if 2 * of_morfessor > sum("+" in line for line in lines):
        analyses = [match[1].split(" + ") for line in lines if (match := _MORFESSOR.fullmatch(line))]
        return {"".join(parts): parts for parts in reversed(analyses)}
    delimiter = next((each for each in "\t,;" if 2 * sum(each in line for line in lines) > len(lines)), " ")
    rows = [[cell.strip() for cell in _cells(line, delimiter)] for line in lines]
    found = {word: parts for word, *rest in reversed(_below_header(rows)) if word and (parts := _parts(word, rest))}
    require(found, f"{file} gives no word's morphemes. Write a word on each line, then a tab, then such as `un kind`.")
    return found


def _cells(line: str, delimiter: str) -> list[str]:
    is_quoted = delimiter != " " and line.count('"') % 2 == 0
    return next(csv.reader([line.replace("\r", " ")], delimiter=delimiter)) if is_quoted else line.split(delimiter)


def _below_header(rows: list[list[str]]) -> list[list[str]]:
    """Return the rows after any header, each as its word and the cells from that of its morphemes on."""
    for number, cells in enumerate(rows[:_TITLE_ROWS], 1):
        words, parts = ([at for at, cell in enumerate(cells) if each.fullmatch(cell)] for each in (_WORDS, _PARTS))
        if words and parts:
            return [[row[words[0]], *row[parts[0] :]] for row in rows[number:] if len(row) > words[0]]
    return rows


def _parts(word: str, cells: list[str]) -> list[str]:
    """A morpheme may have a cell of its own. If the first cell holds them all, the others are notes or categories."""
    is_whole = cells and (cells[0] == word or _BETWEEN.search(cells[0]) or cells[0].count("-") > word.count("-"))
    parts = [part for cell in (cells[:1] if is_whole else cells) for part in _BETWEEN.split(cell) if part]
    if len(parts) == 1 and parts[0].count("-") > word.count("-"):
        return [part for part in parts[0].split("-") if part]
    return parts
