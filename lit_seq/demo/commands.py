"""The command `demo`."""

import argparse
from pathlib import Path

from lit_seq.cli.arguments import Commands, add_command


def add_commands(commands: Commands) -> None:
    """Add these commands to the program."""
    command = add_command(commands, "demo", "Train a translator and a language model on built-in text, offline.", _demo)
    command.add_argument("--out", type=Path, metavar="DIR", help="keep the text and the runs here")
    command.add_argument("--seconds", type=int, default=90, metavar="N", help="the time for training (default: 90)")


def _demo(options: argparse.Namespace) -> None:
    from lit_seq.demo.tour import demo

    demo(options.out, options.seconds)
