"""How commands read lines and tables, and write their results. The name `-` means a standard stream."""

import contextlib
import itertools
import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any

from lit_seq.cli.user_imports import user_modules
from lit_seq.csv_writer import beside, carried, format_row
from lit_seq.errors import RunError, UserError, printable, require
from lit_seq.outputs import Name, named_format, open_output
from lit_seq.readers.lines import read_blocks
from lit_seq.readers.table_columns import NamedColumns, open_columns
from lit_seq.readers.tables import Record, warn_if_table

_ROWS_AT_ONCE = 2048


def read_input(name: str, encoding: str | None) -> Iterator[list[str]]:
    """Return the lines of the `--input` file or stdin in blocks, each as soon as it has arrived."""
    if name == "-":
        return _warning_of_table(read_blocks(sys.stdin.buffer, encoding), "The input")
    return read_file(name, encoding)


def read_file(name: str, encoding: str | None) -> Iterator[list[str]]:
    """Return a file's lines in blocks. A missing file raises `UserError` now, not at the first block."""
    require(Path(name).exists(), f"{name}: not found. Check the path.")
    require(not Path(name).is_dir(), f"{name} is a folder. Name a file in it.")
    return _warning_of_table(read_blocks(name, encoding), name)


def _warning_of_table(blocks: Iterator[list[str]], name: str) -> Iterator[list[str]]:
    for number, block in enumerate(blocks):
        if number == 0:
            warn_if_table(block, name)
        yield block


def pair_with(blocks: Iterator[list[Any]], name: str, encoding: str | None) -> Iterator[tuple[list[Any], list[str]]]:
    """Zip each block with the parallel lines of the file `name`. Only trailing blank lines may lack a partner."""
    lines = itertools.chain.from_iterable(read_file(name, encoding))
    message = "The input has {:,} lines but {} has {:,}. Give one line for each input line."
    input_count = file_count = 0
    for block in blocks:
        partners = list(itertools.islice(lines, len(block)))
        input_count += len(block)
        file_count += len(partners)
        if any(str(line).strip() for line in block[len(partners) :]):
            raise UserError(message.format(input_count + sum(map(len, blocks)), name, file_count))
        yield block, partners + [""] * (len(block) - len(partners))
    for number, line in enumerate(lines, file_count + 1):
        if line.strip():
            raise UserError(message.format(input_count, name, number + sum(1 for _ in lines)))


@contextlib.contextmanager
def open_table(name: str, columns: Sequence[str], encoding: str | None, bare: bool = False) -> Iterator[NamedColumns]:
    """Open the `--input` table with `open_columns`. A pipe is copied to a file, since a table is read repeatedly."""
    if name != "-" and not Path(name).is_fifo():
        yield open_columns(name, columns, encoding, bare=bare)
        return
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "the input")
        pipe = contextlib.nullcontext(sys.stdin.buffer) if name == "-" else Path(name).open("rb")  # noqa: SIM115
        with pipe as stream, file.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        yield open_columns(file, columns, encoding, "The input", bare)


def in_blocks(rows: Iterator[Record]) -> Iterator[list[Record]]:
    """Yield a table's rows in blocks."""
    while block := list(itertools.islice(rows, _ROWS_AT_ONCE)):
        yield block


def choose_format(output: str, default: str, *others: str) -> str:
    """Return the format that the extension of `output` names if it is among `others`, or else `default`."""
    named = named_format(output)
    return named if named in others else default


def table_lines(
    blocks: Iterable[list[Record]], added: Collection[str], format: str, original: Sequence[str] = ()
) -> Iterator[list[Any]]:
    """Format blocks of records as `tsv`, `csv` or `jsonl`. The `added` columns follow the user's `original` ones."""
    if format == "jsonl":
        yield from blocks
        return
    separator = "," if format == "csv" else "\t"
    header = beside(dict.fromkeys(original), dict.fromkeys(added))
    yield [format_row([name if name in added else carried(str(name)) for name in header], separator)]
    for records in blocks:
        rows = ([value if name in added else carried(value) for name, value in row.items()] for row in records)
        yield [format_row(row, separator, decimals=6, quote_all=True) for row in rows]


def output_file(
    output: str, format: str, *inputs: Name | None, languages: Collection[str] = ()
) -> AbstractContextManager[IO[bytes]]:
    """Open `--output` with `open_output`, refusing to overwrite any of the `inputs` or a module of `--import`."""
    return open_output(output, format, [*inputs, *user_modules().files], languages)


@contextlib.contextmanager
def line_writer(
    output: str, format: str, *inputs: Name | None, languages: Collection[str] = ()
) -> Iterator[Callable[[Iterable[Any]], None]]:
    """Open `--output` with `output_file`, and yield a function that writes and flushes one UTF-8 line per result.

    Strings are written unchanged, and other values as JSON. Control characters are escaped only for a terminal.
    """
    with output_file(output, format, *inputs, languages=languages) as file:

        def write(results: Iterable[Any]) -> None:
            lines = (line if isinstance(line, str) else json.dumps(line, ensure_ascii=False) for line in results)
            if file.isatty():
                lines = (printable(line) for line in lines)
            text = "".join(f"{line}\n" for line in lines)
            try:
                file.write(text.encode(errors="replace"))
                file.flush()
            except BrokenPipeError:
                raise
            except OSError as error:
                raise RunError(f"Cannot write {'the output' if output == '-' else output}: {error.strerror}.") from None

        yield write
