"""The commands of training: LightningCLI's `fit`, `validate`, `test` and `predict`, and `recipes` and `average`.

For the first four, this parser only gives a short help, and picks out the flags that say where the other settings
come from.
"""

import argparse

import lit_seq
from lit_seq.cli.arguments import Commands, add_command
from lit_seq.cli.streams import add_output
from lit_seq.recipes import purposes

COMMANDS = {
    "fit": "Train a model.",
    "validate": "Score a checkpoint on the validation data.",
    "test": "Score a checkpoint on the test data.",
    "predict": "Translate or score the lines of --data.predict, on any number of devices.",
}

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


def add_commands(commands: Commands) -> None:
    """Add these commands to the program."""
    for name, purpose in COMMANDS.items():
        fits = name == "fit"
        command = commands.add_parser(name, help=purpose, description=purpose, epilog=_SETTINGS + _FIT_SETTINGS * fits)
        command.set_defaults(run=_run, init_from=None, output=None)
        command.add_argument(
            "-c",
            "--config",
            action="append",
            default=[],
            metavar="NAME",
            help="a recipe (see `lit-seq recipes`) or a YAML file; later ones, and then flags, override earlier ones",
        )
        command.add_argument("--out", metavar="DIR", help="the run folder")
        resumes = "`last` continues the run in --out, or starts it if there is none; or a checkpoint to resume"
        command.add_argument("--ckpt_path", metavar="MODEL", help=resumes if fits else "a checkpoint or a run folder")
        if fits:
            command.add_argument("--init_from", metavar="MODEL", help="fine-tune a checkpoint, a run, or hf:NAME")
        if name == "predict":
            add_output(command)

    add_command(commands, "recipes", "List the shipped recipes.", _recipes)

    command = add_command(commands, "average", "Write the mean of several checkpoints' weights.", _average)
    command.add_argument("models", nargs="+", metavar="MODEL", help="a checkpoint, or a run folder for all it has kept")
    command.add_argument("-o", "--out", required=True, metavar="FILE", help="the new checkpoint")


def _run(options: argparse.Namespace) -> None:
    from lit_seq.cli.lightning_cli import Cli
    from lit_seq.cli.parser_mending import mended_parser

    with mended_parser():
        Cli(options)


def _recipes(options: argparse.Namespace) -> None:
    for name, purpose in purposes().items():
        print(f"{name:<25} {purpose}")


def _average(options: argparse.Namespace) -> None:
    lit_seq.average(options.models, options.out)
