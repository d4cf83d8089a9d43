"""Reads pairs of sentences with a gold score for how alike they are."""

import math
from pathlib import Path
from typing import NamedTuple

from lit_seq.errors import UserError, require
from lit_seq.readers.tables import read_rows

# The columns of the first sentence, the second and the score.
_STS_BENCHMARK = (5, 6, 4)
_THREE_COLUMNS = ((0, 1, 2), (1, 2, 0))
_HEADER = ("sentence1", "sentence2", "score")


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
    rows = [(line, cells) for line, cells in read_rows(Path(file).expanduser(), encoding) if any(cells)]
    require(len(rows) > 1, f"{file} needs at least two scored pairs.")
    (first, second, score), has_header = _layout(rows[0][1], rows[1][1], str(file))
    pairs = ScoredPairs([], [], [])
    for line, cells in rows[has_header:]:
        value = _number(cells[score]) if len(cells) > max(first, second, score) else None
        if value is None:
            raise UserError(f"{file}, line {line}: two sentences and a score in column {score + 1} are expected.")
        pairs.first.append(cells[first])
        pairs.second.append(cells[second])
        pairs.scores.append(value)
    require(len(set(pairs.scores)) > 1, f"All scores in {file} are equal, so nothing can correlate with them.")
    return pairs


def _layout(top: list[str], below: list[str], name: str) -> tuple[tuple[int, ...], bool]:
    """Return the columns to read, and whether the top row is a header."""
    names = ["".join(filter(str.isalnum, cell.casefold())) for cell in top]
    if set(_HEADER) <= set(names):
        return tuple(map(names.index, _HEADER)), True
    for columns in (_STS_BENCHMARK,) if len(below) >= 7 else _THREE_COLUMNS if len(below) == 3 else ():
        if [_number(below[column]) is None for column in columns] == [True, True, False]:
            return columns, all(_number(cell) is None for cell in top)
    raise UserError(
        f"{name} is not a similarity file. Give three columns with the score first or last, columns named "
        f"{', '.join(_HEADER)}, or the STS Benchmark as released."
    )


def _number(cell: str) -> float | None:
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None
