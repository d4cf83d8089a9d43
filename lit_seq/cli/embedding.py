"""The commands built on sentence vectors: `embed`, `mine` and `clean`."""

import argparse
from typing import Any, BinaryIO

import lit_seq
from lit_seq.cli.inference import add_model_command, load_model
from lit_seq.cli.streams import add_input, add_output, input_blocks, output_file, output_lines
from lit_seq.errors import require
from lit_seq.text.lines import read_lines
from lit_seq.text.segments import one_line

_ENCODING = "the files' encoding, if it is not UTF-8 and has no byte-order mark"


def add_commands(commands: Any) -> None:
    """Add these commands to the program's subparsers."""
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
    command.add_argument("--encoding", help=_ENCODING)

    purpose = "Take the bad pairs out of a parallel corpus. It needs no model."
    command = commands.add_parser("clean", help=purpose, description=purpose)
    command.set_defaults(run=_clean)
    command.add_argument("corpus", nargs="+", metavar="CORPUS", help="a prefix, a table, or the two sides' files")
    command.add_argument("--source", metavar="NAME", help="the source's extension, column, key or language")
    command.add_argument("--target", metavar="NAME", help="the target's")
    command.add_argument(
        "--out", required=True, metavar="PREFIX", help="write PREFIX.SOURCE, PREFIX.TARGET and PREFIX.rejected.tsv"
    )
    command.add_argument(
        "--threshold",
        type=float,
        metavar="X",
        help="keep the pairs that are more alike than this share of random pairings, such as 0.99 "
        "(default: chosen from the corpus)",
    )
    command.add_argument(
        "--keep",
        action="append",
        metavar="REASON",
        help="reject nothing as empty, copied, duplicate, wrong-language or misaligned; may be repeated",
    )
    command.add_argument("--encoding", help=_ENCODING)
    command.add_argument("--seed", type=int, metavar="N", help="the seed of the embedders that it trains (default: 0)")


def _given(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def _embed(options: argparse.Namespace) -> None:
    blocks = input_blocks(options)
    with output_file(options.output, options.input, options.model) as file:
        require(options.output != "-" and file.seekable(), "A .npy file cannot be streamed to a pipe. Give -o a file.")
        model, rows = load_model(options, "embed"), 0
        _write_header(file, rows, model.network.dim)
        for lines in blocks:
            file.write(model.embed(lines, options.side).astype("<f4").tobytes())
            rows += len(lines)
        file.seek(0)
        _write_header(file, rows, model.network.dim)  # NumPy leaves room in it for any number of rows


def _write_header(file: BinaryIO, *shape: int) -> None:
    from numpy.lib.format import write_array_header_1_0

    write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})


def _mine(options: argparse.Namespace) -> None:
    with output_lines(options.output, options.sources, options.targets, options.model) as write:
        sides = [list(read_lines(file, options.encoding)) for file in (options.sources, options.targets)]
        pairs = lit_seq.mine(load_model(options, "embed"), *sides, **_given(options, "threshold", "neighbours"))
        rows = ([f"{score:.4f}", *map(str, cells)] for score, *cells in pairs)
        write("\t".join(one_line(cell).replace("\t", " ") for cell in row) for row in rows)


def _clean(options: argparse.Namespace) -> None:
    from lit_seq.messages import counted, say

    settings = _given(options, "source", "target", "out", "threshold", "keep", "encoding", "seed")
    kept, rejected, threshold, (sources, targets, listed) = lit_seq.clean(options.corpus, **settings)
    total = kept + sum(rejected.values())
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in rejected.items() if count)
    say(f"Kept        {kept:,} of {counted(total, 'pair')} ({kept / total:.1%}) in {sources} and {targets}")
    say(f"Rejected    {reasons or 'none'}; see {listed}")
    if threshold is not None and options.threshold is None:
        say(f"Threshold   {threshold:g}, chosen from the corpus. --threshold sets another, from 0 to 1.")
