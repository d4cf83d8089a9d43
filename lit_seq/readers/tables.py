"""Reads a table: TSV, CSV, spreadsheet, JSON Lines, Parquet, TMX, XLIFF, gettext, a data frame or a list of dicts."""

import csv
import io
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, count, islice, tee
from pathlib import Path
from statistics import mode
from string import digits
from typing import Any, TypeAlias, TypeVar

from lit_seq.errors import UserError, require, warn
from lit_seq.readers.language_codes import fold, is_language, language_tag
from lit_seq.readers.lines import (
    MAX_RECORD,
    extension,
    format_of,
    not_text,
    read_bytes,
    read_lines,
    require_content,
    unwrap,
)
from lit_seq.readers.localization import read_gettext, read_tmx, read_xliff

Record: TypeAlias = dict[str, Any]
Records: TypeAlias = Iterator[tuple[int, Record]]
FindColumns: TypeAlias = Callable[[Sequence[str], str], Sequence[int]]
_Rows: TypeAlias = Iterator[tuple[int, list[str]]]
_Row = TypeVar("_Row")

_TITLE_ROWS = 20  # the header is among this many rows
_EVEN_ROWS = 20  # this many rows with equal numbers of delimiters are taken for a table
_MAX_COLUMNS = 20_000  # more than a spreadsheet can hold
_SEP_LINE = re.compile(r'"?sep=([^"])"?')  # how a file tells Excel its delimiter
_NO_ROW = re.compile(r"\s*(```\w*\s*)?")  # blank, or the fence around a table that was copied from Markdown
_QUOTED_CELL = re.compile(r'(?m)(^|[,;] *)"([^"]++|"")*+"(?=[,;]|$)')
_NUMBER = re.compile(r"\s*|[-+]?\d+([.,]\d+)?")
_HEADER_WORD = re.compile(
    r"(id|index|source|target|src|tgt|trg|ref|reference|text|sentence|translation|original|input|output|question|answer"
    r"|status)(\d*|-\w+| (text|sentence))"
)
_ONE_OBJECT = "JSON Lines has one whole object on each line, with no array or comment around them"


@dataclass
class Table:
    """A table that is being read. Iterating it, once, gives each row's line number and its cells by column name.

    Attributes:
        name: What to call the table in a message.
        header: The names of the sample's columns. Without a header row, they are the numbers from 1.
        sample: The first rows, from which the layout is inferred.
        rest: The rows after the sample.
        notes: Messages on which lines were taken for a header or skipped. Empty for keyed records, such as JSON.
        first_row: If there is no header, the line and the cells of the first row that is no title.
    """

    name: str
    header: list[str]
    sample: list[tuple[int, Record]]
    rest: Records
    notes: list[str] = field(default_factory=list)
    first_row: tuple[int, list[str]] | None = None

    def __iter__(self) -> Records:
        return chain(self.sample, self.rest)


def read_table(
    table: Any, find: FindColumns, encoding: str | None = None, name: str = "", ragged: bool = False
) -> Table:
    """Start to read a table, without its title rows, its header and its empty rows.

    Args:
        table: A path, a data frame, a Hugging Face dataset, or a list of dicts.
        find: Given a row's cells and its location for errors, returns the columns to use if that row is the header.
        encoding: The encoding of a file that is not UTF-8 and has no byte-order mark.
        name: What to call the table in a message, if not by its path.
        ragged: Accept rows with more cells than the others. Usually these are texts that hold the delimiter.
    """
    first, *others = read_tables(table, find, encoding, name, ragged)
    require(not others, f"{table} has {len(others) + 1} sheets to choose from. Save one as a file of its own.")
    return first


def read_tables(
    table: Any, find: FindColumns, encoding: str | None = None, name: str = "", ragged: bool = False
) -> list[Table]:
    """As `read_table`, but a spreadsheet gives each of its sheets that has the header."""
    if not isinstance(table, str | os.PathLike):
        return [_from_records(name or "The table", enumerate(records_of(table), 1))]
    file = Path(table).expanduser()
    name = name or str(table)
    require(file.exists() and not file.is_dir(), f"{name}: not found, or a folder. Check the path.")
    require_content(file, encoding)
    file_format = format_of(file)
    if file_format in _READERS:
        return [_from_records(name, _READERS[file_format](file, encoding))]
    if file_format == ".xlsx":
        return _from_sheets(file, name, find, ragged)
    if file_format:
        raise not_text(name, file_format)
    delimited = Delimited(file, encoding)
    if any(find([line.strip().strip('"')], name) for line in delimited.sample[:_TITLE_ROWS]):
        return [_from_rows(name, delimited.rows(None), find, ragged)]  # one column, whatever commas its text holds
    return [_from_rows(name, delimited.rows(delimited.delimiter()), find, ragged)]


def is_table(file: Path, find: FindColumns, encoding: str | None) -> bool:
    """Whether a file has columns, as opposed to sentences that happen to hold commas."""
    if format_of(file):
        return True
    try:
        delimited = Delimited(file, encoding)
        delimiter = delimited.delimiter()
        if delimiter in (None, "\t") or extension(file) == ".csv":
            return delimiter is not None
        rows = _first_rows(delimited.rows(delimiter))
    except UserError:  # if the fault is more than being no table, reading the file raises it again
        return False
    is_even = len(rows) >= _EVEN_ROWS and len({len(cells) for _, cells in rows}) == 1
    return bool(_find_header(rows, find, str(file))) or (is_even and not delimited.is_prose())


def warn_if_table(lines: Iterable[str], name: str) -> None:
    """Warn if input that is read as plain lines looks like a table or another format, by its name or its content."""
    first = [line.strip() for line in islice(lines, _EVEN_ROWS) if line.strip()]
    delimiters = [mark for mark in "\t,;" if len(first) > 1 and (mark == "\t" or f"{mark} " not in first[0])]
    widths = [{len(cells) for _, cells in _parse(first, mark, strict=False)} for mark in delimiters]
    if extension(name) in (".csv", ".tsv", ".jsonl") or any(len(sizes) == 1 and sizes != {1} for sizes in widths):
        kind = "table"
    elif file_format := format_of(name, head="\n".join(first).encode(errors="replace")):
        kind = f"{file_format} file"
    else:
        return
    warn(f"{name} looks like a {kind}, but each line is read whole. If it is one, save its text alone, a line each.")


def records_of(table: Any) -> Iterator[Record]:
    """Yield the rows of a data frame, a Hugging Face dataset or a list of dicts."""
    if hasattr(table, "columns"):
        table = (table.reset_index(allow_duplicates=True) if any(table.index.names) else table).to_dict("records")
    for record in table:
        require(isinstance(record, Mapping), "Pass a data frame, or a list of dicts.")
        yield {str(key): value for key, value in record.items()}


def cell_text(cell: Any) -> str:
    """Return a cell as one stripped line. A missing one, such as a data frame's NaN, is empty."""
    return unwrap(cell) if isinstance(cell, str) else "" if is_missing(cell) else unwrap(str(cell))


def is_missing(cell: Any) -> bool:
    """Whether a non-string cell is None, or one of the missing values of pandas."""
    return cell is None or str(cell) in ("nan", "<NA>", "NaT")


class Delimited:
    """A TSV or CSV file whose dialect is detected here, since `csv.Sniffer` misreads the commas and quotes of prose."""

    def __init__(self, file: Path, encoding: str | None) -> None:
        self.file = file
        self.encoding = encoding
        self.declared = _SEP_LINE.fullmatch(next(read_lines(file, encoding, longest=MAX_RECORD), ""))
        self.sample = _first_rows(filter(str.strip, self._lines()), len)

    def delimiter(self) -> str | None:
        """Return the delimiter that divides the most of the first lines evenly, or None if there is one column."""
        if self.declared:
            return self.declared[1]
        text = "\n".join(self.sample)
        require(
            sum(line.strip().count("\r") for line in self.sample) <= len(self.sample),
            f"{self.file} seems to end its rows with CR, but also holds LF. Save it with LF or CRLF line ends.",
        )
        tab, comma, semicolon = map(self._evenness, "\t,;")
        is_csv = max(comma, semicolon) >= 0.5 and "\t" not in _QUOTED_CELL.sub("", text)
        if not is_csv and (tab > 0.5 or tab == 0.5 >= max(comma, semicolon)):
            return "\t"
        if max(comma, semicolon) < 0.5:
            return None
        if comma != semicolon:
            return "," if comma > semicolon else ";"
        tight = [delimiter for delimiter in ",;" if re.search(delimiter + r"\S", text)]  # unlike punctuation
        require(len(tight) == 1, f"{self.file}: both commas and semicolons could divide its columns. Add a header row.")
        return tight[0]

    def is_prose(self) -> bool:
        """Whether the file is prose: it has no delimiter, or one that mostly has a space after it, like punctuation."""
        delimiter = self.delimiter()
        if delimiter not in (",", ";"):
            return delimiter is None
        lines = [line for line in self.sample if delimiter in line]
        return 2 * sum(not re.search(rf'{delimiter}\S|"{delimiter} "', line) for line in lines) > len(lines)

    def rows(self, delimiter: str | None) -> _Rows:
        """Stream the rows that are not empty, each with the number of the line on which it starts."""
        lines = self._lines()
        rows: Iterable[tuple[int, list[str]]]
        if delimiter is None and (extension(self.file) == ".csv" or "".join(self.sample[:1]).startswith('"')):
            rows = ((last, [unwrap(",".join(cells))]) for last, cells in _parse(lines, ",", strict=False))
        elif delimiter is None:
            rows = enumerate(([line.strip()] for line in lines), 1)
        elif delimiter == "\t" and not self._is_quoted():
            rows = enumerate((line.split("\t") for line in lines), 1)
        else:
            rows = _parse(lines, delimiter, skipinitialspace=delimiter != "\t" and self._is_spaced(delimiter))
        line = 1
        try:
            for last, cells in rows:
                if len(cells) > _MAX_COLUMNS:
                    raise UserError(f"{self.file}, line {line}: over the limit of {_MAX_COLUMNS:,} columns. Split it.")
                if not _NO_ROW.fullmatch("".join(cells)):
                    yield line, cells
                line = last + 1
        except csv.Error as error:
            raise UserError(
                f"{self.file}, line {line}: a quoted cell does not end where it should ({error}). "
                'Put the whole cell in quotes, and write each quote inside it as "".'
            ) from None

    def _lines(self) -> Iterator[str]:
        lines = read_lines(self.file, self.encoding, longest=MAX_RECORD)
        return chain([""], islice(lines, 1, None)) if self.declared else lines

    def _evenness(self, delimiter: str) -> float:
        """Return the share of rows that `delimiter` splits into the commonest width. For a tab, any width counts."""
        widths = [len(cells) for _, cells in _parse(self.sample, delimiter, strict=False, skipinitialspace=True)]
        if delimiter == "\t":
            plain = sum("\t" in line for line in self.sample) / max(len(self.sample), 1)
            return max(plain, sum(width > 1 for width in widths) / max(len(widths), 1))
        return max(Counter(width for width in widths if width > 1).values(), default=0) / max(len(widths), 1)

    def _is_spaced(self, delimiter: str) -> bool:
        """Whether the table was typed with a space after its delimiters, which is then no part of a cell."""
        lines = [_QUOTED_CELL.sub(r'\1""', line) for line in self.sample if delimiter in line]
        return any(f'{delimiter} "' in line for line in lines) or all(f"{delimiter} " in line for line in lines)

    def _is_quoted(self) -> bool:
        """Whether the quotes in a TSV file are CSV-style quoting, rather than part of the text.

        The whole file decides, because one stray quote anywhere would make the parser swallow the rows after it.
        """
        if not any(line.startswith('"') or '\t"' in line for line in self._lines()):
            return False
        tabs = mode([line.count("\t") for line in self.sample if "\t" in line] or [1])
        lines, parsed = tee(self._lines())
        signs: set[str] = set()
        done = 0
        try:
            for last, cells in _parse(parsed, "\t"):
                written = list(islice(lines, last - done))
                done = last
                if len(written) == 1 and len(cells) > written[0].count("\t"):
                    signs.update(map(_quoting, cells, written[0].split("\t")))
                elif cells:
                    are_rows = sum(line.count("\t") == tabs for line in written) >= min(len(written), 2)
                    signs.add("quoted rows" if are_rows else "quoted break")
        except csv.Error:
            return False
        all_quoted = "quoted text" in signs and not signs & {"bare text", "bare comma or quote"}
        like_excel = "quoted break" in signs or ("quoted comma" in signs and "bare comma or quote" not in signs)
        return "doubled quote" in signs or all_quoted or (like_excel and "quoted rows" not in signs)


def _quoting(cell: str, written: str) -> str:
    """Classify a cell's quoting from its parsed and its `written` form, as evidence for `Delimited._is_quoted`."""
    if written.startswith('"'):
        return "doubled quote" if '"' in cell else "quoted comma" if "," in cell else "quoted text"
    return "nothing" if _NUMBER.fullmatch(cell) else "bare comma or quote" if re.search('[,"]', cell) else "bare text"


def _parse(lines: Iterable[str], delimiter: str, strict: bool = True, skipinitialspace: bool = False) -> _Rows:
    """Parse lines as a spreadsheet writes them. Yield the number of each row's last line, and its cells."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_RECORD))
    ended = (line.replace("\r", " ") + "\n" for line in lines)  # csv would end the row at a stray CR
    reader = csv.reader(ended, delimiter=delimiter, strict=strict, skipinitialspace=skipinitialspace)
    return ((reader.line_num, cells) for cells in reader)


def _first_rows(rows: Iterator[_Row], size: Callable[[Any], int] = lambda row: len(str(row))) -> list[_Row]:
    """Take the rows that decide a table's layout: a thousand, or fewer if they have a million characters."""
    sample = []
    total = 0
    for row in islice(rows, 1000):
        sample.append(row)
        if (total := total + size(row)) > 1_000_000:
            break
    return sample


def _find_header(rows: list[tuple[int, list[str]]], find: FindColumns, name: str) -> tuple[int, Sequence[int]] | None:
    """Return the index of the first row that `find` accepts, and the columns that it finds there."""
    for index, (line, cells) in enumerate(rows[:_TITLE_ROWS]):
        if columns := find(list(map(unwrap, cells)), f"{name}, line {line}"):
            return index, columns
    return None


def _is_header(rows: list[tuple[int, list[str]]]) -> bool:
    """Whether the first row is a header: it has two language names or usual column names that the next row lacks."""
    below = dict(enumerate(rows[1][1])) if len(rows) > 1 else {}
    names = {fold(cell) for column, cell in enumerate(rows[0][1]) if cell != below.get(column)}
    common = set(filter(_HEADER_WORD.fullmatch, names))
    # Two names of one language, as "German" and "Deutsch", are a sentence pair and no header, unless they are numbered.
    stems = {name: name.rstrip(digits) for name in names - common}
    languages = {language_tag(stem) + name.removeprefix(stem) for name, stem in stems.items() if is_language(stem)}
    return len(common) + len(languages) > 1


def _from_rows(name: str, rows: _Rows, find: FindColumns, ragged: bool) -> Table:
    if not (sample := _first_rows(rows)):
        return Table(name, [], [], iter(()))
    start = next((index for index, (_, cells) in enumerate(sample) if len(cells) > 1), 0)
    filled = next((index for index, (_, cells) in enumerate(sample) if _count_filled(cells) > 1), start)
    if filled and sample[filled][0] > sample[filled - 1][0] + 1:  # an empty row tells a title from half a pair
        start = filled
    header_match = _find_header(sample, find, name)
    has_header = bool(header_match) or _is_header(sample[filled:])
    top, used = header_match or ((filled, range(len(sample[filled][1]))) if has_header else (start, [0, 1]))
    line, header = sample[top]
    notes = [f"line {line} was taken for a header" if has_header else "no header"]
    if top:
        notes.append(f"the lines above line {line} were skipped")
    widths = [len(cells) for _, cells in sample[top:] if len(cells) > 1] or [1]
    width = max(widths) if ragged else len(header) if has_header else mode(widths)
    keys = _distinct(map(unwrap, header)) if has_header else []
    keys += map(str, range(len(keys) + 1, width + 1))

    def records() -> Records:
        for line, cells in chain(sample[top + has_header :], rows):
            if has_header and cells == header and len(cells) > 1:  # as where tables were joined end to end
                continue
            if len(cells) > width and not ragged and _count_filled(cells[max(used) + 1 :]):
                raise UserError(
                    f"{name}, line {line}: {len(cells)} cells in a table of {width} columns. Quote the text that holds "
                    "the delimiter. If the extra cells are to be ignored, choose the columns by their numbers."
                )
            names = chain(keys, map(str, count(width + 1))) if ragged else keys
            yield line, dict(zip(names, cells + [""] * (width - len(cells)), strict=False))

    rest = records()
    first_row = None if has_header else (sample[filled][0], list(map(unwrap, sample[filled][1])))
    return Table(name, keys, _first_rows(rest), rest, notes, first_row)


def _count_filled(cells: Iterable[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _distinct(header: Iterable[str]) -> list[str]:
    """Make column names unique by numbering the repeats (`a`, `a.1`), as pandas and R do."""
    seen = Counter[str]()
    names = []
    for cell in header:
        names.append(f"{cell}.{seen[cell]}" if seen[cell] else cell)
        seen[cell] += 1
    return names


def _from_records(name: str, records: Records) -> Table:
    rest = ((line, _flatten(record)) for line, record in records)
    sample = _first_rows(rest)
    return Table(name, list(dict.fromkeys(key for _, record in sample for key in record)), sample, rest)


def _flatten(record: Record) -> Record:
    """Bring the languages of a `{"translation": {...}}` record to the top, ahead of its other fields."""
    if isinstance(record.get("translation"), dict):
        languages = record.pop("translation")
        return languages | record | languages
    return record


def _from_sheets(file: Path, name: str, find: FindColumns, ragged: bool) -> list[Table]:
    """Read every visible sheet that has the header, or else the only one that has several columns."""
    try:
        import python_calamine as calamine
    except ImportError:
        raise UserError(f"{name} is a spreadsheet, which needs calamine: pip install 'lit-seq[formats]'.") from None
    sheets = {}
    try:
        with calamine.load_workbook(io.BytesIO(b"".join(read_bytes(file)))) as book:
            for sheet in book.sheets_metadata:
                if sheet.visible == calamine.SheetVisibleEnum.Visible:
                    values = book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
                    texts = ([f"{cell:.15g}" if type(cell) is float else str(cell) for cell in row] for row in values)
                    if rows := [(line, cells) for line, cells in enumerate(texts, 1) if _count_filled(cells)]:
                        sheets[f"sheet {sheet.name!r}"] = rows
    except calamine.CalamineError as error:
        raise UserError(f"{name} cannot be read as a spreadsheet ({error}). Save it as .xlsx or as CSV.") from None
    named = [title for title, rows in sheets.items() if _find_header(rows, find, f"{name}, {title}")]
    wide = [title for title, rows in sheets.items() if any(_count_filled(cells) > 1 for _, cells in rows)]
    read = named or wide or list(sheets)
    require(
        named or len(read) == 1,
        f"{name} has {len(read)} sheets with tables, and no header names the columns to read. "
        "Add one to each sheet that is to be read, or save one sheet as a file of its own.",
    )
    tables = [_from_rows(f"{name}, {title}", iter(sheets[title]), find, ragged) for title in read]
    tables[-1].notes += [f"{title} is unused" for title in sheets if title not in read]
    return tables


def _read_json_lines(file: Path, encoding: str | None) -> Records:
    decode = json.JSONDecoder(parse_float=str, strict=False).decode  # 1.50 stays as written; a raw tab is let through
    for line, text in enumerate(read_lines(file, encoding, longest=MAX_RECORD), 1):
        if _NO_ROW.fullmatch(text := text.lstrip("\ufeff").strip()):  # concatenated files keep their BOMs
            continue
        try:
            record = decode(text)
        except (ValueError, RecursionError) as error:
            reason = f"{error.msg}: column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            raise UserError(f"{file}, line {line}: not valid JSON ({reason}). {_ONE_OBJECT}.") from None
        if not isinstance(record, dict):
            raise UserError(f"{file}, line {line}: not a JSON object. {_ONE_OBJECT}.")
        if record:
            yield line, record


def _read_parquet(file: Path, encoding: str | None) -> Records:
    try:
        import pyarrow.parquet
    except ImportError:
        raise UserError(f"{file} is a Parquet file, which needs pyarrow: pip install 'lit-seq[parquet]'.") from None
    try:
        with pyarrow.parquet.ParquetFile(file) as table:
            batches = table.iter_batches(batch_size=1024, use_threads=False)
            yield from enumerate((record for batch in batches for record in batch.to_pylist()), 1)
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise UserError(f"{file} is damaged or cut short ({error}). Copy or download it again.") from None


_READERS: dict[str, Callable[[Path, str | None], Records]] = {
    ".jsonl": _read_json_lines,
    ".parquet": _read_parquet,
    ".tmx": read_tmx,
    ".xliff": read_xliff,
    ".po": read_gettext,
}
