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
from lit_seq.files import replacing
from lit_seq.readers.lines import read_blocks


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
        return read_blocks(sys.stdin.buffer, options.encoding)
    require(Path(options.input).exists(), f"{options.input}: not found. Check the path.")
    require(not Path(options.input).is_dir(), f"{options.input} is a folder. Name a file in it.")
    return read_blocks(options.input, options.encoding)


@contextlib.contextmanager
def output_file(name: str | None, *inputs: str | None) -> Iterator[BinaryIO]:
    """Open the output. A regular file is replaced only when all is written, and never if it is one of `inputs`."""
    if name in (None, "-"):
        yield sys.stdout.buffer
        return
    path = Path(str(name))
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
    """Yield a function that writes results at once, a line each in UTF-8: strings as they are, the rest as JSON."""
    with output_file(name, *inputs) as file:

        def write(results: Iterable[Any]) -> None:
            text = "".join(f"{r if isinstance(r, str) else json.dumps(r, ensure_ascii=False)}\n" for r in results)
            try:
                file.write(text.encode(errors="replace"))
                file.flush()
            except BrokenPipeError:
                raise
            except OSError as error:
                raise RunError(f"Cannot write {name or 'the output'}: {error.strerror}.") from None

        yield write
