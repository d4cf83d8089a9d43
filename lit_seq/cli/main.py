"""The `lit-seq` program: choose the command, and turn what goes wrong into a message and an exit status.

Commands import torch only when they run, so that `--help` answers at once.
"""

import argparse
import importlib
import os
import signal
import sys
import time
from collections.abc import Sequence
from typing import Any, NoReturn

import lit_seq
from lit_seq.cli import training
from lit_seq.cli.imports import import_named, keep_working_folder_out_of_children
from lit_seq.cli.quiet import quieten
from lit_seq.errors import RunError, UserError, causes, explain_lost_ranks, is_out_of_memory

_COMMANDS = (  # the modules whose `add_commands` make up the program
    "cli.training",
    "translation.commands",
    "translation.compare_command",
    "serving.commands",
    "sharing.commands",
    "language_model.commands",
    "cli.score",
    "embedding.commands",
    "cleaning.commands",
    "reporting.commands",
    "corpora.commands",
    "demo.commands",
)

_EPILOG = """\
example:
  lit-seq fit --config translation/tiny --data.train corpus/train --data.valid corpus/val \\
              --data.source de --data.target en --trainer.max_time 5m --out runs/de-en
  lit-seq translate runs/de-en < test.de > test.en

`lit-seq COMMAND --help` explains a command."""

_SECONDS_FOR_FIRST_RANK = 2


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of all commands. Each sets `run`, which takes the parsed arguments."""
    parser = _Parser(prog="lit-seq", description=(lit_seq.__doc__ or "").partition("\n")[0], epilog=_EPILOG)
    parser.add_argument("--version", action="version", version=f"lit-seq {lit_seq.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for module in _COMMANDS:
        importlib.import_module(f"lit_seq.{module}").add_commands(commands)
    for command in commands.choices.values():
        command.add_argument(
            "--import",
            dest="imports",
            action="append",
            default=[],
            metavar="MODULE",
            help="first import a module, or a .py file, that defines classes of your own",
        )
    return parser


def run(arguments: Sequence[str]) -> None:
    """Run one command line. Mistakes raise `UserError`."""
    parser = build_parser()
    options, others = parser.parse_known_args(arguments or ["--help"])
    if others and options.command not in training.COMMANDS:
        raise UserError(f"unrecognized arguments: {' '.join(others)}. See `lit-seq {options.command} --help`.")
    options.others = others
    options.imported_files = [import_named(name) for name in options.imports]
    options.run(options)


def main() -> None:
    """Run the process's command line, and exit with 2 after a user's mistake and 1 after a failed run."""
    quieten()
    keep_working_folder_out_of_children()
    try:
        run(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:  # as under `| head`, where the reader has all that it wants
        if sys.argv[1:2] == ["fit"]:
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if (explained := _explain(error)) is None:
            raise
        if os.environ.get("LOCAL_RANK", "0") != "0":
            time.sleep(_SECONDS_FOR_FIRST_RANK)  # if it has the same error, it says so and this one is ended
        print(f"lit-seq: error: {explained[0]}", file=sys.stderr)
        sys.exit(explained[1])


def _explain(error: BaseException) -> tuple[str, int] | None:
    """Return the message and the exit status of an error that is no fault of the program."""
    for cause in causes(error):
        if isinstance(cause, UserError | RunError):
            return str(cause), 2 if isinstance(cause, UserError) else 1
        if is_out_of_memory(cause):
            cure = getattr(cause, "__notes__", ["Lower the batch size or the model's size."])
            return " ".join(["Out of memory.", *cure]), 1
    if isinstance(error, RuntimeError) and str(error).startswith("Early stopping conditioned on metric"):
        return str(error), 2
    if message := explain_lost_ranks(error):
        return message, 1
    return None
