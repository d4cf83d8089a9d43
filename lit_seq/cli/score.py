"""The command `score`, for language models and translators."""

import argparse
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

from lit_seq.cli.arguments import DIRECTION, Commands, add_direction, add_model_command, given, load_model
from lit_seq.cli.streams import add_input, add_output, file_blocks, input_blocks, output_format, output_lines
from lit_seq.cli.tables import in_blocks, input_table, table_lines
from lit_seq.errors import UserError, require


def add_commands(commands: Commands) -> None:
    """Add these commands to the program."""
    command = add_model_command(commands, "score", "Give each line's log-probability, as JSON.", _score)
    add_input(command)
    add_output(command)
    command.add_argument("--target", metavar="FILE", help="for a translator: the translations of the input's lines")
    add_direction(command)
    command.add_argument("--stream", action="store_true", help="for a language model: carry its state across lines")
    command.add_argument("--anomaly", action="store_true", help="for a language model: add two anomaly scores")
    command.add_argument(
        "--format",
        choices=["jsonl", "tsv", "csv"],
        help="tsv and csv give a language model's surprisal and entropy (default: jsonl, or with --column tsv)",
    )
    command.add_argument("--column", metavar="NAME", help="score this column of a table, and carry the others along")
    command.add_argument("--per", choices=["word", "sentence"], help="what gets a row of surprisal (default: word)")
    command.add_argument(
        "--trailing-space", action="store_true", help="give a space's probability to the word that it ends; recommended"
    )
    command.add_argument("--confidence", action="store_true", help="add the confidence in each line and each word")
    command.add_argument("--seed", type=int, metavar="N", help="for the dropout of --confidence (default: 0)")


def _score(options: argparse.Namespace) -> None:
    blocks = input_blocks(options)
    is_table = bool(options.column or options.per or options.trailing_space)
    if options.target:  # a translator's scores have one format
        form = output_format(options, "jsonl")
    else:
        form = output_format(options, "tsv" if is_table else "jsonl", "jsonl", "tsv", "csv")
    with output_lines(options, form, options.target) as write:
        model = load_model(options, "score")
        if hasattr(model, "score_blocks"):  # a language model
            for results in _score_text(model, blocks, options, form, is_table):
                write(results)
            return
        for flag, is_given in (
            ("--stream", options.stream),
            ("--anomaly", options.anomaly),
            ("--format", options.format not in (None, "jsonl")),
            ("--column", options.column),
            ("--per", options.per),
            ("--trailing-space", options.trailing_space),
        ):
            require(not is_given, f"{flag} is for language models.")
        require(options.target, "A translator scores pairs. Give the translations with --target FILE.")
        for sources, targets in _paired_blocks(blocks, options):
            write(model.score(sources, targets, **given(options, "confidence", "seed", *DIRECTION)))


def _score_text(
    model: Any, blocks: Iterator[list[str]], options: argparse.Namespace, form: str, is_table: bool
) -> Iterator[list[Any]]:
    from lit_seq.language_model.surprisal import columns_of, table_rows

    for name in ("target", *DIRECTION):
        flag = f"--{name.replace('_', '-')}"
        require(not getattr(options, name), f"{flag} is for translators. A language model scores the input itself.")
    extras = {name: getattr(options, name) for name in ("anomaly", "confidence", "seed")}
    if form == "jsonl" and not is_table:
        yield from model.score_blocks(blocks, options.stream, **extras)
        return
    require(not (options.anomaly or options.confidence), "--anomaly and --confidence are for --format jsonl, on lines.")
    settings = options.stream, options.per or "word", options.trailing_space
    header = columns_of(options.per or "word")
    if options.column is None:
        yield from table_lines(model.surprisal_blocks(blocks, *settings), header, form)
        return
    with input_table(options, [options.column]) as table:
        rows = table_rows(model, table, in_blocks(table.rows), *settings)
        yield from table_lines(rows, header, form, table.header)


def _paired_blocks(blocks: Iterator[list[str]], options: argparse.Namespace) -> Iterator[tuple[list[str], list[str]]]:
    """Give each block of sources its targets. One side may outlast the other only by blank lines."""
    targets = itertools.chain.from_iterable(file_blocks(options.target, options.encoding))
    source_count = target_count = 0
    for sources in blocks:
        paired = list(itertools.islice(targets, len(sources)))
        source_count, target_count = source_count + len(sources), target_count + len(paired)
        if any(map(str.strip, sources[len(paired) :])):
            raise _unequal(options, source_count + sum(map(len, blocks)), target_count)
        yield sources, paired + [""] * (len(sources) - len(paired))
    left = Counter(bool(line.strip()) for line in targets)
    if left[True]:
        raise _unequal(options, source_count, target_count + left.total())


def _unequal(options: argparse.Namespace, sources: int, targets: int) -> UserError:
    return UserError(
        f"{options.input or 'The input'} has {sources:,} lines but {options.target} has {targets:,}. "
        "Give one target for each source."
    )
