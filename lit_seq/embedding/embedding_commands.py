"""The commands `embed` and `mine`."""

import os
from itertools import chain
from typing import Literal

from numpy.lib.format import write_array_header_1_0

import lit_seq
from lit_seq.cli.arguments import load_model
from lit_seq.cli.streams import choose_format, line_writer, output_file, read_file, read_input
from lit_seq.csv_writer import format_row
from lit_seq.errors import require


def embed(
    model: str,
    *,
    output: str,
    input: str = "-",
    encoding: str | None = None,
    device: str = "auto",
    side: Literal["source", "target"] = "source",
) -> None:
    """Turn lines into vectors: one row per line, in order.

    Args:
        output: The .npy file to write.
        side: Whether the input is in the source or the target language. It matters only with separate embedding tables.
    """
    blocks = read_input(input, encoding)
    with output_file(output, "npy", model, input) as file:
        is_stream = output == "-" or ("a" in file.mode and output != os.devnull)
        require(not is_stream, "A .npy file cannot be streamed to a pipe. Give -o a file.")
        embedder = load_model(model, device, "embed")
        header = {"descr": "<f4", "fortran_order": False, "shape": (0, embedder.network.dim)}
        write_array_header_1_0(file, header)  # NumPy leaves room in it for any number of rows
        rows = 0
        for lines in blocks:
            file.write(embedder.embed(lines, side).astype("<f4").tobytes())
            rows += len(lines)
        file.seek(0)
        write_array_header_1_0(file, header | {"shape": (rows, embedder.network.dim)})


def mine(
    model: str,
    sources: str,
    targets: str,
    output: str = "-",
    encoding: str | None = None,
    device: str = "auto",
    threshold: float = 1.3,
    neighbours: int = 4,
) -> None:
    """Find the lines of two files that translate each other.

    Each output line holds a score, two line numbers and two texts, with tabs between. The best pair comes first.

    Args:
        sources: A file in the model's source language.
        targets: A file in the model's target language.
        threshold: The minimum ratio-margin score of a pair.
        neighbours: The number of nearest neighbours whose mean cosine normalises a pair's score.
    """
    form = choose_format(output, "tsv", "csv")
    with line_writer(output, form, model, sources, targets) as write:
        sides = [chain.from_iterable(read_file(file, encoding)) for file in (sources, targets)]
        pairs = lit_seq.mine(load_model(model, device, "embed"), *sides, threshold=threshold, neighbours=neighbours)
        write(format_row(pair, "," if form == "csv" else "\t") for pair in pairs)
