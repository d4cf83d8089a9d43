"""The commands `generate` and `minimal-pairs`. `score`, which also serves translators, is in `cli/score.py`."""

import argparse
from typing import Any

from lit_seq.cli.arguments import Commands, add_model_command, load_model
from lit_seq.cli.streams import add_input, add_output, output_format, output_lines
from lit_seq.cli.tables import input_table, table_lines


def add_commands(commands: Commands) -> None:
    """Add these commands to the program."""
    command = add_model_command(commands, "generate", "Continue a prompt with a language model.", _generate)
    add_output(command)
    command.add_argument("--prompt", default="", help="the text to continue")
    command.add_argument("--max-tokens", type=int, default=100, metavar="N", help="the most to add (default: 100)")
    command.add_argument("--temperature", type=float, default=1.0, metavar="X", help="0 is greedy (default: 1)")
    command.add_argument("--greedy", dest="temperature", action="store_const", const=0.0, help="set temperature 0")
    command.add_argument("--top-k", type=int, metavar="N", help="draw among the N likeliest tokens")
    command.add_argument("--top-p", type=float, default=1.0, metavar="X", help="draw among the likeliest that sum to X")
    command.add_argument("--seed", type=int, metavar="N", help="make the text repeatable")

    purpose = "Say how often a language model prefers the good sentence of a pair."
    command = add_model_command(commands, "minimal-pairs", purpose, _minimal_pairs)
    add_input(command)
    add_output(command)
    command.add_argument("--good", default="sentence_good", metavar="COLUMN", help="(default: BLiMP's sentence_good)")
    command.add_argument("--bad", default="sentence_bad", metavar="COLUMN", help="(default: sentence_bad)")
    command.add_argument("--group", metavar="COLUMN", help="give an accuracy for each of its values")
    command.add_argument("--format", choices=["tsv", "csv", "jsonl"], help="of the results (default: tsv)")


def _minimal_pairs(options: argparse.Namespace) -> None:
    from lit_seq.language_model.minimal_pairs import judge_pairs

    columns = [name for name in (options.good, options.bad, options.group) if name is not None]
    form = output_format(options, "tsv", "csv", "jsonl")
    with output_lines(options, form) as write, input_table(options, columns) as table:
        rows: list[Any] = judge_pairs(load_model(options, "minimal_pairs"), table)
        for lines in table_lines([rows], rows[0], form):
            write(lines)


def _generate(options: argparse.Namespace) -> None:
    with output_lines(options, "text") as write:
        settings = {name: getattr(options, name) for name in ("max_tokens", "temperature", "top_k", "top_p", "seed")}
        model = load_model(options, "generate")
        write([model.generate(options.prompt, **settings)])
