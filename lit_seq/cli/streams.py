"""Where commands read lines and write results."""

import argparse
import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from lit_seq.cli.arguments import add_encoding
from lit_seq.errors import RunError, UserError, require
from lit_seq.files import local_path, replacing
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


@contextlib.contextmanager
def output_file(name: str | None, *inputs: str | None) -> Iterator[BinaryIO]:
    """Open the output. A regular file is replaced only when all is written, and never if it is one of `inputs`."""
    if name in (None, "-"):
        yield sys.stdout.buffer
        return
    path = local_path(str(name))
    require(not path.is_dir(), f"{path} is a folder. Give a file to write.")
    if path.exists() and not path.is_file():  # a pipe or a device
        with path.open("wb") as file:
            yield file
        return
    for other in filter(None, inputs):
        same = path.exists() and Path(other).exists() and path.samefile(other)
        require(not same, f"{path} is also an input. Write to another file.")
    path = path.resolve()
    if not os.access(path.parent, os.W_OK):
        raise UserError(f"Cannot write {name}: the folder {path.parent} is missing or read-only.")
    with replacing(path) as file:
        yield file


@contextlib.contextmanager
def output_lines(name: str | None, *inputs: str | None) -> Iterator[Callable[[Iterable[Any]], None]]:
    """Yield a function that writes results at once, a line each in UTF-8.

    Strings are written as they are, and the rest as JSON. Only for a terminal are control characters spelled out.
    """
    with output_file(name, *inputs) as file:

        def write(results: Iterable[Any]) -> None:
            lines = (each if isinstance(each, str) else json.dumps(each, ensure_ascii=False) for each in results)
            text = "".join(f"{line}\n" for line in (map(printable, lines) if file.isatty() else lines))
            try:
                file.write(text.encode(errors="replace"))
                file.flush()
            except BrokenPipeError:
                raise
            except OSError as error:
                raise RunError(f"Cannot write {name or 'the output'}: {error.strerror}.") from None

        yield write
