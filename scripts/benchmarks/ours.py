"""`lit_seq` as a contestant: every command line and setting that the benchmarks give it."""

import csv
import os
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

from corpus import SOURCE, TARGET, TEST, TRAIN, VALID, find, read_lines
from harness import HERE, WORK, WORKERS, Process, run
from progress import Interval
from report import OURS
from shapes import BATCH_TOKENS, LABEL_SMOOTHING, LstmShape, Shape

RELEASE = "ceae7c5"
COMMAND = (sys.executable, "-m", "lit_seq")

Settings = dict[str, Any]


def source_tree(version: str) -> Path:
    """Return the folder of our code, or of a commit's."""
    if version == OURS:
        return HERE.parents[1]
    if not (folder := WORK / "commits" / version).exists():
        command = ["git", "archive", version, "lit_seq", "configs"]
        archive = subprocess.run(command, cwd=HERE.parents[1], stdout=subprocess.PIPE, check=True).stdout
        folder.mkdir(parents=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def using(version: str) -> dict[str, str]:
    """Return the environment in which `COMMAND` runs that version's code."""
    return {"PYTHONPATH": os.pathsep.join([str(source_tree(version)), str(WORKERS)]), "PYTHONSAFEPATH": "1"}


def translation(data: Path) -> list[object]:
    """Return the flags that train the default translator on Multi30k."""
    splits = ["--data.train", data / TRAIN, "--data.valid", data / VALID]
    return ["--config", "translation/tiny", *splits, "--data.source", SOURCE, "--data.target", TARGET]


def language_model(data: Path) -> list[object]:
    """Return the flags that train the default language model on the Penn Treebank."""
    splits = ["--data.train", find(data, "ptb.train.txt"), "--data.valid", find(data, "ptb.valid.txt")]
    return ["--config", "lm/tiny", *splits]


def size_settings(shape: Shape) -> Settings:
    """Return the settings that give the model the peers' shape, and leave the way it is trained to the recipe."""
    return {
        "model.network.dim": shape.dim,
        "model.network.heads": shape.heads,
        # The recipe's gated layer has three matrices for the peers' two. This width keeps within their parameters.
        "model.network.feed_forward": shape.feed_forward_dim * 5 // 8,
        "model.network.encoder_layers": shape.encoder_layers,
        "model.network.decoder_layers": shape.decoder_layers,
        "data.tokenizer.size": shape.pieces,
    }


def adam_settings(shape: Shape) -> Settings:
    """Return the settings of the peers' network and optimizer. The recipe's sampled softmax stays."""
    return size_settings(shape) | {
        "model.network.feed_forward": shape.feed_forward_dim,
        "model.network.activation": "relu",
        "model.network.positions": "sinusoidal",
        "model.network.dropout": shape.dropout,
        "model.network.dropout_warmup": 0,
        "model.network.embedding_dropout": shape.dropout,
        "model.network.attention_dropout": shape.inner_dropout,
        "model.network.feed_forward_dropout": shape.inner_dropout,
        "model.label_smoothing": LABEL_SMOOTHING,
        "model.optimizer": "AdamW",
        "model.optimizer.lr": 5e-4,
        "data.batch_tokens": BATCH_TOKENS,
    }


def lstm_settings(shape: LstmShape) -> Settings:
    """Return the settings of the plain loop's LSTM."""
    return {
        "model.network.dim": shape.dim,
        "model.network.layers": shape.layers,
        "model.network.dropout": shape.dropout,
        "model.network.dropout_warmup": 0,
        "model.network.norm": False,
        "model.optimizer": "AdamW",
        "model.optimizer.lr": 1e-3,
        "data.batch_size": shape.batch_size,
        "data.bptt": shape.bptt,
    }


def steps_only(steps: int) -> list[object]:
    """Return the flags of a run of `steps` steps that reports every ten and, like the peers, never validates."""
    return ["--trainer.max_steps", steps, "--trainer.log_every_n_steps", 10, "--trainer.limit_val_batches", 0]


def time_budget(seconds: int) -> list[object]:
    """Return the flags of a run that trains for `seconds`."""
    return ["--trainer.max_time", f"00:{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"]


def fit(
    flags: list[object],
    settings: Settings,
    folder: Path,
    device: str,
    precision: str,
    seed: int,
    cache: Path = WORK / "cache",
    module: str = "lit_seq",
    ranks: int = 1,
    variables: dict[str, str] | None = None,
) -> Process:
    """Train into `folder / "run"`. `settings` override the recipe that `flags` name. `module` may be a worker."""
    flags = [*flags, *(f"--{name}={value}" for name, value in settings.items())]
    hardware = ["--trainer.accelerator", device, "--trainer.devices", ranks, "--trainer.precision", precision]
    command = [
        sys.executable,
        "-m",
        module,
        "fit",
        *flags,
        *hardware,
        "--seed_everything",
        seed,
        "--out",
        folder / "run",
    ]
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(WORKERS)]))
    return run(command, folder / "log.txt", {"LIT_SEQ_CACHE": str(cache), "PYTHONPATH": path} | (variables or {}))


def intervals(folder: Path) -> list[Interval]:
    """Return the progress that the run in `folder` logged."""
    with (folder / "run" / "metrics.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["seconds"] and row["tokens"]]
    totals = [(0, 0.0, 0.0), *((int(row["step"]), float(row["seconds"]), float(row["tokens"])) for row in rows)]
    return [Interval(now[0], now[1] - before[1], now[2] - before[2]) for before, now in pairwise(totals)]


def scores(model: Path, command: list[object], folder: Path) -> dict[str, float]:
    """Return what `command`, which is `test` or `validate` with its flags, logs for a model."""
    words = [*COMMAND, *command, "--ckpt_path", model, "--trainer.devices=1"]
    table = "".join(line for _, line in run(words, folder / "scores.txt", {"LIT_SEQ_CACHE": str(WORK / "cache")}).lines)
    return {name: float(value) for name, value in re.findall(r"(?:test|val)_([\w/]+)\W+([\d.]+|inf)", table)}


def translate_test_set(folder: Path, data: Path) -> list[str]:
    """Translate the test set with a beam of 5."""
    files = ["-i", find(data, f"{TEST}.{SOURCE}"), "-o", folder / "translations.txt"]
    run([*COMMAND, "translate", folder / "run", "--beam", 5, *files], folder / "translate.log")
    return read_lines(folder, "translations.txt")


def export(model: Path, folder: Path) -> Path:
    """Export a run or a checkpoint to CTranslate2 in float32, and return where."""
    run([*COMMAND, "export", model, "--to", "ctranslate2", "--out", folder / "exported"], folder / "export.log")
    return folder / "exported"
