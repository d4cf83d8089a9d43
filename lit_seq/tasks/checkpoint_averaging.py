"""Checkpoint averaging."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from lit_seq.errors import counted, require, say
from lit_seq.files import is_url, local_path
from lit_seq.outputs import open_output
from lit_seq.seeds import forked_rng
from lit_seq.tasks.checkpoint import SECTION, file_system, find_checkpoint, read_checkpoint, stored_vocabulary
from lit_seq.tasks.restoring import described_in, take_weights
from lit_seq.tasks.task import Task

_KEPT_PROVENANCE = ("examples", "tokens")  # the average has no validation scores yet


@forked_rng()
def average(models: Sequence[str | os.PathLike[str]], out: str | os.PathLike[str]) -> Path | str:
    """Average the weights of several checkpoints into the new file `out`, and return its path. It cannot be resumed.

    Args:
        models: Checkpoints of one run. A run folder stands for those kept by `fit --keep`, or else its `best.ckpt`.
        out: The checkpoint file to write. It must not exist yet.
    """
    require(not isinstance(models, str | os.PathLike), "models must be a list. For one run folder, pass [folder].")
    files = [file for model in models for file in _checkpoints_of(model)]
    require(len(files) > 1, "Averaging needs two checkpoints or more. To keep several of a run, give fit --keep N.")
    out = os.fspath(out) if is_url(out) else local_path(out)
    require(not file_system(out).exists(os.fspath(out)), f"{out} exists. Choose another --out.")
    if is_url(out):
        mean = _mean_of(files)
        with file_system(out).open(out, "wb") as stream:
            torch.save(mean, stream)
    else:
        with open_output(out, "ckpt", models) as stream:  # first, so that a bad name is refused before any work
            torch.save(_mean_of(files), stream)
    say(f"Wrote the mean of {counted(len(files), 'checkpoint')} to {out}")
    return out


def _mean_of(files: Sequence[str | Path]) -> dict[str, Any]:
    """Return a checkpoint with the mean weights of `files`."""
    first = read_checkpoint(files[0])
    weights = first["state_dict"]
    task = described_in(first, Task)
    take_weights(task, first)
    sums = {name: tensor.double().clone() for name, tensor in weights.items() if tensor.is_floating_point()}
    for file in files[1:]:
        other = read_checkpoint(file)
        vocabulary = stored_vocabulary(other)
        alike = vocabulary and vocabulary.fingerprint == task.vocabulary.fingerprint
        require(alike, f"{files[0]} and {file} have different tokenizers, so their weights cannot be averaged.")
        require(weights.keys() == other["state_dict"].keys(), f"{files[0]} and {file} hold different kinds of model.")
        take_weights(task, other)
        for name, total in sums.items():
            total += other["state_dict"][name]
    task.load_state_dict(weights | {name: total / len(files) for name, total in sums.items()})
    task.set_vocabulary(dataclasses.replace(task.vocabulary, calibration=None))

    section = {name: first[SECTION][name] for name in ("format", "version", "model")}
    section["provenance"] = {name: value for name, value in task.provenance.items() if name in _KEPT_PROVENANCE}
    kept = {name: first[name] for name in ("pytorch-lightning_version",) if name in first}
    if run := first.get("callbacks", {}).get("RunFolder"):  # holds the config with which `test` reads the data
        kept["callbacks"] = {"RunFolder": run}
    return kept | {SECTION: section, "state_dict": task.state_dict()}


def _checkpoints_of(model: str | os.PathLike[str]) -> Sequence[str | Path]:
    return sorted(Path(model).expanduser().glob("step-[0-9]*.ckpt")) or [find_checkpoint(model)]
