"""Where a LightningCLI command's settings come from: the checkpoint, then each YAML file, then the flags."""

import argparse
import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

import lit_seq
from lit_seq.data.module import TextDataModule
from lit_seq.errors import UserError, require
from lit_seq.recipes import find_config
from lit_seq.spec import build, public_name
from lit_seq.tasks.checkpoint import SECTION, VOCABULARY, find_checkpoint, read_checkpoint, vocabulary_from_tensor
from lit_seq.text.lines import read_lines

_NO_BUDGET = {"max_steps": -1, "max_epochs": None, "max_time": None}
# The Trainer's settings that a resumed run takes from its checkpoint. None of them can name a class to import.
_KEPT_BY_A_RUN = (
    *_NO_BUDGET,
    *("accumulate_grad_batches", "precision", "gradient_clip_val", "gradient_clip_algorithm", "log_every_n_steps"),
    *("val_check_interval", "check_val_every_n_epoch", "limit_train_batches", "limit_val_batches"),
)


@dataclass
class Sources:
    """What a command starts from.

    Attributes:
        arguments: The command line for LightningCLI, with each source of settings in its turn.
        out: The run folder of `fit`.
        resume: The checkpoint from which `fit` goes on.
        checkpoint: That checkpoint, or the one whose weights are used.
    """

    arguments: list[str]
    out: Path | None
    resume: Path | None
    checkpoint: dict[str, Any] | None


def gather_sources(options: argparse.Namespace) -> Sources:
    """Find the files that the command line names, and line up their settings."""
    files = [find_config(name) for name in options.config]
    configs = [_read_yaml(file) for file in files]
    given = {name: config[name] for config in configs for name in ("out", "ckpt_path", "init_from") if config.get(name)}
    given |= {name: value for name in ("out", "ckpt_path", "init_from") if (value := getattr(options, name))}
    out = Path(str(given["out"])).expanduser() if "out" in given else None

    explains = any(flag.partition("=")[0].endswith(("help", "help-all", "print_config")) for flag in options.others)
    if options.command == "fit":
        resume = _checkpoint_to_resume(given.get("ckpt_path"), out)
        start = resume or given.get("init_from")
        out = out or (resume.parent if resume else Path("runs") / time.strftime("%Y-%m-%d-%H%M%S"))
    else:
        resume, start = None, given.get("ckpt_path", out and "best")
        require(
            start or explains, f"`{options.command}` needs a model. Give --ckpt_path with a checkpoint or a run folder."
        )
        if start in ("best", "last") and out:
            start = out / f"{start}.ckpt"
    checkpoint = read_checkpoint(start) if start else None
    names_model = any(flag.partition("=")[0] == "--model" for flag in options.others)
    require(
        files or start or explains or names_model,
        "Say what to train with --config. `lit-seq recipes` lists the recipes.",
    )

    arguments = [options.command]
    if checkpoint:
        arguments += ["--config", json.dumps(_stored_settings(checkpoint, options.command, resume is not None))]
    no_budget = ["--config", json.dumps({"trainer": _NO_BUDGET})]  # a budget replaces all of an earlier one
    for file, config in zip(files, configs, strict=True):
        trainer = config.get("trainer")
        sets_budget = isinstance(trainer, dict) and any(
            trainer.get(key, none) != none for key, none in _NO_BUDGET.items()
        )
        arguments += [*no_budget * sets_budget, "--config", str(file) if file.is_file() else json.dumps(config)]
    if any(flag.partition("=")[0].removeprefix("--trainer.") in _NO_BUDGET for flag in options.others):
        arguments += no_budget
    arguments += [f"--{name}={given[name]}" for name in ("out", "init_from") if name in given]
    arguments += ["--help" if flag == "--help-all" else flag for flag in options.others]
    return Sources(arguments, out, resume, checkpoint)


def _read_yaml(file: Path) -> dict[str, Any]:
    try:
        config = yaml.safe_load("\n".join(read_lines(file)))
    except yaml.YAMLError as error:
        raise UserError(
            f"{file} is not valid YAML: {' '.join(str(error).replace('<unicode string>', file.name).split())}"
        ) from None
    require(isinstance(config, dict), f"{file} holds no settings. `--print_config` shows what such a file looks like.")
    return config


def _checkpoint_to_resume(name: str | None, out: Path | None) -> Path | None:
    if name is None:
        return None
    if name in ("last", "best"):
        if out is None:
            raise UserError(f"--ckpt_path {name} needs --out, the run folder.")
        found = [file for file in (out / f"{name}.ckpt", out / "best.ckpt") if file.exists()]
        return found[0] if found else None if name == "last" else find_checkpoint(out)
    path = Path(name).expanduser()
    return find_checkpoint(path / "last.ckpt" if path.is_dir() else path)


def _stored_settings(checkpoint: dict[str, Any], command: str, resuming: bool) -> dict[str, Any]:
    """Return the settings that a checkpoint supplies, after making sure that they name only imported classes."""
    task = build(checkpoint[SECTION]["model"])
    run = checkpoint.get("callbacks", {}).get("RunFolder", {}).get("config", {})
    vocabulary = vocabulary_from_tensor(checkpoint["state_dict"][VOCABULARY])
    running = bool(vocabulary and vocabulary.running)
    usual = public_name(next((kind for kind in task.reads if kind.running == running), task.reads[0]))
    data = run.get("data") or {"class_path": usual}
    settings = {"model": task.describe(), "data": _checked_data(data, paths=resuming or command != "fit")}
    if resuming:
        settings |= {name: run[name] for name in ("seed_everything", "monitor", "keep", "save_every") if name in run}
        settings["trainer"] = {name: value for name, value in run.get("trainer", {}).items() if name in _KEPT_BY_A_RUN}
    return settings


def _checked_data(data: dict[str, Any], paths: bool) -> dict[str, Any]:
    kinds: list[type] = [TextDataModule]
    found = {}
    for name in lit_seq.__all__:
        getattr(lit_seq, name)
    while kinds:
        found[public_name(kinds[-1])] = kinds[-1]
        kinds += kinds.pop().__subclasses__()
    name = data["class_path"]
    require(name in found, f"The class {name} is not known. Pass --import {name.rpartition('.')[0]}.")
    dropped = () if paths else ("train", "valid", "test", "predict")
    arguments = {key: value for key, value in data.get("init_args", {}).items() if key not in dropped}
    found[name](**build(arguments))  # refuses a string, which the parser would import, in the place of a part
    return {"class_path": name, "init_args": arguments}
