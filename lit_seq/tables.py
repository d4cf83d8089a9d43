"""Writing CSV and TSV for people: `csv`, pandas and R read a row as a row, and a spreadsheet reads text as text."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

UNREVIEWED = "unreviewed"
"""In a table's column `status`, it marks a row that is neither trained on nor remembered."""

_BREAKS_ROW = re.compile("[\0\t\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?|nan|-?inf")
_FORMULA = re.compile(r"'*\s*[-+=@]")  # after apostrophes too, so that taking one off always gives the text back


class _Carried(str):
    """A cell of a user's own table, which is written back as it was read."""


class _Number(str):
    """A cell that `csv` leaves unquoted, with its digits as they are."""

    def __float__(self) -> float:
        return float(str(self))


def carried(value: Any) -> str | int | None:
    """Return a cell of a user's table for `format_row`, which then keeps its value: digits, signs and line breaks."""
    if isinstance(value, int | None):
        return value
    return _Carried(json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else value)


def beside(row: Mapping[str, Any], results: Mapping[str, Any]) -> dict[str, Any]:
    """Return a user's row with more columns. One of its own that has such a name gets `input_` in front."""

    def free(name: str) -> str:
        return free(f"input_{name}") if name in results or name in row else name

    return {free(name) if name in results else name: value for name, value in row.items()} | dict(results)


def as_cell(text: str) -> str:
    """Put a text on one line without tabs, and behind an apostrophe if a spreadsheet would take it for a formula."""
    text = _BREAKS_ROW.sub(" ", text)
    return f"'{text}" if _FORMULA.match(text) else text


def from_cell(cell: str) -> str:
    """Take off the apostrophe that `as_cell` may have added."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def format_row(
    values: Iterable[str | float | None], separator: str = "\t", *, decimals: int = 4, quote_all: bool = False
) -> str:
    """Return a row without its line end.

    Args:
        values: Texts, numbers, booleans, and None for an empty cell.
        separator: A tab or a comma.
        decimals: How many a float gets.
        quote_all: Quote every text, and not only those that need it. R would otherwise stop at `#` or `'`.
    """
    cells: list[str] = []
    for value in values:
        if isinstance(value, _Carried):
            cells.append(_Number(value) if _NUMBER.fullmatch(value) else value)
        elif isinstance(value, str):
            cells.append(as_cell(value))
        elif isinstance(value, float):
            cells.append(_Number(f"{value:.{decimals}f}"))
        else:
            cells.append(_Number("" if value is None else str(value).upper()))
    row = io.StringIO()
    csv.writer(row, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC if quote_all else csv.QUOTE_MINIMAL).writerow(
        cells
    )
    return row.getvalue().removesuffix("\r\n")
