"""Prove a machine, and print a table to paste into a report. It needs no corpus and no network.

    python scripts/benchmarks/machine.py

Every recipe trains for a few steps in each precision; a run is stopped and resumed; two ranks train if there are two
devices; and training speed is measured, beside Eole's once `--install-eole` has fetched that. Then each split of the
cores into ranks and threads is timed. The text is generated.
"""

import argparse
import contextlib
import csv
import math
import platform
import random
import string
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from pathlib import Path

import eole_peer
import lightning
import ours
import torch
from corpus import SOURCE, TARGET, TEST, TRAIN, VALID, cut_into_pieces, write_lines
from harness import CORES, WORK, empty_folder, environment, is_installed, run
from progress import steady_state
from report import print_table, processor
from shapes import BASE, BATCH_TOKENS, TINY, Shape

import lit_seq
from lit_seq.cli import main as cli
from lit_seq.cli.main import silence_libraries
from lit_seq.files import recipe_files
from lit_seq.kernels.dispatch import has_fast_bfloat16

FAILED = "FAILED"
STEPS = 3
STOPPED_RUN_STEPS = 40
MAX_RANKS = 8  # each still has a batch of 256 tokens
TIMED_STEPS = {"cpu": 30, "cuda": 200}  # of which the first third warm up


def write_corpus(folder: Path) -> Path:
    """Write pairs of invented words, whose frequencies and lengths are those of short sentences."""
    rng = random.Random(0)
    words = [["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 8))) for _ in range(8000)] for _ in "st"]
    weights = list(accumulate(rank**-1.2 for rank in range(1, 8001)))
    for split, count in ((TRAIN, 10_000), (VALID, 8), (TEST, 8)):
        lines = [rng.choices(range(8000), cum_weights=weights, k=rng.randint(4, 20)) for _ in range(count)]
        for side, spelled in zip((SOURCE, TARGET), words, strict=True):
            write_lines(folder / f"{split}.{side}", [" ".join(spelled[word] for word in line) for line in lines])
    return folder


def recipe_flags(recipe: str, text: Path, device: str) -> list[str]:
    """Return the flags of a recipe at its full size. Only the batches shrink, and only on a CPU."""
    if recipe.startswith("lm/"):
        data = {"train": text / f"{TRAIN}.{TARGET}", "valid": text / f"{VALID}.{TARGET}", "valid_batch_size": 1}
        small = {"batch_size": 2}
    else:
        data = {"train": text / TRAIN, "valid": text / VALID, "source": SOURCE, "target": TARGET}
        small = {"batch_tokens": 256}
    data |= small if device == "cpu" else {}
    return [f"--config={recipe}", f"--trainer.accelerator={device}", *(f"--data.{k}={v}" for k, v in data.items())]


def final_loss(folder: Path, steps: int) -> float:
    """Return the validation loss of a run, which must have come to its end."""
    with (folder / "run" / "metrics.csv").open() as file:
        last = [row for row in csv.DictReader(file) if row["val_loss"]][-1]
    if int(last["step"]) != steps or not math.isfinite(loss := float(last["val_loss"])):
        raise RuntimeError(f"The run ended at step {last['step']} of {steps}, with a loss of {last['val_loss']}")
    return loss


def train_briefly(flags: list[str], folder: Path) -> str:
    """Train and validate in this process, which saves starting torch and the device for each recipe."""
    budget = [f"--trainer.max_steps={STEPS}", f"--trainer.val_check_interval={STEPS}", "--trainer.devices=1"]
    with (folder / "log.txt").open("w") as log, contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):
        cli.run(["fit", *flags, *budget, "--trainer.num_sanity_val_steps=0", f"--out={folder / 'run'}"])
    loss = final_loss(folder, STEPS)
    for checkpoint in folder.glob("run/*.ckpt"):
        checkpoint.unlink()
    return f"{loss:.2f}"


def fit_command(flags: list[str], folder: Path, devices: int = 1) -> list[object]:
    """Return the command of a run that validates, and so prints a line, after each ten steps."""
    budget = [f"--trainer.max_steps={STOPPED_RUN_STEPS}", "--trainer.val_check_interval=10"]
    return [*ours.COMMAND, "fit", *flags, *budget, f"--trainer.devices={devices}", f"--out={folder / 'run'}"]


def stop_and_resume(flags: list[str], folder: Path) -> str:
    """Compare a run that SIGTERM has stopped with an unbroken one."""
    fixed, unbroken = {"OMP_NUM_THREADS": "1"}, empty_folder("machine/unbroken")
    run(fit_command(flags, unbroken), unbroken / "log.txt", fixed)
    run(fit_command(flags, folder), folder / "stopped.txt", fixed, until=lambda _, line: "val_loss" in line)
    stop = torch.load(folder / "run" / "last.ckpt", "cpu", weights_only=True)["global_step"]
    run([*fit_command(flags, folder), "--ckpt_path=last"], folder / "log.txt", fixed)
    losses = [final_loss(each, STOPPED_RUN_STEPS) for each in (folder, unbroken)]
    if stop == STOPPED_RUN_STEPS or not math.isclose(*losses, rel_tol=0.01):
        raise RuntimeError(f"Stopped at step {stop}, the run ended with a loss of {losses[0]}, not {losses[1]}")
    ends = (lit_seq.load(each / "run" / "last.ckpt").parameters() for each in (folder, unbroken))
    gap = max(float((one - other).detach().abs().max()) for one, other in zip(*ends, strict=True))
    return f"stopped at step {stop}; weights {f'within {gap:.1e}' if gap else 'identical'}"


def two_ranks(flags: list[str], folder: Path) -> str:
    """Train on two devices."""
    run(fit_command(flags, folder, devices=2), folder / "log.txt")
    return f"validation loss {final_loss(folder, STOPPED_RUN_STEPS):.2f}"


def speed(text: Path, shape: Shape, device: str, precision: str, folder: Path) -> str:
    """Measure target tokens a second under Adam, and Eole's at the same shape."""
    steps = TIMED_STEPS[device]
    ours.fit(ours.translation(text) + ours.steps_only(steps), ours.adam_settings(shape), folder, device, precision, 1)
    own = steady_state(ours.intervals(folder), steps // 3)["tokens_per_second"]
    if not is_installed("eole", *eole_peer.REQUIREMENTS):
        return f"{own:,.0f}; Eole is not installed"
    (folder := folder / "eole").mkdir()
    process = eole_peer.train(cut_into_pieces(text, shape.pieces), shape, folder, device, precision, steps, 1)
    peers = steady_state(eole_peer.intervals(process), steps // 3)["tokens_per_second"]
    return f"{own:,.0f}; Eole {peers:,.0f}; {own / peers:.2f}x"


def splits() -> list[tuple[int, int]]:
    """Return the ranks and threads to try: one rank on some of the cores, and several that share all of them."""
    powers = [2**exponent for exponent in range(CORES.bit_length())]
    alone = [(1, threads) for threads in sorted({*powers, CORES})]
    return alone + [(ranks, CORES // ranks) for ranks in powers if 1 < ranks <= MAX_RANKS]


def time_split(text: Path, precision: str, ranks: int, threads: int, folder: Path) -> str:
    """Measure the tokens a second of `translation/tiny`. The ranks divide its batch, so each step learns the same."""
    steps = TIMED_STEPS["cpu"]
    flags = ours.translation(text) + ours.steps_only(steps)
    settings = {"data.batch_tokens": BATCH_TOKENS // ranks}
    ours.fit(flags, settings, folder, "cpu", precision, 1, ranks=ranks, variables={"OMP_NUM_THREADS": str(threads)})
    return f"{steady_state(ours.intervals(folder), steps // 3)['tokens_per_second']:,.0f}"


def split_rows(text: Path) -> list[list[str]]:
    """Time each split of the cores, and return their flags and speeds, the fastest first."""
    precision = "bf16-mixed" if has_fast_bfloat16(torch.device("cpu")) else "32-true"
    rows = []
    for ranks, threads in splits():
        speed = outcome(f"split-{ranks}x{threads}", partial(time_split, text, precision, ranks, threads))
        flags = f" --trainer.devices {ranks} --data.batch_tokens {BATCH_TOKENS // ranks}" if ranks > 1 else ""
        rows.append([f"OMP_NUM_THREADS={threads} lit-seq fit --trainer.accelerator cpu{flags}", speed])
    return sorted(rows, key=lambda row: 0 if row[1] == FAILED else -int(row[1].replace(",", "")))


def outcome(name: str, check: Callable[[Path], str]) -> str:
    """Run a check in a folder of its own, and return its cell of the table. A failure does not stop the others."""
    folder = empty_folder(f"machine/{name}")
    try:
        result = check(folder)
    except (Exception, SystemExit):
        result = FAILED
        print(f"{traceback.format_exc()}The logs are in {folder}", file=sys.stderr)
    print(f"{name}: {result}", file=sys.stderr)
    return result


def main() -> None:
    """Run the checks and print their tables. The exit status is 1 if any has failed."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--recipes", nargs="+", choices=recipe_files(), default=list(recipe_files()), metavar="RECIPE")
    parser.add_argument("--compile", action="store_true", help="also train through torch.compile, which takes minutes")
    parser.add_argument("--install-eole", action="store_true", help="first install Eole, which needs the network")
    options = parser.parse_args()
    silence_libraries()
    if options.install_eole:
        environment("eole", *eole_peer.REQUIREMENTS)
    start, device, on_gpu = time.monotonic(), options.device, options.device == "cuda"
    text, devices = write_corpus(empty_folder("machine/text")), torch.cuda.device_count() if on_gpu else CORES
    has_bfloat16 = has_fast_bfloat16(torch.device(device))
    precisions = ["32-true", *["bf16-mixed"] * (has_bfloat16 or not on_gpu), *["16-mixed"] * on_gpu]

    def cell(recipe: str, precision: str) -> str:
        flags = [*recipe_flags(recipe, text, device), f"--trainer.precision={precision}"]
        return outcome(f"{recipe}/{precision}", partial(train_briefly, flags))

    recipes = [[recipe, *(cell(recipe, precision) for precision in precisions)] for recipe in options.recipes]
    tiny, fastest = recipe_flags("translation/tiny", text, device), "bf16-mixed" if has_bfloat16 else "32-true"
    checks = {"Stop and resume": partial(stop_and_resume, tiny)}
    if devices > 1:
        checks["Two ranks"] = partial(two_ranks, tiny)
    if options.compile:
        checks["Compiled, validation loss"] = partial(train_briefly, [*tiny, "--model.compile=true"])
    for name, shape in ({"tiny": TINY, "base": BASE} if on_gpu else {"tiny": TINY}).items():
        checks[f"Tokens a second, {name}, {fastest}"] = partial(speed, text, shape, device, fastest)
    others = [[name, outcome(name, check)] for name, check in checks.items()]

    by_split = split_rows(text)

    gpus = f"{devices} × {torch.cuda.get_device_name()}, CUDA {torch.version.cuda}; " if on_gpu else ""
    print(f"\n{gpus}{CORES} cores of {processor()}; {platform.system()}; Python {platform.python_version()}")
    print(f"lit_seq {lit_seq.__version__}, torch {torch.__version__}, Lightning {lightning.__version__}")
    print_table([f"Validation loss after {STEPS} steps", *precisions], recipes)
    print_table(["Check", "Result"], others)
    print_table(["translation/tiny on the CPU, the fastest first", "Tokens a second"], by_split)
    print(f"{time.monotonic() - start:.0f} seconds. The logs are in {WORK.name}/runs/machine.")
    sys.exit(any(FAILED in row for row in recipes + others + by_split))


if __name__ == "__main__":
    main()
