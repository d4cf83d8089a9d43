"""Reading semantic textual similarity (STS) files, whose rows are two sentences and a score."""

import math
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lit_seq.errors import UserError, require
from lit_seq.readers.tables import cell_text, read_table

_STS_HEADER = ("sentence1", "sentence2", "score")
_STS_BENCHMARK = [(5, 6, 4)]  # the column indices of sentence1, sentence2 and score
_THREE_COLUMNS = [(0, 1, 2), (1, 2, 0)]
_COLUMN_NAME = re.compile(r"(?!(?i:nan|na|inf|null|none)$)[^\W\d][\w-]*( [\w()-]+){0,2}")


class ScoredPairs(NamedTuple):
    """The columns of a similarity file."""

    first: list[str]
    second: list[str]
    scores: list[float]


def read_scored_pairs(file: str | Path, encoding: str | None = None) -> ScoredPairs:
    """Read the STS Benchmark as released, three columns with the score first or last, or named columns."""
    table = read_table(file, _find_named_columns, encoding, ragged=True)
    rows = [(line, [cell_text(record.get(key)) for key in table.header]) for line, record in table]
    require(len(rows) > 1, f"{file} needs at least two scored pairs.")
    columns = _find_named_columns(table.header, table.name)
    if not columns:
        columns = _find_unnamed_columns([cells for _, cells in rows], table.name)
        rows = rows[_count_titles([[cells[column] for column in columns] for _, cells in rows]) :]
    pairs = ScoredPairs([], [], [])
    for line, cells in rows:
        first, second, score = (cells[column] for column in columns)
        if not (first and second) or (value := _number(score)) is None:
            raise UserError(f"{file}, line {line}: two sentences and a score in column {columns[2] + 1} are expected.")
        pairs.first.append(first)
        pairs.second.append(second)
        pairs.scores.append(value)
    require(len(set(pairs.scores)) > 1, f"All scores in {file} are equal, so nothing can correlate with them.")
    return pairs


def _find_named_columns(cells: Sequence[str], place: str) -> Sequence[int]:
    names = ["".join(filter(str.isalnum, cell.casefold())) for cell in cells]
    return list(map(names.index, _STS_HEADER)) if set(_STS_HEADER) <= set(names) else []


def _find_unnamed_columns(rows: list[list[str]], name: str) -> Sequence[int]:
    """Return the columns of (sentence1, sentence2, score), from the first row that fits a known headerless layout."""
    for cells in rows:
        width = max(column for column, cell in enumerate(cells, 1) if cell or column == 1)
        for columns in {3: _THREE_COLUMNS, 7: _STS_BENCHMARK}.get(min(width, 7), []):
            if [_number(cells[column]) is None for column in columns] == [True, True, False]:
                return columns
    raise UserError(
        f"{name} is not a similarity file. Give three columns with the score first or last, columns named "
        f"{', '.join(_STS_HEADER)}, or the STS Benchmark as released."
    )


def _count_titles(rows: list[list[str]]) -> int:
    """Return how many title and header rows come before the first sentence pair of a similarity file.

    A row with two sentences and no score is not counted, so that the caller reports its missing score.
    """
    scored = next(index for index, cells in enumerate(rows) if _number(cells[2]) is not None)
    headers = [index for index in range(scored) if all(map(_COLUMN_NAME.fullmatch, rows[index]))]
    unscored = [index for index in range(scored) if rows[index][1] and _number(rows[index][1]) is None]
    return headers[0] + 1 if headers else min(unscored, default=scored)


def _number(cell: str) -> float | None:
    try:
        value = float(unicodedata.normalize("NFKC", cell).replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None
