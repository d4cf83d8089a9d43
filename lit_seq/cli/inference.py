"""The commands that use a trained model, apart from `translate`: `generate` and `score`."""

import argparse
import itertools
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lit_seq
from lit_seq.cli.streams import add_input, add_output, input_blocks, output_lines
from lit_seq.errors import UserError, require
from lit_seq.text.lines import MAX_INPUT_LINE, read_lines
from lit_seq.text.segments import one_line

# torch and oneDNN each keep the CPU kernels of 1,024 shapes, a gigabyte in all, and a long input meets ever new shapes.
_KERNEL_CACHES = ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY")


def add_commands(commands: Any) -> None:
    """Add these commands to the program's subparsers."""
    command = add_model_command(commands, "generate", "Continue a prompt with a language model.", _generate)
    add_output(command)
    command.add_argument("--prompt", default="", help="the text to continue")
    command.add_argument("--max-tokens", type=int, default=100, metavar="N", help="the most to add (default: 100)")
    command.add_argument("--temperature", type=float, default=1.0, metavar="X", help="0 is greedy (default: 1)")
    command.add_argument("--greedy", dest="temperature", action="store_const", const=0.0, help="set temperature 0")
    command.add_argument("--top-k", type=int, metavar="N", help="draw among the N likeliest tokens")
    command.add_argument("--top-p", type=float, default=1.0, metavar="X", help="draw among the likeliest that sum to X")
    command.add_argument("--seed", type=int, metavar="N", help="make the text repeatable")

    command = add_model_command(commands, "score", "Give each line's log-probability, as JSON.", _score)
    add_input(command)
    add_output(command)
    command.add_argument("--target", metavar="FILE", help="for a translator: the translations of the input's lines")
    command.add_argument("--stream", action="store_true", help="for a language model: carry its state across lines")
    command.add_argument("--anomaly", action="store_true", help="for a language model: add two anomaly scores")
    command.add_argument(
        "--format",
        choices=["jsonl", "tsv", "csv"],
        default="jsonl",
        help="tsv and csv give a language model's surprisal and entropy, in a row for each word",
    )
    command.add_argument("--confidence", action="store_true", help="add the confidence in each line and each word")
    command.add_argument("--seed", type=int, metavar="N", help="for the dropout of --confidence (default: 0)")


def add_model_command(commands: Any, name: str, purpose: str, run: Any) -> argparse.ArgumentParser:
    """Add a command whose first argument is a model."""
    command = commands.add_parser(name, help=purpose, description=purpose)
    command.set_defaults(run=run)
    command.add_argument("model", metavar="MODEL", help="a checkpoint, or a run folder for its best.ckpt")
    command.add_argument("--device", default="auto", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    return command


def load_model(options: argparse.Namespace, method: str, path: str | None = None) -> Any:
    """Load the command's model, or that at `path`. It must have `method`."""
    path = path or options.model
    require(Path(path).expanduser().exists(), f"{path}: not found. Give a checkpoint or a run folder.")
    for cache in _KERNEL_CACHES:
        os.environ.setdefault(cache, "64")
    import torch

    device = options.device if options.device != "auto" else "cuda" if torch.cuda.is_available() else "cpu"
    try:
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError, ImportError):
        raise UserError(f"--device {device} is not available here. Try --device cpu.") from None
    model = lit_seq.load(path, device)
    require(hasattr(model, method), f"{path} holds a {type(model).__name__}, which cannot {options.command}.")
    return model


def _generate(options: argparse.Namespace) -> None:
    with output_lines(options.output, options.model) as write:
        settings = {name: getattr(options, name) for name in ("max_tokens", "temperature", "top_k", "top_p", "seed")}
        model = load_model(options, "generate")
        write([model.generate(options.prompt, **settings)])


def _score(options: argparse.Namespace) -> None:
    blocks = input_blocks(options)
    with output_lines(options.output, options.input, options.target, options.model) as write:
        model = load_model(options, "score")
        if isinstance(model, lit_seq.LanguageModel):
            for results in _score_text(model, blocks, options):
                write(results)
            return
        for flag, given in (
            ("--stream", options.stream),
            ("--anomaly", options.anomaly),
            ("--format", options.format != "jsonl"),
        ):
            require(not given, f"{flag} is for language models.")
        require(options.target, "A translator scores pairs. Give the translations with --target FILE.")
        for sources, targets in _paired_blocks(blocks, options):
            write(model.score(sources, targets, confidence=options.confidence, seed=options.seed))


def _score_text(model: Any, blocks: Iterator[list[str]], options: argparse.Namespace) -> Iterator[list[Any]]:
    from lit_seq.tasks.line_scoring import WordRow

    require(not options.target, "--target is for translators. A language model scores the input itself.")
    extras = {name: getattr(options, name) for name in ("anomaly", "confidence", "seed")}
    if options.format == "jsonl":
        yield from model.score_blocks(blocks, options.stream, **extras)
        return
    require(not (options.anomaly or options.confidence), "--anomaly and --confidence are for --format jsonl.")
    separator = "," if options.format == "csv" else "\t"
    yield [separator.join(WordRow.__annotations__)]
    for rows in model.surprisal_blocks(blocks, options.stream):
        yield [separator.join(map(_cell, row.values())) for row in rows]


def _cell(value: str | float) -> str:
    """Spell a value as R and pandas read it. A word is always quoted, so that `#` and `'` stay text."""
    if isinstance(value, str):
        return '"' + one_line(value).replace('"', '""') + '"'
    return f"{value:.6f}" if isinstance(value, float) else str(value).upper()


def _paired_blocks(blocks: Iterator[list[str]], options: argparse.Namespace) -> Iterator[tuple[list[str], list[str]]]:
    """Give each block of sources its targets. One side may outlast the other only by blank lines."""
    targets = read_lines(options.target, options.encoding, longest=MAX_INPUT_LINE)
    source_count = target_count = 0
    for sources in blocks:
        paired = list(itertools.islice(targets, len(sources)))
        source_count, target_count = source_count + len(sources), target_count + len(paired)
        if any(map(str.strip, sources[len(paired) :])):
            raise _unequal(options, source_count + sum(map(len, blocks)), target_count)
        yield sources, paired + [""] * (len(sources) - len(paired))
    left = Counter(bool(line.strip()) for line in targets)
    if left[True]:
        raise _unequal(options, source_count, target_count + left.total())


def _unequal(options: argparse.Namespace, sources: int, targets: int) -> UserError:
    return UserError(
        f"{options.input or 'The input'} has {sources:,} lines but {options.target} has {targets:,}. "
        "Give one target for each source."
    )
