"""The command `report`."""

import argparse
from pathlib import Path

import lit_seq
from lit_seq.cli.arguments import Commands, add_command
from lit_seq.cli.streams import add_output, output_lines


def add_commands(commands: Commands) -> None:
    """Add these commands to the program."""
    command = add_command(commands, "report", "Show one or several runs as an HTML page.", _report)
    command.add_argument("runs", nargs="+", metavar="RUN", help="a run folder, which may still be in training")
    add_output(command)


def _report(options: argparse.Namespace) -> None:
    with output_lines(
        options.output, *(str(file) for run in options.runs for file in Path(run).glob("*") if file.suffix != ".html")
    ) as write:
        write([lit_seq.report(options.runs)])
