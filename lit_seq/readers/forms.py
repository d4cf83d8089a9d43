"""Hands a corpus's file to the reader of its format, or refuses it by that format's name."""

from collections.abc import Sequence
from pathlib import Path

from lit_seq.errors import UserError, require
from lit_seq.readers import formats
from lit_seq.readers.bilingual import pairs_from_translations
from lit_seq.readers.columns import column_numbers, find_header, is_header
from lit_seq.readers.lines import read_bytes, read_text
from lit_seq.readers.opus import pairs_from_zip
from lit_seq.readers.pairs import Reading, pairs_from_records, pairs_from_rows
from lit_seq.readers.po import read_messages
from lit_seq.readers.records import read_json_lines, read_parquet
from lit_seq.readers.spreadsheets import pairs_from_sheets
from lit_seq.readers.tables import find_delimiter, first_rows, is_prose, read_rows
from lit_seq.readers.tmx import read_units
from lit_seq.readers.xliff import read_segments

_EVEN_ROWS = 20  # this many with equally many commas are no accident


def open_table(
    file: Path, source: str | None, target: str | None, encoding: str | None, fields: Sequence[str] = ()
) -> Reading:
    """Start to read a corpus that is one file."""
    name = str(file)
    has_columns = format_of(file) not in (formats.XLIFF, formats.GETTEXT, formats.ZIP)
    require(has_columns or not fields, f"{file} has no column but the source and the target. Remove `fields`.")
    match found := format_of(file):
        case formats.PARQUET:
            return pairs_from_records(read_parquet(file), source, target, name, fields)
        case formats.JSON:
            return pairs_from_records(read_json_lines(file, encoding), source, target, name, fields)
        case formats.TMX:
            return pairs_from_records(read_units(file, encoding), source, target, name, fields)
        case formats.XLIFF:
            return pairs_from_translations(read_segments(file, encoding), source, target, name)
        case formats.GETTEXT:
            return pairs_from_translations(read_messages(file, encoding), source, target, name)
        case formats.SPREADSHEET:
            return pairs_from_sheets(file, source, target, fields)
        case formats.ZIP:
            return pairs_from_zip(file, source, target, encoding)
    if found:
        raise found.refusal(file)
    is_declared = ".csv" in file.name.lower() or column_numbers(source, target)
    require(
        is_declared or not is_prose(file, encoding) or _has_header(file, source, target, encoding),
        f"{file} is not a table: its commas or semicolons look like punctuation. If it is one side of a corpus, give "
        "both files, as [SOURCE_FILE, TARGET_FILE]. If it is a table, add a header row or name it .csv.",
    )
    return pairs_from_rows(read_rows(file, encoding), source, target, name, fields)


def is_table(file: Path, source: str | None, target: str | None, encoding: str | None) -> bool:
    """Whether a file is a corpus in itself, as opposed to sentences that happen to hold commas."""
    if format_of(file):
        return True
    try:
        delimiter = find_delimiter(file, encoding)
        if delimiter is None or delimiter == "\t" or ".csv" in file.name.lower():
            return delimiter is not None
        rows = first_rows(read_rows(file, encoding), lambda row: len(row[1]))
    except UserError:  # if the fault is more than being no table, reading the file raises it again
        return False
    is_even = len(rows) >= _EVEN_ROWS and len({len(cells) for _, cells in rows}) == 1
    return bool(find_header(rows, source, target, str(file))) or (is_even and not is_prose(file, encoding))


def require_content(file: Path, encoding: str | None) -> None:
    """Raise a `UserError` if a file is unreadable, holds only white space, or has a format that nothing here reads."""
    found = format_of(file)
    if found and found not in formats.READ:
        raise found.refusal(file)
    is_empty = not found and not any(map(str.strip, read_text(file, encoding)))
    require(not is_empty, f"{file} is empty. Check that it was saved in full.")


def require_plain_text(file: Path) -> None:
    """Raise a `UserError` unless a file can be one side of a corpus. A parser's targets may well be lines of JSON."""
    if (found := format_of(file)) and found != formats.JSON:
        raise found.refusal(file)


def require_sentences(file: Path, encoding: str | None) -> None:
    """Raise a `UserError` unless a file is plain text, and is no table under a table's name."""
    require_plain_text(file)
    name = formats.plain_name(file).lower()
    is_json = name.endswith((".json", ".jsonl")) and format_of(file)
    require(
        not (is_json or (name.endswith((".csv", ".tsv")) and not is_prose(file, encoding))),
        f"{file} is {'JSON' if is_json else 'a table'}, not plain text. Save its text with one sentence on each line. "
        "To read its lines as they are, name it .txt.",
    )


def _has_header(file: Path, source: str | None, target: str | None, encoding: str | None) -> bool:
    rows = first_rows(read_rows(file, encoding), lambda row: len(row[1]))
    return bool(find_header(rows, source, target, str(file))) or is_header([cells for _, cells in rows[:2]])


def format_of(file: Path) -> formats.Format | None:
    """Return a file's format, or None for plain text."""
    return formats.find_format(next(read_bytes(file)), file.name)
