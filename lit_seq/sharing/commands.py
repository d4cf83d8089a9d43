"""The commands `export` and `info`."""

import argparse

import lit_seq
from lit_seq.cli.arguments import Commands, add_command, add_model_command, load_model
from lit_seq.cli.streams import add_output, output_lines

FORMS = ("checkpoint", "ctranslate2", "tokenizers", "transformers")


def add_commands(commands: Commands) -> None:
    """Add these commands to the program."""
    command = add_model_command(commands, "export", "Write a model for other people or other programs.", _export)
    command.add_argument("--to", required=True, choices=FORMS, help="what to write")
    command.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")
    command.add_argument("--quantization", choices=["float32", "int8"], default="float32", help="for ctranslate2")

    command = add_command(commands, "info", "Print a model's card: its languages, data, scores and use.", _info)
    command.add_argument("model", metavar="MODEL", help="a checkpoint, a run folder, an export, or hf:NAME")
    add_output(command)


def _export(options: argparse.Namespace) -> None:
    lit_seq.export(load_model(options, "bound"), options.out, options.to, options.quantization)


def _info(options: argparse.Namespace) -> None:
    with output_lines(options, "text") as write:
        write(lit_seq.info(options.model).splitlines())
