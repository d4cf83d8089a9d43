"""Tells the form of a corpus's file from its content, and reads pairs from each form."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Literal

from lit_seq.errors import UserError, require
from lit_seq.readers.columns import Row, find_columns, pairs_from_records, pairs_from_rows
from lit_seq.readers.lines import PARQUET, read_bytes, read_lines, read_text
from lit_seq.readers.records import read_json_lines, read_parquet
from lit_seq.readers.tables import find_delimiter, first_rows, read_rows
from lit_seq.readers.tmx import read_units

_XML = re.compile(rb"\s*(<\?xml\s|(<!.*)?<tmx[\s>])", re.DOTALL)
_JSON = re.compile(rb"""(\[ *)?\{ *["'][^"'\t]*["'] *:(?!.*\}\t).*|\[ *".*" *\],?|\[? *\{|\[""")


def read_table(file: Path, source: str | None, target: str | None, encoding: str | None) -> Iterator[Row]:
    """Stream the pairs of a corpus that is one file."""
    match _form(file):
        case "parquet":
            rows = pairs_from_records(read_parquet(file), source, target, str(file))
        case "tmx":
            rows = pairs_from_records(read_units(file, encoding), source, target, str(file))
        case "json":
            rows = pairs_from_records(read_json_lines(file, encoding), source, target, str(file))
        case "text":
            rows = pairs_from_rows(read_rows(file, encoding), source, target, str(file))
    if (first := next(rows, None)) is None:
        raise UserError(f"{file} holds no pairs. Check that it was saved in full.")
    yield first
    yield from rows


def read_aligned(files: Sequence[Path], encoding: str | None) -> Iterator[Row]:
    """Stream the pairs of a source file and its reference files."""
    return align([map(str.strip, read_lines(file, encoding)) for file in files], [str(file) for file in files])


def align(sides: Sequence[Iterable[str]], names: Sequence[str]) -> Iterator[Row]:
    """Pair stripped lines by position. One side may outlast another only by blank lines."""
    rows = zip_longest(*sides)
    for line, texts in enumerate(rows, 1):
        if None in texts:
            break
        yield Row(line, texts[0], texts[1:])
    else:
        return
    counts, uneven = [line - 1] * len(sides), False
    for rest in chain([texts], rows):
        counts = [count + (text is not None) for count, text in zip(counts, rest, strict=True)]
        uneven = uneven or any(rest)
    if uneven:
        sizes = ", ".join(f"{name} has {count:,} lines" for name, count in zip(names, counts, strict=True))
        raise UserError(f"The sides differ in length: {sizes}. Add or remove lines so that they pair up one to one.")


def is_table(file: Path, source: str | None, target: str | None, encoding: str | None) -> bool:
    """Whether a file is a corpus in itself, as opposed to sentences that happen to hold commas."""
    if _form(file) != "text":
        return True
    try:
        delimiter = find_delimiter(file, encoding)
        if delimiter is None or delimiter == "\t" or ".csv" in file.name.lower():
            return delimiter is not None
        rows = first_rows((cells for _, cells in read_rows(file, encoding)), len)
    except UserError:  # if the fault is more than being no table, reading the file raises it again
        return False
    has_header = any(find_columns(cells, source, target, str(file)) for cells in rows[:20])
    is_even = len(rows) >= 20 and len({len(cells) for cells in rows}) == 1
    is_prose = all(f"{delimiter} " in line for line in islice(read_lines(file, encoding), 20))
    return has_header or (is_even and not is_prose)


def require_content(file: Path, encoding: str | None) -> None:
    """Raise a `UserError` if a file is unreadable or holds only white space."""
    form = _form(file)
    if form == "parquet" or form == "tmx":  # these choose their own encoding, and are not empty
        return
    require(any(map(str.strip, read_text(file, encoding))), f"{file} is empty. Check that it was saved in full.")


def _form(file: Path) -> Literal["parquet", "tmx", "json", "text"]:
    head = next(read_bytes(file))
    if head.startswith(PARQUET):
        return "parquet"
    head = head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")  # leaves the ASCII of any Unicode encoding
    if _XML.match(head):
        return "tmx"
    # Past the first line too: under a comment, JSON must be refused as such, not split at its commas.
    lines = head.lstrip().splitlines()[:3]
    return "json" if any(_JSON.fullmatch(line.strip()) for line in lines) else "text"
