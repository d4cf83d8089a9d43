"""The commands `embed` and `mine`."""

import argparse
import os
from itertools import chain
from typing import IO

import lit_seq
from lit_seq.cli.arguments import Commands, add_encoding, add_model_command, given, load_model
from lit_seq.cli.streams import (
    add_input,
    add_output,
    file_blocks,
    input_blocks,
    output_file,
    output_format,
    output_lines,
)
from lit_seq.errors import require
from lit_seq.tables import format_row


def add_commands(commands: Commands) -> None:
    """Add these commands to the program."""
    command = add_model_command(commands, "embed", "Turn lines into vectors: one row per line, in order.", _embed)
    add_input(command)
    command.add_argument("-o", "--output", required=True, metavar="FILE.npy", help="where the rows go")
    command.add_argument(
        "--side",
        choices=["source", "target"],
        default="source",
        help="the input's side, for a model with a table for each (default: source)",
    )

    command = add_model_command(commands, "mine", "Find the lines of two files that translate each other.", _mine)
    command.epilog = "Each output line holds a score, two line numbers and two texts, with tabs between. Best first."
    command.add_argument("sources", metavar="A", help="lines in the language of the model's sources")
    command.add_argument("targets", metavar="B", help="lines in the language of its targets")
    add_output(command)
    command.add_argument("--threshold", type=float, metavar="X", help="the lowest score to keep (default: 1.3)")
    command.add_argument("--neighbours", type=int, metavar="N", help="how many a pair is measured against (default: 4)")
    add_encoding(command)


def _embed(options: argparse.Namespace) -> None:
    blocks = input_blocks(options)
    with output_file(options, "npy") as file:
        is_appended = "a" in file.mode and options.output != os.devnull  # its header is written last
        require(options.output != "-" and not is_appended, "A .npy file cannot be streamed to a pipe. Give -o a file.")
        model, rows = load_model(options, "embed"), 0
        _write_header(file, rows, model.network.dim)
        for lines in blocks:
            file.write(model.embed(lines, options.side).astype("<f4").tobytes())
            rows += len(lines)
        file.seek(0)
        _write_header(file, rows, model.network.dim)  # NumPy leaves room in it for any number of rows


def _write_header(file: IO[bytes], *shape: int) -> None:
    from numpy.lib.format import write_array_header_1_0

    write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})


def _mine(options: argparse.Namespace) -> None:
    form = output_format(options, "tsv", "csv")
    with output_lines(options, form, options.sources, options.targets) as write:
        files = options.sources, options.targets
        sides = [chain.from_iterable(file_blocks(file, options.encoding)) for file in files]
        pairs = lit_seq.mine(load_model(options, "embed"), *sides, **given(options, "threshold", "neighbours"))
        write(format_row(pair, "," if form == "csv" else "\t") for pair in pairs)
