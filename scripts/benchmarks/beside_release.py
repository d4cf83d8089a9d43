"""The default translator beside that of an earlier commit: its speed on one, all and busy cores, and its time to BLEU.

    python scripts/benchmarks/beside_release.py --data data

BLEU is that of the run's last validation, with greedy search. Seconds are the whole command's, start-up included, and
the budget's beside them. Each side has its own default settings, except that speed is measured at one precision.
"""

import contextlib
import csv
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import ours
from harness import WORK, Measurement, Results, empty_folder, make_parser, run
from progress import steady_state
from report import OURS, print_machine, print_medians, print_table

STEPS, WARM_UP_STEPS = 50, 10
RELEASE_SECONDS = {"multi30k": 120, "sorbian": 300}
LOADS = ("idle", "one core", "busy")


def fit(
    options: Namespace, version: str, corpus: str, flags: list[object], folder: Path, **variables: str
) -> Measurement:
    """Train the default translator with a version's code."""
    if corpus == "multi30k":
        data = ours.translation(options.data / corpus)
    else:
        data = ["--config", "translation/tiny", "--data.source", "hsb", "--data.target", "de"]
        data += ["--data.train", options.data / corpus / "train.hsb-de"]
        data += ["--data.valid", options.data / corpus / "devel.hsb-de"]
    command = [*ours.COMMAND, "fit", *data, *flags, "--trainer.accelerator", options.device, "--out", folder / "run"]
    variables |= ours.using(version) | {"LIT_SEQ_CACHE": str(WORK / "cache")}
    return run([*command, "--trainer.devices", 1], folder / "log.txt", variables).usage()


@contextlib.contextmanager
def busy_process() -> Iterator[None]:
    """Keep one core busy."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def measure_speed(options: Namespace, version: str, load: str, seed: int) -> Measurement:
    """Measure tokens a second."""
    folder = empty_folder(f"release-{version}-{load}")
    flags = [*ours.steps_only(STEPS), "--trainer.precision", options.precision, "--seed_everything", seed]
    with busy_process() if load == "busy" else contextlib.nullcontext():
        usage = fit(
            options, version, "multi30k", flags, folder, **{"OMP_NUM_THREADS": "1"} if load == "one core" else {}
        )
    return steady_state(ours.intervals(folder), WARM_UP_STEPS) | usage


def measure_bleu(options: Namespace, version: str, corpus: str, budget: int, seed: int) -> Measurement:
    """Train for `budget` seconds."""
    folder = empty_folder(f"release-{version}-{corpus}-{budget}")
    usage = fit(options, version, corpus, [*ours.time_budget(budget), "--seed_everything", seed], folder)
    with (folder / "run" / "metrics.csv").open() as file:
        last = [row for row in csv.DictReader(file) if row["val_bleu"]][-1]
    return {name: float(last[name]) for name in ("val_bleu", "val_loss", "step")} | usage


def main() -> None:
    """Take the missing measurements, and report."""
    parser = make_parser(__doc__, "", ["speed", *RELEASE_SECONDS])
    parser.add_argument(
        "--release", default=ours.RELEASE, help="the commit to compare with (default: the latest release)"
    )
    parser.add_argument(
        "--shares", type=float, nargs="+", default=[0.5, 0.8], help="of the release's time, for lit_seq"
    )
    options = parser.parse_args()
    results = Results("beside_release", options.release, options.device, options.precision)
    speeds = {
        f"speed, {load}, {version}": partial(measure_speed, options, version, load)
        for load in LOADS
        for version in (options.release, OURS)
    }
    shares = [(options.release, 1.0), *((OURS, share) for share in options.shares)]
    runs = {
        f"{corpus}, {version}, {budget} s": partial(measure_bleu, options, version, corpus, budget)
        for corpus, seconds in RELEASE_SECONDS.items()
        for version, budget in ((version, round(share * seconds)) for version, share in shares)
    }
    chosen = {name: measure for name, measure in (speeds | runs).items() if name.partition(",")[0] in options.only}
    results.fill(chosen, options.repeats, options.again)
    print_medians(results, list(speeds), "tokens_per_second", "tokens/s")
    columns = {"val_bleu": ".1f", "val_loss": ".3f", "step": ",.0f", "wall_seconds": ".0f"}
    medians = {name: [format(results.median(name, k), v) for k, v in columns.items()] for name in runs if results[name]}
    print_table(["", "BLEU", "loss", "steps", "seconds"], [[name, *row] for name, row in medians.items()])
    print_machine(results, options.device, options.precision)


if __name__ == "__main__":
    main()
