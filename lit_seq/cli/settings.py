"""Where a LightningCLI command's settings come from: the checkpoint, then each YAML file, then the flags."""

import argparse
import contextlib
import itertools
import json
import re
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from lit_seq.cli.parser_mending import with_tokens_as_text
from lit_seq.cli.stored_settings import stored_settings
from lit_seq.errors import UserError, require
from lit_seq.files import is_url, local_path
from lit_seq.readers.lines import read_lines
from lit_seq.recipes import find_config, recipe_files
from lit_seq.tasks.checkpoint import find_checkpoint, read_checkpoint
from lit_seq.training.run_folder import RunFolder

_NO_BUDGET = {"max_steps": -1, "max_epochs": None, "max_time": None}
_PLACES = ("out", "ckpt_path", "init_from")


@dataclass
class Sources:
    """What a command starts from.

    Attributes:
        arguments: The command line for LightningCLI, with each source of settings in its turn.
        out: The run folder of `fit`.
        resume: The checkpoint from which `fit` goes on.
        checkpoint: That checkpoint, or the one whose weights are used.
        inputs: That checkpoint's path, and the files of settings.
        chosen: The dotted names of the settings that come from the user, and not from a recipe or the checkpoint.
    """

    arguments: list[str]
    out: Path | None
    resume: str | Path | None
    checkpoint: dict[str, Any] | None
    inputs: list[str | Path | None]
    chosen: set[str]


def gather_sources(options: argparse.Namespace) -> Sources:
    """Find the files that the command line names, and line up their settings."""
    files = [find_config(name) for name in options.config]
    configs = [_read_yaml(file) for file in files]
    given = {name: str(place[name]) for place in (*configs, vars(options)) for name in _PLACES if place.get(name)}
    out = local_path(given["out"]) if "out" in given else None

    flags = [flag.partition("=")[0] for flag in options.others if flag.startswith("--")]
    explains = any(flag.endswith(("help", "help-all", "print_config")) for flag in flags)
    start: str | Path | None
    if options.command == "fit":
        resume = _checkpoint_to_resume(given.get("ckpt_path"), out)
        start = resume or given.get("init_from")
        out = out or (
            Path(resume).parent if resume and not is_url(resume) else Path("runs") / time.strftime("%Y-%m-%d-%H%M%S")
        )
    else:
        resume, start = None, given.get("ckpt_path", out)
        require(
            start or explains, f"`{options.command}` needs a model. Give --ckpt_path with a checkpoint or a run folder."
        )
        if start in ("best", "last"):
            start = _folder_for(str(start), out) / f"{start}.ckpt"
    checkpoint = read_checkpoint(start) if start else None
    require(
        files or start or explains or "--model" in flags,
        "Say what to train with --config. `lit-seq recipes` lists the recipes.",
    )

    arguments = [options.command]
    if checkpoint:
        stored = stored_settings(checkpoint, bool(resume), with_paths=bool(resume) or options.command != "fit")
        for name in [*flags, *(name for config in configs for name in _dotted_names(config))] if resume else ():
            if name.endswith("+"):  # the command of a requeued job must not extend its own list a second time
                _drop(stored, name.strip("-+"), only_last=name.startswith("--model."))
        arguments += ["--config", re.sub(r'(?<!\\)": Infinity', '": .inf', json.dumps(stored))]  # it is read as YAML
    no_budget = ["--config", json.dumps({"trainer": _NO_BUDGET})]  # a budget replaces all of an earlier one
    for file, config in zip(files, configs, strict=True):
        trainer = config.get("trainer")
        sets_budget = isinstance(trainer, dict) and any(
            trainer.get(key, none) != none for key, none in _NO_BUDGET.items()
        )
        # On Windows, jsonargparse would read the file in the system's code page.
        by_path = file.is_file() and (sys.platform != "win32" or file.read_bytes().isascii())
        arguments += [*no_budget * sets_budget, "--config", str(file) if by_path else json.dumps(config)]
    if any(flag.removeprefix("--trainer.") in _NO_BUDGET for flag in flags):
        arguments += no_budget
    arguments += [f"--{name}={given[name]}" for name in ("out", "init_from") if name in given]
    arguments += ["--help" if flag == "--help-all" else flag for flag in with_tokens_as_text(options.others)]
    own = [config for file, config in zip(files, configs, strict=True) if file not in recipe_files().values()]
    names = [*flags, *(name for config in [*own, _whole_parts(options.others)] for name in _dotted_names(config))]
    chosen = {re.sub(r"^--|\.init_args|\.class_path", "", name) for name in names}
    return Sources(arguments, out, resume, checkpoint, [start, *files], chosen)


def _whole_parts(arguments: list[str]) -> dict[str, Any]:
    """Return what flags give the model or its optimizer as a whole: a class, a mapping or a YAML file."""
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--") else [word])]
    parts = {}
    for flag, value in itertools.pairwise(words):
        if flag.replace(".init_args", "") in ("--model", "--model.optimizer"):
            with contextlib.suppress(yaml.YAMLError):  # the parser will name it
                is_file = value.endswith((".yaml", ".yml", ".json"))
                parts[flag] = _read_yaml(Path(value)) if is_file else yaml.safe_load(value)
    return parts


def _dotted_names(config: dict[str, Any]) -> Iterator[str]:
    for name, value in config.items():
        yield from (f"{name}.{inner}" for inner in _dotted_names(value)) if isinstance(value, dict) else [str(name)]


def _drop(settings: dict[str, Any], dotted_name: str, only_last: bool) -> None:
    """Remove a list; or `only_last`, since a model's earlier entries may have come from `--init_from`."""
    *path, last = (name for name in dotted_name.split(".") if name != "init_args")
    for name in path:
        inner = settings.get(name)
        settings = inner.get("init_args", inner) if isinstance(inner, dict) else {}
    if (entries := settings.pop(last, None)) and only_last:
        settings[last] = entries[:-1]


def _read_yaml(file: Path) -> dict[str, Any]:
    try:
        config = yaml.safe_load("\n".join(read_lines(file)))
    except yaml.YAMLError as error:
        raise UserError(
            f"{file} is not valid YAML: {' '.join(str(error).replace('<unicode string>', file.name).split())}"
        ) from None
    require(isinstance(config, dict), f"{file} holds no settings. `--print_config` shows what such a file looks like.")
    return config


def _checkpoint_to_resume(name: str | None, out: Path | None) -> str | Path | None:
    if name is None:
        return None
    if name == "last":
        return RunFolder(_folder_for(name, out)).last
    if name == "best":
        return find_checkpoint(_folder_for(name, out))
    return find_checkpoint(RunFolder(name).last or name if Path(name).expanduser().is_dir() else name)


def _folder_for(name: str, out: Path | None) -> Path:
    if out is None:
        raise UserError(f"--ckpt_path {name} needs --out, the run folder.")
    return out
