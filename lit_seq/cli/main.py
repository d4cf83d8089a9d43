"""The `lit-seq` program: run the chosen command, and turn errors into a message and an exit status."""

import argparse
import functools
import gc
import io
import logging
import os
import pkgutil
import re
import signal
import sys
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn, TextIO

import lit_seq
from lit_seq.cli.user_imports import import_named
from lit_seq.errors import RunError, UserError, causes, is_out_of_memory, printable

LIGHTNING_COMMANDS = {
    "fit": "Train a model.",
    "validate": "Score a checkpoint on the validation data.",
    "test": "Score a checkpoint on the test data.",
    "predict": "Translate or score the lines of --data.predict, on any number of devices.",
}
# Each command's function and its summary. Only the chosen one is imported, and its module must not import torch.
COMMANDS = {
    "recipes": ("cli.core_commands:recipes", "List the shipped recipes."),
    "average": ("cli.core_commands:average", "Write the mean of several checkpoints' weights."),
    "translate": ("translation.translation_commands:translate", "Translate lines, or a column of a table."),
    "translate-file": ("documents.translate_file:command", "Translate a file or a folder, keeping its format."),
    "align": ("translation.translation_commands:align", "Align the words of given pairs."),
    "compare": ("translation.compare:command", "Give BLEU, chrF, exact match and CER of outputs, with p-values."),
    "serve": ("serving.serve:command", "Serve translators over HTTP, with a page to try them."),
    "export": ("sharing.sharing_commands:export", "Write a model for other people or other programs."),
    "info": ("sharing.sharing_commands:info", "Print a model's card."),
    "generate": ("language_model.lm_commands:generate", "Continue a prompt with a language model."),
    "minimal-pairs": ("language_model.lm_commands:minimal_pairs", "Test a language model on minimal pairs."),
    "score": ("cli.core_commands:score", "Give each line's log-probability, or each word's surprisal."),
    "embed": ("embedding.embedding_commands:embed", "Turn lines into vectors."),
    "mine": ("embedding.embedding_commands:mine", "Find the lines of two files that translate each other."),
    "clean": ("cleaning.clean:clean", "Take the bad pairs out of a parallel corpus. It needs no model."),
    "report": ("reporting.report:command", "Show one or several runs as an HTML page."),
    "download": ("data.download:download", "Download a standard corpus and check its hash."),
    "demo": ("demo:demo", "Train a translator and a language model on built-in text, offline."),
}

_EXAMPLE = """\
example:
  lit-seq fit --config translation/tiny --data.train corpus/train --data.valid corpus/val \\
              --data.source de --data.target en --trainer.max_time 5m --out runs/de-en
  lit-seq translate runs/de-en < test.de > test.en

`lit-seq COMMAND --help` explains a command."""

_SETTINGS = """\
settings, each of which a YAML file can also hold:
  --data.train, --data.valid, --data.test PATH
                               a file; for pairs, a prefix or a table
  --data.source, --data.target NAME
                               the extension, column, key or language of each side
  --data.*, --model.*          any other setting of the recipe, such as --model.optimizer.lr
  --trainer.max_time TIME, --trainer.max_steps N, --trainer.max_epochs N
                               the budget, which the learning rate follows; TIME is 90s, 30m, 2h or DD:HH:MM:SS
  --trainer.*                  any setting of Lightning's Trainer, such as --trainer.devices 2
  --seed_everything N          the run's seed (default: 1)
  --print_config               print all the settings and stop
  --model.help CLASS, --data.help CLASS, --help-all
                               explain the settings, as in --data.help ParallelDataModule"""

_FIT_SETTINGS = """
  --data.both_ways true, --data.monolingual FILE
                               also translate backwards; back-translate text in the target language
  --extend_vocabulary true     with --init_from, add tokens for the new text
  --data.source_prefix TEXT    put this before each source, as T5 needs
  --model.network.lora RANK    with --init_from hf:NAME, train only adapters
  --monitor SCORE              the validation score that picks best.ckpt, such as val_loss
  --keep N                     keep the N best checkpoints (default: 1)
  --save_every SECONDS         the time between writes of last.ckpt (default: 60)"""

_IGNORED_WARNINGS = (
    r".*treespec, LeafSpec",
    r"LightningCLI's args parameter",
    r"The number of training batches .* is smaller than the logging interval",
    r"Using `DistributedSampler` with the dataloaders",
    r".*Grad strides do not match bucket view strides",
    r"Starting from v1.9.0, `tensorboardX`",
    r"You have overridden `.*` in `LightningModule`",
    r"The `srun` command is available",
)
# Named one by one, since Lightning resets the level of its top loggers as it is imported.
_QUIET_LOGGERS = ("fabric.utilities", "pytorch.accelerators", "pytorch.trainer", "pytorch.utilities")
_SECONDS_FOR_FIRST_RANK = 2
_COLLECTION_THRESHOLDS = (2000, 10, 1000)  # Python 3.13's defaults, but with far rarer full collections


def main() -> None:
    """Run the process's command line, and exit with 2 after a user's mistake and 1 after a failed run."""
    silence_libraries()
    gc.set_threshold(*_COLLECTION_THRESHOLDS)  # or else garbage collection would slow the imports down
    # Ranks and workers start as `python -m` or `python -c`, which would put the working folder on their path.
    if not {"", str(Path.cwd())} & set(sys.path):  # if it is on our path, lit_seq itself may come from there
        os.environ["PYTHONSAFEPATH"] = "1"
    try:
        run(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:  # the reader has closed the pipe, as `| head` does
        if sys.argv[1:2] == ["fit"]:
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if (explained := _explain(error)) is None:
            raise
        if os.environ.get("LOCAL_RANK", "0") != "0":
            time.sleep(_SECONDS_FOR_FIRST_RANK)  # so that rank 0 reports a shared error, and kills this rank
        message, status = explained
        print(f"lit-seq: error: {message}", file=sys.stderr)
        sys.exit(status)


def run(arguments: Sequence[str]) -> None:
    """Run one command line. Mistakes raise `UserError`."""
    name, *rest = arguments or ["--help"]
    if name not in LIGHTNING_COMMANDS | COMMANDS:
        _program_parser().parse_args([name])  # prints the help or the version, or raises UserError
    parser = _Parser(prog=f"lit-seq {name}")
    help_text = "First import a module, or a .py file, that defines classes of your own."
    parser.add_argument("--import", dest="imports", action="append", default=[], metavar="MODULE", help=help_text)
    if name in LIGHTNING_COMMANDS:
        _run_lightning(name, parser, rest)
        return
    from lit_seq.cli.arguments import add_flags, call

    function = pkgutil.resolve_name(f"lit_seq.{COMMANDS[name][0]}")
    add_flags(parser, function)
    values = vars(parser.parse_args(rest))
    for module in values.pop("imports"):
        import_named(module)
    call(function, values)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def _program_parser() -> _Parser:
    parser = _Parser(prog="lit-seq", description=(lit_seq.__doc__ or "").partition("\n")[0], epilog=_EXAMPLE)
    parser.add_argument("--version", action="version", version=f"lit-seq {lit_seq.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    summaries = LIGHTNING_COMMANDS | {name: summary for name, (_, summary) in COMMANDS.items()}
    for name, summary in summaries.items():
        commands.add_parser(name, help=summary)
    return parser


def _run_lightning(command: str, parser: _Parser, arguments: list[str]) -> None:
    """Pick out the flags that say where the settings come from, and leave the others to LightningCLI."""
    parser.description = LIGHTNING_COMMANDS[command]
    parser.epilog = _SETTINGS
    help_text = "A recipe (see `lit-seq recipes`) or a YAML file. Later ones, and then flags, override earlier ones."
    parser.add_argument("-c", "--config", action="append", default=[], metavar="NAME", help=help_text)
    parser.add_argument("--out", metavar="DIR", help="The run folder.")
    if command == "fit":
        help_text = "A checkpoint to resume. `last` continues the run in --out, or starts it if there is none."
        parser.add_argument("--ckpt_path", metavar="MODEL", help=help_text)
        parser.add_argument("--init_from", metavar="MODEL", help="Fine-tune a checkpoint, a run, or hf:NAME.")
        parser.epilog += _FIT_SETTINGS
    else:
        parser.add_argument("--ckpt_path", metavar="MODEL", help="A checkpoint or a run folder.")
    if command == "predict":
        parser.add_argument("-o", "--output", metavar="FILE", help="Where the results go (default: standard output).")
    options = argparse.Namespace(command=command, init_from=None, output="-", quiet_when_spawned=_QuietWhenSpawned())
    _, options.others = parser.parse_known_args(arguments, options)
    for module in options.imports:
        import_named(module)
    if command == "fit":  # `fit` writes no results, so stdout holds only Lightning's progress bars
        sys.stdout = as_log(sys.stdout)

    from lit_seq.cli.lightning_cli import Cli, patched_parser

    _freeze_libraries()
    with patched_parser(arguments):
        Cli(options)


@functools.cache
def _freeze_libraries() -> None:
    """Hide all that is imported from garbage collection, which would otherwise delay the exit by a second."""
    gc.freeze()


def _explain(error: BaseException) -> tuple[str, int] | None:
    """Return the message and the exit status for an expected error, or None for one that needs its traceback."""
    for cause in causes(error):
        if isinstance(cause, UserError | RunError):
            return str(cause), 2 if isinstance(cause, UserError) else 1
        if is_out_of_memory(cause):
            advice = getattr(cause, "__notes__", ["Lower the batch size or the model's size."])
            return " ".join(["Out of memory.", *advice]), 1
    if isinstance(error, RuntimeError) and str(error).startswith("Early stopping conditioned on metric"):
        return str(error), 2
    if isinstance(error, RuntimeError) and "gloo/transport" in str(error):
        return _explain_lost_ranks(error), 1
    return None


def _explain_lost_ranks(error: RuntimeError) -> str:
    reason = re.sub(r"\[[^]]*gloo/transport[^]]*\] *", "", str(error)).partition("\n")[0]  # without its source file
    if "connectFullMesh" in reason:
        return (
            "The ranks cannot connect to each other. A host's name may resolve to a loopback address, such as "
            "127.0.1.1 in Debian's /etc/hosts. On every host, set GLOO_SOCKET_IFNAME to the network interface that "
            f"reaches the others, such as eth0. gloo says: {reason}"
        )
    return f"The ranks have lost contact. If one has ended, its own message says why. gloo says: {reason}"


def silence_libraries() -> None:
    """Drop the notes and tips of Lightning and torch, and show any other warning once, as one plain line."""
    sys.stderr = as_log(sys.stderr)
    for pattern in _IGNORED_WARNINGS:
        warnings.filterwarnings("ignore", pattern)
    for name in _QUIET_LOGGERS:
        logging.getLogger(f"lightning.{name}").setLevel(logging.WARNING)
    shown = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            print(printable(f"Warning: {message}"), file=sys.stderr)

    warnings.showwarning = show


class _QuietWhenSpawned:
    """Calls `silence_libraries` when it is unpickled, for the ranks of `ddp_spawn`, which do not run `main`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return silence_libraries, ()


class _Log(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data) or len(data)
        except OSError:
            return len(data)


def as_log(stream: TextIO) -> TextIO:
    """Make a standard stream ignore failed writes, so that `| head` or a full disk never ends a run."""
    if stream is None or stream not in (sys.__stdout__, sys.__stderr__):
        return stream
    if sys.platform == "win32" and stream.isatty():  # its console shows raw UTF-8 bytes in the wrong code page
        return stream
    stream.flush()
    raw = _Log(stream.fileno(), "w", closefd=False)
    return io.TextIOWrapper(raw, stream.encoding, "backslashreplace", write_through=True)
