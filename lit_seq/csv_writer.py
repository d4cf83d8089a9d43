"""Writing CSV and TSV that `csv`, pandas and R parse correctly, and in which a spreadsheet runs no formula."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

UNREVIEWED = "unreviewed"
"""The value of a table's `status` column that keeps a row out of training and out of the translation memory."""

_BREAKS_ROW = re.compile("[\0\t\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?|nan|-?inf")
_FORMULA = re.compile(r"'*\s*[-+=@]")  # also after apostrophes, so that escaping is always reversible


class _Carried(str):
    """A cell of a user's own table, which is written back as it was read."""


class _Number(str):
    """A formatted number, which `csv` writes unquoted and with its digits unchanged."""

    def __float__(self) -> float:
        return float(str(self))


def carried(value: Any) -> str | int | None:
    """Mark a cell of a user's table, so that `format_row` passes it through unescaped. Lists and dicts become JSON."""
    if isinstance(value, int | None):
        return value
    return _Carried(json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else value)


def beside(row: Mapping[str, Any], results: Mapping[str, Any]) -> dict[str, Any]:
    """Append the columns `results` to `row`. An input column whose name clashes gets the prefix `input_`."""

    def free(name: str) -> str:
        return free(f"input_{name}") if name in results or name in row else name

    return {free(name) if name in results else name: value for name, value in row.items()} | dict(results)


def as_cell(text: str) -> str:
    """Escape a cell: tabs and line breaks become spaces, and what looks like a formula gets a leading apostrophe."""
    text = _BREAKS_ROW.sub(" ", text)
    return f"'{text}" if _FORMULA.match(text) else text


def from_cell(cell: str) -> str:
    """Remove the leading apostrophe with which `as_cell` escapes a formula."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def format_row(
    values: Iterable[str | float | None], separator: str = "\t", *, decimals: int = 4, quote_all: bool = False
) -> str:
    """Format one CSV or TSV row, without its line ending.

    Args:
        values: Texts, numbers, booleans, and None for an empty cell.
        separator: A tab or a comma.
        decimals: The decimal places of a float.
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
    writer = csv.writer(row, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC if quote_all else csv.QUOTE_MINIMAL)
    writer.writerow(cells)
    return row.getvalue().removesuffix("\r\n")
