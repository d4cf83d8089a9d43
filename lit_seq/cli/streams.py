"""Where commands read lines and write results."""

import argparse
import contextlib
import json
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any

from lit_seq.cli.arguments import add_encoding
from lit_seq.errors import RunError, require
from lit_seq.outputs import Name, named_format, open_output
from lit_seq.readers.lines import read_blocks
from lit_seq.readers.stray_tables import warn_if_table
from lit_seq.terminal import printable


def add_input(command: argparse.ArgumentParser) -> None:
    """Give a command `-i` and `--encoding`."""
    command.add_argument("-i", "--input", metavar="FILE", help="the lines to read (default: standard input)")
    add_encoding(command)


def add_output(command: argparse.ArgumentParser) -> None:
    """Give a command `-o`."""
    command.add_argument("-o", "--output", metavar="FILE", help="where the results go (default: standard output)")


def input_blocks(options: argparse.Namespace) -> Iterator[list[str]]:
    """Return the input's lines in lists, each as soon as it has arrived."""
    if options.input in (None, "-"):
        return _warning_of_table(read_blocks(sys.stdin.buffer, options.encoding), "The input")
    return file_blocks(options.input, options.encoding)


def file_blocks(name: str, encoding: str | None) -> Iterator[list[str]]:
    """Return a file's lines in lists. A missing file is refused at once, before any is asked for."""
    require(Path(name).exists(), f"{name}: not found. Check the path.")
    require(not Path(name).is_dir(), f"{name} is a folder. Name a file in it.")
    return _warning_of_table(read_blocks(name, encoding), name)


def _warning_of_table(blocks: Iterator[list[str]], name: str) -> Iterator[list[str]]:
    for number, block in enumerate(blocks):
        if number == 0:
            warn_if_table(block, name)
        yield block


def output_format(options: argparse.Namespace, default: str, *others: str) -> str:
    """Return `--format`, or else the one of the command's formats that `-o` is named for, or else `default`."""
    named = named_format(options.output)
    return getattr(options, "format", None) or (named if named in others else default)


def output_file(
    options: argparse.Namespace, form: str, *inputs: Name | None, languages: Collection[str] = ()
) -> AbstractContextManager[IO[bytes]]:
    """Open `-o`, as `open_output` does. `inputs` are what the command reads beside its model, `-i` and `--import`."""
    given = vars(options)
    lines = (given["input"] or "-") if "input" in given else None
    return open_output(options.output, form, [given.get("model"), lines, *options.imported_files, *inputs], languages)


@contextlib.contextmanager
def output_lines(
    options: argparse.Namespace, form: str, *inputs: Name | None, languages: Collection[str] = ()
) -> Iterator[Callable[[Iterable[Any]], None]]:
    """Open `-o` as `output_file` does, and yield a function that writes results at once, a line each in UTF-8.

    Strings are written as they are, and the rest as JSON. Only for a terminal are control characters spelled out.
    """
    with output_file(options, form, *inputs, languages=languages) as file:

        def write(results: Iterable[Any]) -> None:
            lines = (each if isinstance(each, str) else json.dumps(each, ensure_ascii=False) for each in results)
            text = "".join(f"{line}\n" for line in (map(printable, lines) if file.isatty() else lines))
            try:
                file.write(text.encode(errors="replace"))
                file.flush()
            except BrokenPipeError:
                raise
            except OSError as error:
                raise RunError(f"Cannot write {options.output or 'the output'}: {error.strerror}.") from None

        yield write
