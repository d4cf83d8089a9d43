"""Rows and pairs from Excel and OpenDocument spreadsheets."""

import io
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from lit_seq.errors import UserError, require
from lit_seq.readers.account import Account
from lit_seq.readers.columns import find_header
from lit_seq.readers.lines import read_bytes
from lit_seq.readers.pairs import Reading, pairs_from_rows
from lit_seq.readers.tables import unwrap


def pairs_from_sheets(file: Path, source: str | None, target: str | None, fields: Sequence[str] = ()) -> Reading:
    """Read every sheet whose header names both sides, or else the only sheet that has two columns."""
    sheets = {f"{file}, sheet {title!r}": rows for title, rows in read_sheets(file).items() if rows}
    named = [name for name, rows in sheets.items() if find_header(rows, source, target, name)]
    tables = [name for name, rows in sheets.items() if any(sum(map(bool, cells)) > 1 for _, cells in rows)]
    require(tables, f"{file} has no sheet with two columns. Put the sources in one, and the targets in the next.")
    require(
        named or len(tables) == 1,
        f"{file} has {len(tables)} sheets with tables, and no header names both `source` and `target`. "
        "Add one to each sheet that is to be read, or save one sheet as a file of its own.",
    )
    readings = {name: pairs_from_rows(iter(sheets[name]), source, target, name, fields) for name in named or tables}
    accounts = [readings[name].accounts[0] if name in readings else Account(name, "unused") for name in sheets]
    return Reading(chain.from_iterable(reading.rows for reading in readings.values()), accounts)


def read_sheets(file: Path, verbatim: bool = False) -> dict[str, list[tuple[int, list[str]]]]:
    """Return each visible sheet's numbered rows, but for the empty ones. `verbatim` is as for `read_rows`."""
    try:
        import python_calamine as calamine
    except ImportError:
        raise UserError(f"{file} is a spreadsheet, which needs calamine: pip install 'lit-seq[formats]'.") from None
    sheets = {}
    try:
        with calamine.load_workbook(io.BytesIO(b"".join(read_bytes(file)))) as book:
            for sheet in book.sheets_metadata:
                if sheet.visible == calamine.SheetVisibleEnum.Visible:
                    values = book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
                    rows = enumerate(([_text(value, verbatim) for value in row] for row in values), 1)
                    sheets[sheet.name] = [(number, cells) for number, cells in rows if "".join(cells).strip()]
    except calamine.CalamineError as error:
        raise UserError(f"{file} cannot be read as a spreadsheet ({error}). Save it as .xlsx or as CSV.") from None
    return sheets


def _text(value: object, verbatim: bool) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"
    return str(value) if verbatim else unwrap(str(value))
