"""Rows of cells from a TSV or CSV file, whose delimiter and quoting are found from its content."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import TypeVar

from lit_seq.errors import UserError, require
from lit_seq.readers.lines import MAX_RECORD, read_lines

MAX_COLUMNS = 20_000  # more than a spreadsheet can hold

_Row = TypeVar("_Row")
_SEP_LINE = re.compile(r'"?sep=([^"])"?')  # how a file tells Excel its delimiter
_MARKDOWN_FENCE = re.compile(r"```\w*")  # around a table that was copied from a chat or a page
_QUOTED_CELL = re.compile(r'(?m)(^|[,;] *)"([^"]++|"")*+"(?=[,;]|$)')
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")


def read_rows(file: str | Path, encoding: str | None = None, verbatim: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Stream the rows of a table that are not empty, any header included.

    Args:
        file: A regular file, separated by tabs, commas or semicolons. Its rows may differ in length.
        encoding: As for `read_lines`.
        verbatim: Keep each cell's line breaks and outer spaces.

    Yields:
        The number of the line on which a row starts, and its cells, by default each on one line and stripped.
    """
    refuse_pipe(Path(file))
    delimiter = find_delimiter(file, encoding)
    if delimiter is None:
        raise UserError(
            f"{file} is not a table: no tab, comma or semicolon divides its lines evenly. If it is one side of a "
            "corpus, give both files, as [SOURCE_FILE, TARGET_FILE]. In a CSV file, quote cells that hold a comma."
        )
    rows: Iterable[tuple[int, list[str]]]
    if delimiter == "\t" and not _is_quoted(file, encoding):
        rows = enumerate((line.split("\t") for line in _lines(file, encoding)), 1)
    else:
        rows = _csv_rows(file, encoding, delimiter, verbatim and not _is_spaced(_sample(file, encoding), delimiter))
    for line, cells in rows:
        if len(cells) > MAX_COLUMNS:
            raise UserError(f"{file}, line {line}: over the limit of {MAX_COLUMNS:,} columns. Put one pair on a line.")
        texts = [unwrap(cell) for cell in cells]
        if any(texts) and not (len(texts) == 1 and _MARKDOWN_FENCE.fullmatch(texts[0])):
            yield line, cells if verbatim else texts


def find_delimiter(file: str | Path, encoding: str | None = None) -> str | None:
    """Return the delimiter that divides the most of a file's first lines evenly, or None if it is no table."""
    # csv.Sniffer goes by the frequency of characters, and takes the commas of prose for delimiters.
    if declared := _SEP_LINE.fullmatch(next(read_lines(file, encoding, longest=MAX_RECORD), "")):
        return declared[1]
    sample = _sample(file, encoding)
    require(
        sum(line.strip().count("\r") for line in sample) <= len(sample),
        f"{file} seems to end its rows with CR, but also holds LF. Save it with LF or CRLF line ends.",
    )
    tab, comma, semicolon = (_evenness(sample, delimiter) for delimiter in "\t,;")
    is_csv = max(comma, semicolon) >= 0.5 and "\t" not in _QUOTED_CELL.sub("", "\n".join(sample))
    if not is_csv and (tab > 0.5 or tab == 0.5 >= max(comma, semicolon)):
        return "\t"
    if max(comma, semicolon) < 0.5:
        return None
    if comma != semicolon:
        return "," if comma > semicolon else ";"
    tight = [delimiter for delimiter in ",;" if re.search(delimiter + r"\S", "\n".join(sample))]  # unlike punctuation
    require(len(tight) == 1, f"{file}: both commas and semicolons could divide its columns. Add a header row.")
    return tight[0]


def is_prose(file: str | Path, encoding: str | None = None) -> bool:
    """Whether what divides a file's lines is nothing, or mostly punctuation: a comma with a space after it."""
    delimiter = find_delimiter(file, encoding)
    if delimiter not in (",", ";"):
        return delimiter is None
    lines = [line for line in _sample(file, encoding) if delimiter in line]
    return 2 * sum(not re.search(rf'{delimiter}\S|"{delimiter} "', line) for line in lines) > len(lines)


def first_rows(rows: Iterator[_Row], size: Callable[[_Row], int]) -> list[_Row]:
    """Take the rows that decide a table's layout: a thousand, or fewer if their sizes add up to a million."""
    sample, total = [], 0
    for row in islice(rows, 1000):
        sample.append(row)
        if (total := total + size(row)) > 1_000_000:
            break
    return sample


def unwrap(text: str) -> str:
    """Strip `text`, and turn each line break in it, with the white space around, into one space."""
    return " ".join(filter(None, map(str.strip, text.split("\n")))) if "\n" in text else text.strip()


def refuse_pipe(file: Path) -> None:
    """Raise a `UserError` if `file` cannot be read twice."""
    require(
        not (file.is_fifo() or file.is_char_device()),
        f"{file} is a pipe or a device, but a corpus is read more than once. Save it to a file, compressed or not.",
    )


def _lines(file: str | Path, encoding: str | None) -> Iterator[str]:
    lines = read_lines(file, encoding, longest=MAX_RECORD)
    first = next(lines, "")
    yield "" if _SEP_LINE.fullmatch(first) else first
    yield from lines


def _sample(file: str | Path, encoding: str | None) -> list[str]:
    return first_rows(filter(str.strip, _lines(file, encoding)), len)


def _parse(
    lines: Iterable[str], delimiter: str, strict: bool = True, keep_spaces: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Parse lines as a spreadsheet writes them. Yield the number of each row's last line, and its cells."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
    ended = (line.replace("\r", " ") + "\n" for line in lines)  # csv would end the row at a stray CR
    reader = csv.reader(
        ended, delimiter=delimiter, skipinitialspace=delimiter != "\t" and not keep_spaces, strict=strict
    )
    return ((reader.line_num, cells) for cells in reader)


def _is_spaced(sample: list[str], delimiter: str) -> bool:
    """Whether a table was typed with a space after its delimiters, which is then no part of a cell."""
    lines = [_QUOTED_CELL.sub(r'\1""', line) for line in sample if delimiter in line]
    return any(f'{delimiter} "' in line for line in lines) or all(f"{delimiter} " in line for line in lines)


def _csv_rows(
    file: str | Path, encoding: str | None, delimiter: str, keep_spaces: bool
) -> Iterator[tuple[int, list[str]]]:
    line = 1
    try:
        for last, cells in _parse(_lines(file, encoding), delimiter, keep_spaces=keep_spaces):
            yield line, cells
            line = last + 1
    except csv.Error as error:
        raise UserError(
            f"{file}, line {line}: a quoted cell does not end where it should ({error}). "
            'Put the whole cell in quotes, and write each quote inside it as "".'
        ) from None


def _evenness(sample: list[str], delimiter: str) -> float:
    """Return the share of rows that `delimiter` divides alike. Tabs are rare in text, so any number of them counts."""
    try:
        widths = [len(cells) for _, cells in _parse(sample, delimiter, strict=False)]
    except csv.Error:
        widths = []
    if delimiter == "\t":
        plain = sum("\t" in line for line in sample) / max(len(sample), 1)
        return max(plain, sum(width > 1 for width in widths) / max(len(widths), 1))
    return max(Counter(width for width in widths if width > 1).values(), default=0) / max(len(widths), 1)


def _is_quoted(file: str | Path, encoding: str | None) -> bool:
    """Whether the quotes in a TSV file are a spreadsheet's and no part of the text.

    The whole file decides, because one stray quote anywhere would make the parser swallow the rows after it.
    """
    tabs = mode([line.count("\t") for line in _sample(file, encoding) if "\t" in line] or [1])
    raw: list[str] = []  # the lines of the current row

    def remembered() -> Iterator[str]:
        for line in _lines(file, encoding):
            raw.append(line)
            yield line

    seen: set[str] = set()
    try:
        for _, cells in _parse(remembered(), "\t"):
            if '"' not in raw[0] and "bare text" in seen:  # the common case, kept quick
                seen.add("bare comma or quote" if "," in raw[0] else "bare text")
            elif len(raw) == 1 and len(cells) > raw[0].count("\t"):
                seen.update(map(_quoting, cells, raw[0].split("\t")))
            elif sum(line.count("\t") == tabs for line in raw) < min(len(raw), 2):
                seen.add("quoted break")
            elif len(cells) == tabs + 1:  # one row if quotes count, and several whole rows if they do not
                seen.add("quoted rows")
            else:
                return False
            raw.clear()
    except csv.Error:
        return False
    all_quoted = "quoted text" in seen and not seen & {"bare text", "bare comma or quote"}
    like_excel = "quoted comma" in seen and "bare comma or quote" not in seen
    return (
        "doubled quote" in seen or all_quoted or ("quoted rows" not in seen and ("quoted break" in seen or like_excel))
    )


def _quoting(cell: str, written: str) -> str:
    """Name what the way that a cell is written says about the quoting of its file."""
    if written.startswith('"'):
        return "doubled quote" if '"' in cell else "quoted comma" if "," in cell else "quoted text"
    if not cell.strip() or _NUMBER.fullmatch(cell):
        return "nothing"
    return "bare comma or quote" if "," in cell or '"' in cell else "bare text"
