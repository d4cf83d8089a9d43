"""What the checks of stopped runs share: a small real job, and ways to watch and compare its runs."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import torch

from lit_seq.demo import translation_pairs

_TRANSFORMER = ["dim=32", "encoder_layers=1", "decoder_layers=1", "heads=2", "feed_forward=64"]


def write_corpus(folder: Path, pairs: int = 300) -> None:
    """Write generated text as `train.en`, `train.de`, `valid.en` and `valid.de`."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = translation_pairs(pairs + 6)
    for name, part in (("valid", rows[:6]), ("train", rows[6:])):
        for side, suffix in enumerate(("en", "de")):
            (folder / f"{name}.{suffix}").write_text("".join(f"{row[side]}\n" for row in part), encoding="utf-8")


def fit_flags(recipe: str, corpus: Path, steps: int) -> list[str]:
    """Return the flags of a small run with accumulation, whose checkpoints fall at every point of an epoch."""
    flags = [f"--config={recipe}", "--save_every=0.2", "--trainer.accelerator=cpu", "--trainer.log_every_n_steps=1"]
    flags += [f"--trainer.max_steps={steps}", "--trainer.accumulate_grad_batches=2", "--trainer.val_check_interval=30"]
    if recipe.startswith("lm/"):
        data = [f"train={corpus}/train.de", f"valid={corpus}/valid.de", "batch_size=4", "bptt=16"]
        network = ["dim=32"]
    else:
        data = [f"train={corpus}/train", f"valid={corpus}/valid", "source=en", "target=de", "batch_tokens=128"]
        data += ["tokenizer.size=500"]
        network = _TRANSFORMER
    network = [*network, "dropout_warmup=1"]
    return [*flags, *(f"--data.{each}" for each in data), *(f"--model.network.{each}" for each in network)]


def metrics(run: Path) -> list[list[str]]:
    """Return the rows of `metrics.csv`, without the column of seconds."""
    with contextlib.suppress(FileNotFoundError, ValueError):
        rows = [line.split(",") for line in (run / "metrics.csv").read_text().splitlines()]
        column = rows[0].index("seconds")
        return [row[:column] + row[column + 1 :] for row in rows[1:]]
    return []


def wait_for_step(run: Path, step: int, process: subprocess.Popen) -> None:
    """Return once the run has logged `step`."""
    while len(metrics(run)) < step:
        if process.poll() is not None:
            sys.exit(f"{run} ended with status {process.returncode} before step {step}")
        time.sleep(0.01)


def saved_step(run: Path) -> int:
    """Return the step of `last.ckpt`, or 0 if there is none."""
    return torch.load(file, weights_only=True)["global_step"] if (file := run / "last.ckpt").exists() else 0


def require_same(first: Path, second: Path) -> None:
    """Exit unless two runs have the same weights, to the bit, and the same metrics."""
    for name in ("last.ckpt", "best.ckpt"):
        one, other = (torch.load(run / name, weights_only=True)["state_dict"] for run in (first, second))
        if not all(torch.equal(one[key], other[key]) for key in one):
            sys.exit(f"{first / name} and {second / name} differ")
    if not metrics(first) or metrics(first) != metrics(second):
        sys.exit(f"The metrics of {first} and {second} differ")
