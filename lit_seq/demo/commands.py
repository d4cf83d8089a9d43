"""The command `demo`."""

import argparse

from lit_seq.cli.arguments import Commands, add_command
from lit_seq.files import local_path


def add_commands(commands: Commands) -> None:
    """Add these commands to the program."""
    command = add_command(commands, "demo", "Train a translator and a language model on built-in text, offline.", _demo)
    command.add_argument("--out", metavar="DIR", help="keep the text and the runs here")
    command.add_argument("--seconds", type=int, default=90, metavar="N", help="the time for training (default: 90)")


def _demo(options: argparse.Namespace) -> None:
    from lit_seq.demo.tour import demo

    demo(options.out and local_path(options.out), options.seconds)
