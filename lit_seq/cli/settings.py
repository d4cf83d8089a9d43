"""Merges a LightningCLI command's settings: the checkpoint's first, then each `--config` file, then the flags.

The parser imports any class that its settings name. A checkpoint must never choose what is imported, so it supplies
only settings that cannot name a class, and classes that have been found among those already imported.
"""

import argparse
import contextlib
import inspect
import itertools
import json
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import yaml
from lightning.pytorch.plugins.environments import SLURMEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import StrategyRegistry

from lit_seq.data.datamodule import TEXT_SETTINGS, TextDataModule, tokenizer_settings
from lit_seq.errors import UserError, require
from lit_seq.files import find_config, is_url, local_path, recipe_files
from lit_seq.migrate import migrate_config
from lit_seq.part import Description, build, public_name, subclasses
from lit_seq.tasks.checkpoint import find_checkpoint, read_checkpoint, reporting_corruption, stored_vocabulary
from lit_seq.tasks.restoring import described_in
from lit_seq.tasks.task import Task
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.training.run_folder import RunFolder
from lit_seq.training.trainer_settings import saved_precision, saved_ranks

Setting = tuple[str, Any]  # a dotted name, and its value

_NO_BUDGET = {"trainer.max_steps": -1, "trainer.max_epochs": None, "trainer.max_time": None}
_TOKEN_FLAG = re.compile(r"--data\.(?:init_args\.)?(\w*tokenizer)\.(?:init_args\.)?(unknown|end|marker)(?:=(.*))?")
_RUN_KEYS = ("seed_everything", "init_from", "extend_vocabulary", "monitor", "keep", "save_every")
_TRAINER_KEYS = (
    *("max_steps", "max_epochs", "max_time", "min_steps", "min_epochs", "log_every_n_steps"),
    *("accumulate_grad_batches", "gradient_clip_val", "gradient_clip_algorithm"),
    *("val_check_interval", "check_val_every_n_epoch", "limit_train_batches", "limit_val_batches"),
)
_RESTORED_CALLBACKS = (  # they affect weights, metrics or stopping, take plain values, and write no file
    *("lit_seq.MovingAverage", "lit_seq.AveragedSGD", "lit_seq.GradientNorms", "lit_seq.Advice"),
    "lightning.pytorch.callbacks.EarlyStopping",
)


class ConfigSources:
    """The checkpoint, config files and flags of a command, merged into one command line for LightningCLI.

    Attributes:
        out: The run folder.
        resume: The path of the checkpoint that `fit` resumes, if any.
        checkpoint: The loaded checkpoint to resume, fine-tune or evaluate, if any.
        inputs: The paths of the checkpoint and of the config files.
        chosen: The settings that come from the user, and not from a recipe or the checkpoint.
        arguments: The command line for LightningCLI, in which later sources override earlier ones.
        auto_at: The index in `arguments` at which to insert the settings that `translation/auto` chooses, if any.
    """

    def __init__(self, options: argparse.Namespace) -> None:
        files = [find_config(name) for name in options.config]
        configs = [_read_yaml(file) for file in files]
        flags = list(_flag_settings(options.others))
        self.chosen: list[Setting] = []
        file_flags: list[str] = []
        for file, config in zip(files, configs, strict=True):
            settings = list(_flattened(config, ""))
            file_flags += _budget_reset(settings)
            if file in recipe_files().values():
                file_flags.append(f"--config={file}")
            else:
                file_flags.append(_file_flag(file, config))
                self.chosen += settings
        self.chosen += flags

        paths = {}
        for source, name in itertools.product([*configs, vars(options)], ["out", "ckpt_path", "init_from"]):
            if source.get(name):
                paths[name] = str(source[name])
        start = self._find_start(options.command, **paths)
        if not (start or any(name.endswith(("help", "help-all", "print_config")) for name, _ in flags)):
            advice = "Give --ckpt_path with a checkpoint or a run folder."
            require(options.command == "fit", f"`{options.command}` needs a model. {advice}")
            advice = "`lit-seq recipes` lists the recipes."
            require(files or self.names("model"), f"Say what to train with --config. {advice}")
        self.checkpoint = read_checkpoint(start) if start else None
        self.inputs = [start, *files]

        self.arguments = [options.command]
        if self.checkpoint:
            with reporting_corruption():
                self.arguments.append(as_flag(self._stored(self.checkpoint, options.command)))
        self.auto_at: int | None = None
        if (auto := f"--config={recipe_files().get('translation/auto')}") in file_flags:
            recipes = [file for file in files if file in recipe_files().values()]
            require(len(recipes) == 1, "translation/auto takes the place of another recipe. Give only one of them.")
            require(
                self.resume or not start or options.command != "fit",
                "translation/auto chooses a new network, but --init_from brings its own. Leave out --config.",
            )
            if start:  # the checkpoint holds auto's choices. Reset only a callback list that a flag appends to
                reset = {"trainer.callbacks": ["lit_seq.Advice"]} if "trainer.callbacks+" in dict(self.chosen) else {}
                file_flags[file_flags.index(auto)] = as_flag(reset)
            elif options.command == "fit":
                self.auto_at = 2 + file_flags.index(auto)
        self.arguments += file_flags
        self.arguments += [f"--{name}={paths[name]}" for name in ("out", "init_from") if name in paths]
        self.arguments += [*_budget_reset(flags), *_for_parser(options.others)]

    def names(self, setting: str) -> bool:
        """Whether the user has given this dotted setting, or any setting nested under it."""
        return any(re.match(rf"{re.escape(setting)}\b", name) for name, _ in self.chosen)

    def _find_start(self, command: str, out: str = "", ckpt_path: str = "", init_from: str = "") -> str | Path | None:
        """Decide the run folder and whether the command resumes, and return the checkpoint that it starts from."""
        require(out or ckpt_path not in ("best", "last"), f"--ckpt_path {ckpt_path} needs --out, the run folder.")
        self.out = local_path(out or time.strftime("runs/%Y-%m-%d-%H%M%S"))
        self.resume: str | Path | None = None
        if command != "fit":
            return self.out / f"{ckpt_path}.ckpt" if ckpt_path in ("best", "last") else ckpt_path or out
        if ckpt_path == "last":
            self.resume = RunFolder(out).last
        elif ckpt_path == "best":
            self.resume = find_checkpoint(out)
        elif ckpt_path:
            last = RunFolder(ckpt_path).last if Path(ckpt_path).expanduser().is_dir() else None
            self.resume = find_checkpoint(last or ckpt_path)
        if self.resume and not out and not is_url(self.resume):
            self.out = Path(self.resume).parent
        return self.resume or init_from

    def _stored(self, checkpoint: dict[str, Any], command: str) -> dict[str, Any]:
        """Return a checkpoint's model and data config, and for a resumed run also its run and Trainer settings."""
        task = described_in(checkpoint, Task)
        vocabulary = stored_vocabulary(checkpoint)
        run = recorded_config(checkpoint)
        contiguous = bool(vocabulary and vocabulary.running)
        default_class = next((kind for kind in task.reads if kind.contiguous == contiguous), task.reads[0])
        data = run.get("data") or {"class_path": public_name(default_class)}
        data = _checked_data(data, with_paths=bool(self.resume) or command != "fit")
        if not self.resume:
            return {"model": task.describe(), "data": with_tokenizers_of(vocabulary, data)}

        config = {name: run[name] for name in _RUN_KEYS if name in run}
        config |= {"model": task.describe(), "data": data, "trainer": _stored_trainer(checkpoint)}
        config["trainer"] |= _stored_devices(checkpoint, dict(self.chosen))
        for name, value in self.chosen:
            if name.endswith("+"):
                _undo_appending(config, name.removesuffix("+"), value)
        return config


def recorded_config(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return the config of the run that wrote a checkpoint, or {} if that run was started from Python."""
    return checkpoint.get("callbacks", {}).get(RunFolder.__name__, {}).get("config", {})


def with_tokenizers_of(vocabulary: Vocabulary | None, data: Description) -> Description:
    """Return a DataModule's config, with its tokenizer settings replaced by those of a trained `vocabulary`."""
    kind = _data_class(data)
    if not (kind and vocabulary):
        return data
    taken = inspect.signature(kind).parameters
    settings = {name: value for name, value in tokenizer_settings(vocabulary.tokenizers).items() if name in taken}
    return data | {"init_args": data["init_args"] | settings}


def _data_class(data: Description) -> Any:
    return {public_name(kind): kind for kind in subclasses(TextDataModule)}.get(data["class_path"])


def _checked_data(data: Description, with_paths: bool) -> Description:
    name = data["class_path"]
    require(kind := _data_class(data), f"The class {name} is not known. Pass --import {name.rpartition('.')[0]}.")
    arguments = {
        key: value for key, value in data.get("init_args", {}).items() if with_paths or key not in TEXT_SETTINGS
    }
    kind(**build(arguments))  # rejects a string where a component belongs, since the parser would import it
    return {"class_path": name, "init_args": arguments}


def _stored_trainer(checkpoint: dict[str, Any]) -> dict[str, Any]:
    stored = recorded_config(checkpoint).get("trainer", {})
    trainer = {name: stored[name] for name in _TRAINER_KEYS if name in stored}
    callbacks = [
        {"class_path": callback["class_path"], "init_args": callback.get("init_args", {})}
        for callback in as_list(stored.get("callbacks"))
        if callback["class_path"] in _RESTORED_CALLBACKS
    ]
    if stored.get("accelerator") == "cpu":
        trainer["accelerator"] = "cpu"
    return trainer | {"precision": saved_precision(checkpoint), "callbacks": callbacks or None}


def _stored_devices(checkpoint: dict[str, Any], chosen: dict[str, Any]) -> dict[str, Any]:
    """Return the `devices` and `strategy` that restore a resumed run's world size, if this machine has the devices."""
    stored = recorded_config(checkpoint).get("trainer", {})
    has_launcher = SLURMEnvironment.detect() or TorchElasticEnvironment.detect()
    if has_launcher or "trainer.devices" in chosen or str(chosen.get("trainer.num_nodes", 1)) != "1":
        return {}
    on_cpu = chosen.get("trainer.accelerator", stored.get("accelerator")) == "cpu"
    gpus = 0 if on_cpu else torch.accelerator.device_count()
    ranks = saved_ranks(checkpoint)
    if not 0 < ranks <= (gpus or os.cpu_count() or 1):
        return {}
    indices = stored.get("devices")
    has_same_gpus = isinstance(indices, list) and len(indices) == ranks and set(indices) <= set(range(gpus))
    trainer = {"devices": indices if has_same_gpus else ranks}
    if (strategy := str(stored.get("strategy"))).startswith("ddp") and strategy in StrategyRegistry:
        trainer["strategy"] = strategy
    return trainer


def _undo_appending(config: dict[str, Any], name: str, appended: Any) -> None:
    """Undo an earlier `--name+` in a stored config, so that a requeued job does not append the same items twice."""
    *path, last = name.split(".")
    for key in path:
        inner = config.get(key)
        config = inner.get("init_args", inner) if isinstance(inner, dict) else {}
    entries = config.pop(last, None)
    if entries and name.startswith("model."):  # its earlier entries may have come from `--init_from`
        config[last] = entries[: len(entries) - len(as_list(appended))]


def as_list(value: Any) -> list[Any]:
    """Return a setting that may be a list, one item or None as a list."""
    if isinstance(value, list):
        return value
    return [] if value is None else [value]


def _flag_settings(flags: Sequence[str]) -> Iterator[Setting]:
    """Yield each flag as (dotted name, value), expanding YAML given for the model, optimizer, network or data."""
    words: list[Any] = []
    for flag in flags:
        words += flag.split("=", 1) if flag.startswith("--") else [flag]
    for flag, value in itertools.pairwise([*words, ""]):
        if flag.replace(".init_args", "") in ("--model", "--model.optimizer", "--model.network", "--data"):
            with contextlib.suppress(yaml.YAMLError):  # the parser will name it
                value = _read_yaml(Path(value)) if value.endswith((".yaml", ".yml", ".json")) else yaml.safe_load(value)
        if flag.startswith("--"):
            yield from _flattened(value, flag.removeprefix("--"))


def _flattened(value: Any, name: str) -> Iterator[Setting]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flattened(item, f"{name}.{key}")
    else:
        yield re.sub(r"^\.|\.init_args|\.class_path", "", name), value


def _budget_reset(settings: list[Setting]) -> list[str]:
    """Return a flag that clears earlier step, epoch and time limits if `settings` set any of the three, or else []."""
    has_budget = any(name in _NO_BUDGET and value != _NO_BUDGET[name] for name, value in settings)
    return [as_flag(_NO_BUDGET)] if has_budget else []


def _for_parser(flags: Sequence[str]) -> Iterator[str]:
    """Yield the flags, wrapping special-token values in `--config`, since the parser would read `[UNK]` as a list."""
    rest = iter(flags)
    for flag in rest:
        if match := _TOKEN_FLAG.fullmatch(flag):
            tokenizer, name, value = match.groups()
            token = {name: next(rest, "") if value is None else value}
            yield as_flag({"data": {"init_args": {tokenizer: {"init_args": token}}}})
        else:
            yield "--help" if flag == "--help-all" else flag


def as_flag(config: dict[str, Any]) -> str:
    """Return the `--config` flag that holds these settings."""
    return "--config=" + re.sub(r'(?<!\\)": Infinity', '": .inf', json.dumps(config))  # it is read as YAML


def _file_flag(file: Path, config: dict[str, Any]) -> str:
    """Return a file's `--config` flag: its path if possible, so that relative paths resolve, or else its content."""
    migrated = migrate_config(config)
    # On Windows, the parser would decode the file in the system's code page.
    is_readable = file.is_file() and (sys.platform != "win32" or file.read_bytes().isascii())
    return f"--config={file}" if is_readable and migrated == config else as_flag(migrated)


def _read_yaml(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            config = yaml.safe_load(stream)
    except OSError as error:
        raise UserError(f"{file} cannot be read: {error.strerror}.") from None
    except yaml.YAMLError as error:
        raise UserError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    require(isinstance(config, dict), f"{file} holds no settings. `--print_config` shows what such a file looks like.")
    return config
