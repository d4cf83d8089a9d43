"""Reads pairs of sentences with a gold score for how alike they are."""

import math
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from lit_seq.errors import UserError, require
from lit_seq.readers.tables import read_rows

# The columns of the first sentence, the second and the score.
_STS_BENCHMARK = (5, 6, 4)
_THREE_COLUMNS = ((0, 1, 2), (1, 2, 0))
_HEADER = ("sentence1", "sentence2", "score")
_COLUMN_NAME = re.compile(r"(?!(?i:nan|na|inf|null|none)$)[^\W\d][\w-]*( [\w()-]+){0,2}")
_TOP_ROWS = 20  # the header, or else the first pair, is among this many


class ScoredPairs(NamedTuple):
    """The columns of a similarity file."""

    first: list[str]
    second: list[str]
    scores: list[float]


def read_scored_pairs(file: str | Path, encoding: str | None = None) -> ScoredPairs:
    """Read the STS Benchmark as released, three columns with the score first or last, or named columns.

    Raises:
        UserError: If the file is none of these, or a row lacks its score.
    """
    rows = list(read_rows(Path(file).expanduser(), encoding))
    require(len(rows) > 1, f"{file} needs at least two scored pairs.")
    (first, second, score), start = _layout([cells for _, cells in rows[:_TOP_ROWS]], str(file))
    pairs = ScoredPairs([], [], [])
    for line, cells in rows[start:]:
        value = _number(cells[score]) if len(cells) > max(first, second, score) else None
        if value is None or not (cells[first] and cells[second]):
            raise UserError(f"{file}, line {line}: two sentences and a score in column {score + 1} are expected.")
        pairs.first.append(cells[first])
        pairs.second.append(cells[second])
        pairs.scores.append(value)
    require(len(set(pairs.scores)) > 1, f"All scores in {file} are equal, so nothing can correlate with them.")
    return pairs


def _layout(rows: list[list[str]], name: str) -> tuple[tuple[int, ...], int]:
    """Return the columns to read, and how many of the top `rows` are titles or a header."""
    for index, cells in enumerate(rows):
        names = ["".join(filter(str.isalnum, cell.casefold())) for cell in cells]
        if set(_HEADER) <= set(names):
            return tuple(map(names.index, _HEADER)), index + 1
    for cells in rows:
        width = max(column for column, cell in enumerate(cells, 1) if cell)
        for columns in (_STS_BENCHMARK,) if width >= 7 else _THREE_COLUMNS if width == 3 else ():
            if [_number(cells[column]) is None for column in columns] == [True, True, False]:
                # A first pair that lacks its score must be refused, and not pass for a header.
                start = next(index for index, top in enumerate(rows) if sum(map(bool, top)) > 1 and len(top) >= width)
                is_header = all(_COLUMN_NAME.fullmatch(rows[start][column]) for column in columns)
                return columns, start + is_header
    raise UserError(
        f"{name} is not a similarity file. Give three columns with the score first or last, columns named "
        f"{', '.join(_HEADER)}, or the STS Benchmark as released."
    )


def _number(cell: str) -> float | None:
    try:
        value = float(unicodedata.normalize("NFKC", cell).replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None
