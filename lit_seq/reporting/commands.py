"""The command `report`."""

import argparse

import lit_seq
from lit_seq.cli.arguments import Commands, add_command, add_groups, groups_of
from lit_seq.cli.streams import add_output, output_lines


def add_commands(commands: Commands) -> None:
    """Add these commands to the program."""
    command = add_command(commands, "report", "Show one or several runs as an HTML page.", _report)
    command.add_argument("runs", nargs="*", metavar="RUN", help="a run folder, which may still be in training")
    add_groups(command, "RUN")
    add_output(command)


def _report(options: argparse.Namespace) -> None:
    groups = groups_of(options, options.runs)
    runs = [*options.runs, *(run for members in groups.values() for run in members)]
    with output_lines(options, "html", *runs) as write:
        write([lit_seq.report(groups or runs)])
