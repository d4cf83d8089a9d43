"""The settings that a checkpoint supplies to a command.

The parser imports any class that its settings name. A checkpoint must never choose what is imported, so only
settings that cannot name a class, or whose classes are found to be imported already, are passed on.
"""

import inspect
import os
from collections.abc import Collection
from typing import Any

import torch
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.plugins.environments import SLURMEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import StrategyRegistry

import lit_seq
from lit_seq.data.module import TextDataModule, tokenizer_settings
from lit_seq.errors import require
from lit_seq.part import build, public_name, subclasses
from lit_seq.tasks.checkpoint import VOCABULARY, refusing_damage, vocabulary_from_tensor
from lit_seq.tasks.restoring import described_in
from lit_seq.tasks.task import Task
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.training.resume import saved_precision, saved_ranks
from lit_seq.training.run_folder import RunFolder

_OF_THE_RUN = ("seed_everything", "init_from", "extend_vocabulary", "monitor", "keep", "save_every")
_OF_THE_TRAINER = (
    *("max_steps", "max_epochs", "max_time", "min_steps", "min_epochs", "log_every_n_steps"),
    *("accumulate_grad_batches", "precision", "gradient_clip_val", "gradient_clip_algorithm"),
    *("val_check_interval", "check_val_every_n_epoch", "limit_train_batches", "limit_val_batches"),
)
_SPLITS = ("train", "valid", "test", "predict", "outliers", "lexicon", "pairs", "monolingual")


def recorded_config(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return the `config.yaml` of the run that wrote a checkpoint; nothing if it was started from Python."""
    return checkpoint.get("callbacks", {}).get(RunFolder.__name__, {}).get("config", {})


def stored_settings(checkpoint: dict[str, Any], resuming: bool, with_paths: bool) -> dict[str, Any]:
    """Return the model and the data, and for a resumed run all else that decides how it is trained."""
    with refusing_damage():
        task, run = described_in(checkpoint, Task), recorded_config(checkpoint)
        data = run.get("data") or {"class_path": _usual_data(task, checkpoint)}
        settings = {"model": task.describe(), "data": _checked_data(data, with_paths)}
        if not resuming:  # a run of release 0.1 may have recorded settings that it ignored
            settings["data"] = with_tokenizers_of(
                vocabulary_from_tensor(checkpoint["state_dict"][VOCABULARY]), settings["data"]
            )
        else:
            trainer = run.get("trainer", {})
            settings |= {name: run[name] for name in _OF_THE_RUN if name in run}
            settings["trainer"] = {name: trainer[name] for name in _OF_THE_TRAINER if name in trainer}
            settings["trainer"]["precision"] = trainer.get("precision") or saved_precision(checkpoint)
            settings["trainer"]["callbacks"] = _harmless_callbacks(trainer.get("callbacks") or []) or None
    return settings


def stored_ranks(checkpoint: dict[str, Any], trainer: Any, chosen: Collection[str]) -> dict[str, Any]:
    """Return the Trainer's settings that give a resumed run the ranks that it had, if this machine has the devices.

    Args:
        checkpoint: The run's.
        trainer: The Trainer's settings so far.
        chosen: The dotted names of the settings that the user has given, which win.
    """
    stored = recorded_config(checkpoint).get("trainer", {})
    restored: dict[str, Any] = {}
    if stored.get("accelerator") == "cpu" and "trainer.accelerator" not in chosen:
        restored["accelerator"] = "cpu"
    has_launcher = trainer.num_nodes > 1 or SLURMEnvironment.detect() or TorchElasticEnvironment.detect()
    if "trainer.devices" in chosen or has_launcher:
        return restored
    ranks = saved_ranks(checkpoint)
    on_cpu = restored.get("accelerator", trainer.accelerator) == "cpu" or not torch.accelerator.is_available()
    available = (os.cpu_count() or 1) if on_cpu else torch.accelerator.device_count()
    if not 0 < ranks <= available:
        return restored
    indices = stored.get("devices")
    has_same = not on_cpu and isinstance(indices, list) and all(index in range(available) for index in indices)
    restored["devices"] = indices if has_same and len(indices) == ranks else ranks
    strategy = str(stored.get("strategy"))
    if "trainer.strategy" not in chosen and strategy.startswith("ddp") and strategy in StrategyRegistry:
        restored["strategy"] = strategy
    return restored


def with_tokenizers_of(vocabulary: Vocabulary | None, data: dict[str, Any]) -> dict[str, Any]:
    """Return a DataModule's description, with the settings of a trained model's tokenizers in the place of its own."""
    kind = next((kind for kind in subclasses(TextDataModule) if public_name(kind) == data["class_path"]), None)
    taken = inspect.signature(kind).parameters if kind and vocabulary else ()
    settings = tokenizer_settings(vocabulary.tokenizers if vocabulary else ())
    return data | {"init_args": data["init_args"] | {name: settings[name] for name in settings if name in taken}}


def _usual_data(task: Task, checkpoint: dict[str, Any]) -> str:
    vocabulary = vocabulary_from_tensor(checkpoint["state_dict"][VOCABULARY])
    running = bool(vocabulary and vocabulary.running)
    return public_name(next((kind for kind in task.reads if kind.running == running), task.reads[0]))


def _checked_data(data: dict[str, Any], with_paths: bool) -> dict[str, Any]:
    name, known = data["class_path"], {public_name(kind): kind for kind in subclasses(TextDataModule)}
    require(name in known, f"The class {name} is not known. Pass --import {name.rpartition('.')[0]}.")
    arguments = {key: value for key, value in data.get("init_args", {}).items() if with_paths or key not in _SPLITS}
    known[name](**build(arguments))  # refuses a string, which the parser would import, in the place of a part
    return {"class_path": name, "init_args": arguments}


def _harmless_callbacks(callbacks: Any) -> list[dict[str, Any]]:
    """Keep the callbacks that change a run's weights, metrics or end. They take plain values and write no file."""
    names = (
        *map(public_name, (lit_seq.MovingAverage, lit_seq.AveragedSGD, lit_seq.GradientNorms)),
        f"lightning.pytorch.callbacks.{EarlyStopping.__name__}",
    )
    return [
        {"class_path": each["class_path"], "init_args": each.get("init_args", {})}
        for each in (callbacks if isinstance(callbacks, list) else [callbacks])
        if each["class_path"] in names
    ]
