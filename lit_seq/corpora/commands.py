"""The command `download`."""

import argparse

import lit_seq
from lit_seq.cli.arguments import Commands, add_command
from lit_seq.corpora.download import catalogue


def add_commands(commands: Commands) -> None:
    """Add these commands to the program."""
    command = add_command(commands, "download", "Download a standard corpus and check its hash.", _download)
    command.add_argument("name", metavar="NAME", help=", ".join(catalogue()))
    command.add_argument("--out", metavar="DIR", help="where to put it (default: data/NAME)")
    command.add_argument("--timeout", type=float, default=30, metavar="SECONDS", help="the longest wait (default: 30)")


def _download(options: argparse.Namespace) -> None:
    lit_seq.download(options.name, options.out, options.timeout)
