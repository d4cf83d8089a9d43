"""What a job needs to add its commands to the program."""

import argparse
import os
from collections.abc import Callable
from typing import Any, TypeAlias

import lit_seq
from lit_seq.errors import UserError, require
from lit_seq.files import is_pretrained, is_url, local_path, no_such_model
from lit_seq.loading import is_exported

Commands: TypeAlias = "argparse._SubParsersAction[Any]"
Run = Callable[[argparse.Namespace], None]
DIRECTION = ("to", "source_language", "source_prefix")

# torch and oneDNN each keep the CPU kernels of 1,024 shapes, a gigabyte in all, and a long input meets ever new shapes.
_KERNEL_CACHES = ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY")


def add_command(commands: Commands, name: str, purpose: str, run: Run) -> argparse.ArgumentParser:
    """Add a command, which calls `run` with its parsed arguments."""
    command = commands.add_parser(name, help=purpose, description=purpose)
    command.set_defaults(run=run)
    return command


def add_model_command(commands: Commands, name: str, purpose: str, run: Run) -> argparse.ArgumentParser:
    """Add a command whose first argument is a model."""
    command = add_command(commands, name, purpose, run)
    command.add_argument("model", metavar="MODEL", help="a checkpoint, a run folder, or hf:NAME for a pretrained model")
    command.add_argument("--device", default="auto", help="such as cpu, mps or cuda:1 (default: cuda if there is one)")
    return command


def load_model(options: argparse.Namespace, method: str, path: str | None = None) -> Any:
    """Load the command's model, or that at `path`. It must have `method`."""
    path = path or options.model
    require(is_url(path) or is_pretrained(path) or local_path(path).exists(), no_such_model(path))
    model = lit_seq.load(path, options.device if is_exported(path) else _torch_device(options.device))
    require(hasattr(model, method), f"{path} holds a {type(model).__name__}, which cannot {options.command}.")
    return model


def _torch_device(name: str) -> str:
    for cache in _KERNEL_CACHES:
        os.environ.setdefault(cache, "64")
    import torch

    device = name if name != "auto" else "cuda" if torch.cuda.is_available() else "cpu"
    try:
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError, ImportError):
        raise UserError(f"--device {device} is not available here. Try --device cpu.") from None
    return device


def add_encoding(command: argparse.ArgumentParser) -> None:
    """Give a command `--encoding`."""
    command.add_argument("--encoding", help="the encoding of files that are not UTF-8 and have no byte-order mark")


def add_direction(command: argparse.ArgumentParser) -> None:
    """Give a command the flags of `DIRECTION`."""
    command.add_argument("--to", metavar="LANGUAGE", help="the target language, for a translator that has several")
    command.add_argument("--source-language", metavar="LANGUAGE", help="for a pretrained one that must be told")
    command.add_argument(
        "--source-prefix", metavar="TEXT", help="put this before each source (default: as in training)"
    )


def add_groups(command: argparse.ArgumentParser, member: str) -> None:
    """Give a command `--group`."""
    meaning = "a name, and what differs only in its seed; repeat it, and each group is tested against the first"
    command.add_argument("--group", action="append", nargs="+", default=[], metavar=("NAME", member), help=meaning)


def groups_of(options: argparse.Namespace, singles: list[str]) -> dict[str, list[str]]:
    """Return the members of each `--group`. Without any, there must be `singles`."""
    require(bool(options.group) != bool(singles), f"Give what to {options.command} either singly or with --group.")
    groups = {name: members for name, *members in options.group}
    require(len(groups) == len(options.group), "Two groups have the same name. Give each its own.")
    for name, members in groups.items():
        is_member = local_path(name).is_file() or (local_path(name) / "metrics.csv").exists()
        require(members and not is_member, f"--group {name}: give a name first, and then the group's members.")
        require(len(set(members)) == len(members), f"--group {name} has a member twice. Give each seed once.")
    return groups


def given(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Return those of the flags `names` that were given, so that Python's defaults serve for the others."""
    return {name: value for name in names if (value := getattr(options, name)) is not None}
