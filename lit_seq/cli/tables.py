"""Commands that read a table, and write it back with their results."""

import argparse
import contextlib
import itertools
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lit_seq.tables import beside, carried, format_row

if TYPE_CHECKING:
    from lit_seq.readers.named_columns import Record, Table

_ROWS_AT_ONCE = 2048


@contextlib.contextmanager
def input_table(options: argparse.Namespace, wanted: Sequence[str], bare: bool = False) -> Iterator["Table"]:
    """Open the command's input, as `open_columns` does. A pipe is saved first, since a table is read several times."""
    from lit_seq.readers.named_columns import open_columns  # `--help` need not wait for it

    is_standard = options.input in (None, "-")
    if not is_standard and not Path(options.input).is_fifo():
        yield open_columns(options.input, wanted, options.encoding, bare=bare)
        return
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "the input")
        with (
            contextlib.nullcontext(sys.stdin.buffer) if is_standard else Path(options.input).open("rb") as stream,
            file.open("wb") as copy,
        ):
            shutil.copyfileobj(stream, copy)
        yield open_columns(file, wanted, options.encoding, "The input", bare)


def in_blocks(rows: Iterator["Record"]) -> Iterator[list["Record"]]:
    """Yield the rows in lists."""
    while block := list(itertools.islice(rows, _ROWS_AT_ONCE)):
        yield block


def table_lines(
    blocks: Iterable[list["Record"]], own: Collection[str], form: str, theirs: Sequence[str] = ()
) -> Iterator[list[Any]]:
    """Yield lists of lines in the format `tsv`, `csv` or `jsonl`. Our `own` columns follow those of a user's table."""
    if form == "jsonl":
        yield from blocks
        return
    separator = "," if form == "csv" else "\t"
    header = beside(dict.fromkeys(theirs), dict.fromkeys(own))
    yield [format_row([name if name in own else carried(str(name)) for name in header], separator)]
    for rows in blocks:
        cells = ([value if name in own else carried(value) for name, value in row.items()] for row in rows)
        yield [format_row(each, separator, decimals=6, quote_all=True) for each in cells]
