"""A table of which some columns are used by name, and the others are carried along."""

import csv
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from lit_seq.errors import UserError, require
from lit_seq.messages import say
from lit_seq.readers import formats
from lit_seq.readers.account import list_labels
from lit_seq.readers.columns import TITLE_ROWS, find_side, is_header
from lit_seq.readers.forms import format_of, require_content
from lit_seq.readers.lines import MAX_RECORD, read_lines
from lit_seq.readers.records import read_json_lines, read_parquet
from lit_seq.readers.spreadsheets import read_sheets
from lit_seq.readers.tables import find_delimiter, read_rows, refuse_pipe, unwrap

Record = dict[str, Any]
_Rows = list[tuple[int, list[str]]]


class Table(NamedTuple):
    """The names of all columns, those of the `chosen` ones as the table spells them, and the rows, to be read once."""

    header: list[str]
    chosen: list[str]
    rows: Iterator[Record]

    def texts(self, row: Record) -> list[str]:
        """Return a row's chosen cells. A missing one, such as a data frame's NaN, is empty."""
        cells = (row[name] for name in self.chosen)
        return [unwrap(cell if isinstance(cell, str) else "" if _is_missing(cell) else str(cell)) for cell in cells]


def open_columns(
    table: Any, wanted: Sequence[str | int], encoding: str | None = None, name: str = "", bare: bool = False
) -> Table:
    """Start to read a table.

    Args:
        table: A file (TSV, CSV, JSON Lines, Parquet or a spreadsheet), a data frame, or a list of dicts.
        wanted: The names of the columns to choose, or their numbers from 1.
        encoding: As for `read_lines`.
        name: What to call the table in a message, if not by its path.
        bare: Also take a file that has no header, and only those columns, in their order.
    """
    names = [str(each) for each in wanted]
    if not isinstance(table, str | os.PathLike):
        if any(getattr(getattr(table, "index", None), "names", ())):  # a data frame's index, if it has a name
            table = table.reset_index(allow_duplicates=True)
        records = table.to_dict("records") if hasattr(table, "columns") else list(table)
        require(all(isinstance(each, Mapping) for each in records), "Pass a data frame, or a list of dicts.")
        return _of_records(records, records, names, "The table") if records else Table(names, names, iter(()))
    file, name = Path(table).expanduser(), name or str(table)
    require(file.exists() and not file.is_dir(), f"{name}: not found. Check the path.")
    refuse_pipe(file)
    require_content(file, encoding)
    found = format_of(file)
    if found in (formats.JSON, formats.PARQUET):

        def read() -> Iterator[Record]:
            numbered = read_json_lines(file, encoding) if found == formats.JSON else read_parquet(file)
            return (record for _, record in numbered if record)

        return _of_records(read(), read(), names, name)
    if found == formats.SPREADSHEET:
        sheets = [rows for rows in read_sheets(file, verbatim=True).values() if rows]
        sheets = [rows for rows in sheets if _header_row(_top(rows), names, name) is not None] or sheets
        require(len(sheets) == 1, f"{name} has {len(sheets)} sheets to choose from. Save one as a file of its own.")
        return _of_rows(iter(sheets[0]), names, name, bare)
    require(not found, f"{name} is no table with columns. Save it as TSV or CSV.")
    return _of_rows(_delimited_rows(file, names, name, encoding), names, name, bare)


def _of_records(first: Iterable[Record], again: Iterable[Record], names: list[str], name: str) -> Table:
    header = list(dict.fromkeys(key for record in first for key in record))
    places = _places([str(key) for key in header], names, name)
    return Table(header, [header[at] for at in places], ({key: each.get(key) for key in header} for each in again))


def _delimited_rows(file: Path, names: list[str], name: str, encoding: str | None) -> Iterator[tuple[int, list[str]]]:
    """A table of one column has no delimiter, whatever commas its text holds."""
    lines = read_lines(file, encoding, longest=MAX_RECORD)
    top = [line.strip() for line in islice(filter(str.strip, lines), TITLE_ROWS)]
    is_alone = len(names) == 1 and _header_row([(0, [line.strip('"')]) for line in top], names, name) is not None
    if not is_alone and find_delimiter(file, encoding):
        return read_rows(file, encoding, verbatim=True)
    lines = read_lines(file, encoding, longest=MAX_RECORD)
    if ".csv" in file.name.lower() or top[0].startswith('"'):
        lines = map(",".join, csv.reader(line.replace("\r", " ") + "\n" for line in lines))
    return ((number, [unwrap(line)]) for number, line in enumerate(lines, 1) if line.strip())


def _of_rows(rows: Iterator[tuple[int, list[str]]], names: list[str], name: str, bare: bool) -> Table:
    verbatim = list(islice(rows, TITLE_ROWS))
    top = _top(verbatim)
    require(top, f"{name} holds no rows.")
    widest = max(sum(map(bool, cells)) for _, cells in top)
    first = next(index for index, (_, cells) in enumerate(top) if sum(map(bool, cells)) >= min(widest, 2))
    at, width = _header_row(top, names, name), max(len(cells) for _, cells in top)
    is_numbered = at is None and all(map(str.isdecimal, names))
    if is_numbered and is_header([cells for _, cells in top[first : first + 2]]):
        at = first
    if at is not None:
        given = header = top[at][1]
    elif is_numbered and max(map(int, names)) <= width:
        given, header = None, [str(number) for number in range(1, width + 1)]
    elif bare and width == len(names) and not any(find_side(top[first][1], each, None, name) for each in names):
        given, header = None, names
    else:
        raise _missing(top[first][1], names, f"{name}, line {top[first][0]}")
    distinct, start = _distinct(header), first if at is None else at + 1
    if at is None:
        say(f"{name} has no header that names the columns, so line {top[first][0]} is read as a row.")

    def stream() -> Iterator[Record]:
        for line, cells in chain(verbatim[start:], rows):
            require(
                not any(map(str.strip, cells[len(header) :])),
                f"{name}, line {line}: {len(cells)} cells in a table of {len(header)} columns. "
                "Quote the text that holds the delimiter, and give each column a name.",
            )
            if (
                list(map(unwrap, cells)) != given or len(cells) == 1
            ):  # a header recurs where tables were joined end to end
                yield dict(zip(distinct, chain(cells, [""] * len(header)), strict=False))

    return Table(distinct, [distinct[place] for place in _places(header, names, name)], stream())


def _top(rows: _Rows) -> _Rows:
    """Return the rows that may hold the header, with each cell on one line and stripped."""
    return [(line, list(map(unwrap, cells))) for line, cells in rows[:TITLE_ROWS]]


def _header_row(rows: _Rows, names: list[str], name: str) -> int | None:
    if all(map(str.isdecimal, names)):
        return None
    found = (all(find_side(cells, each, None, name) for each in names) for _, cells in rows)
    return next((index for index, has_all in enumerate(found) if has_all), None)


def _places(header: list[str], names: list[str], name: str) -> list[int]:
    places = [find_side(header, each, None, name) for each in names]
    if not all(places) and all(each.isdecimal() and 0 < int(each) <= len(header) for each in names):
        return [int(each) - 1 for each in names]
    if any(len(found) != 1 for found in places):
        raise _missing(header, names, name)
    return [place for (place,) in places]


def _missing(header: list[str], names: list[str], place: str) -> UserError:
    lacking = [each for each in names if len(find_side(header, each, None, place)) != 1] or names
    found = list_labels([repr(cell[:40]) for cell in header])
    return UserError(f"{place}: there is no column {lacking[0]!r} among {found}. Choose one, or add a header row.")


def _distinct(header: list[str]) -> list[str]:
    """Number the repeats of a name, as pandas and R do."""
    seen, names = Counter[str](), []
    for cell in header:
        names.append(f"{cell}.{seen[cell]}" if seen[cell] else cell)
        seen[cell] += 1
    return names


def _is_missing(cell: Any) -> bool:
    return cell is None or str(cell) in ("nan", "<NA>", "NaT")
