"""The commands around a run: `recipes`, `demo`, `download`, `report`, `average` and `export`."""

import argparse
from pathlib import Path
from typing import Any

import lit_seq
from lit_seq.cli.inference import add_model_command, load_model
from lit_seq.cli.streams import add_output, output_lines
from lit_seq.recipes import purposes
from lit_seq.tools.corpora import CORPORA


def add_commands(commands: Any) -> None:
    """Add these commands to the program's subparsers."""

    def add(name: str, purpose: str, run: Any) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=purpose, description=purpose)
        command.set_defaults(run=run)
        return command

    add("recipes", "List the shipped recipes.", _recipes)

    command = add("demo", "Train a translator and a language model on built-in text, offline.", _demo)
    command.add_argument("--out", type=Path, metavar="DIR", help="keep the text and the runs here")
    command.add_argument("--seconds", type=int, default=90, metavar="N", help="the time for training (default: 90)")

    command = add("download", "Download a standard corpus and check its hash.", _download)
    command.add_argument("name", metavar="NAME", help=", ".join(CORPORA))
    command.add_argument("--out", metavar="DIR", help="where to put it (default: data/NAME)")
    command.add_argument("--timeout", type=float, default=30, metavar="SECONDS", help="the longest wait (default: 30)")

    command = add("report", "Show one or several runs as an HTML page.", _report)
    command.add_argument("runs", nargs="+", metavar="RUN", help="a run folder, which may still be in training")
    add_output(command)

    command = add("average", "Write the mean of several checkpoints' weights.", _average)
    command.add_argument("models", nargs="+", metavar="MODEL", help="a checkpoint, or a run folder for all it has kept")
    command.add_argument("-o", "--out", required=True, metavar="FILE", help="the new checkpoint")

    command = add_model_command(commands, "export", "Write a model, or its tokenizers, for other programs.", _export)
    command.add_argument("--to", required=True, choices=["ctranslate2", "tokenizers"], help="what to write")
    command.add_argument("--out", required=True, type=Path, metavar="DIR", help="a new or empty folder")
    command.add_argument("--quantization", choices=["float32", "int8"], default="float32", help="for ctranslate2")


def _recipes(options: argparse.Namespace) -> None:
    for name, purpose in purposes().items():
        print(f"{name:<24}{purpose}")


def _demo(options: argparse.Namespace) -> None:
    from lit_seq.cli.demo import demo

    demo(options.out, options.seconds)


def _download(options: argparse.Namespace) -> None:
    from lit_seq.tools.download import download

    download(options.name, options.out, options.timeout)


def _report(options: argparse.Namespace) -> None:
    with output_lines(
        options.output, *(str(file) for run in options.runs for file in Path(run).glob("*") if file.suffix != ".html")
    ) as write:
        write([lit_seq.report(options.runs)])


def _average(options: argparse.Namespace) -> None:
    lit_seq.average(options.models, options.out)


def _export(options: argparse.Namespace) -> None:
    lit_seq.export(load_model(options, "bound"), options.out, options.to, options.quantization)
