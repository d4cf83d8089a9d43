"""The study of self-paced training on Multi30k de-en: clean, and with 40% of the targets swapped.

    python scripts/benchmarks/self_paced.py --data data/multi30k

A row is CORPUS/BUDGET/METHOD. Finished runs are kept, so the study can be stopped and started again, and `--only` takes
patterns such as 'noisy/time/*'. Plain training and ours have `--repeats` seeds, and other rows have one.
The corpus `good` is the noisy one less its swapped pairs. Scores are on test2016, cased, with a beam of 5.
"""

import argparse
import csv
import fnmatch
import random
import re
import statistics
import time
from argparse import Namespace
from functools import partial
from pathlib import Path

import ours
import sacrebleu
from corpus import SOURCE, TARGET, TEST, TRAIN, read_lines, write_lines
from harness import Measurement, Results, empty_folder, make_parser
from plot import draw_curves
from report import print_machine, print_table

SWAPPED = 0.4
STEPS_PER_SECOND = 3  # of plain training at 165 GFLOPS; the curriculum lasts for about half of a run
SELF_PACED = ["--config", "translation/self-paced"]
METHODS = {
    "plain": [],
    "published": [*SELF_PACED, "--model.pacing", "SelfPacing"],
    "curriculum": ["--data.curriculum", "Competence"],
    "ours": SELF_PACED,
}
TRIALS = {
    "early-penalty": [*SELF_PACED, "--model.pacing.overfit=null", "--model.pacing.consistency.weight=1"],
}
BUDGETS = {
    "seconds": (480, "the budget at equal time"),
    "clean_seconds": (180, "the same, on the clean corpus"),
    "steps": (200, "the budget at equal steps"),
    "passes": (24, "the passes over the data of a run to convergence"),
}
ROWS = [
    *(
        f"{corpus}/{budget}/{method}"
        for corpus in ("noisy", "clean")
        for budget in ("time", "steps")
        for method in METHODS
    ),
    *("good/time/plain", "clean/converged/plain", "clean/converged/ours", "clean/converged/early-penalty"),
]


def write_corpus(data: Path, corpus: str, prefix: Path) -> None:
    """Write the training pairs. The same ones are swapped for every seed."""
    sources, targets = (read_lines(data, f"{TRAIN}.{side}") for side in (SOURCE, TARGET))
    rows = [] if corpus == "clean" else random.Random(0).sample(range(len(sources)), round(SWAPPED * len(sources)))
    donors = dict(zip(rows, rows[1:] + rows[:1], strict=True))
    kept = [row for row in range(len(sources)) if corpus != "good" or row not in donors]
    write_lines(prefix.with_suffix(f".{SOURCE}"), [sources[row] for row in kept])
    write_lines(prefix.with_suffix(f".{TARGET}"), [targets[donors.get(row, row)] for row in kept])


def measure(options: Namespace, row: str, seed: int) -> Measurement:
    """Train and score one run."""
    corpus, budget, method = row.split("/")
    folder = empty_folder(f"self-paced-{row.replace('/', '-')}-{seed}")
    write_corpus(options.data, corpus, folder / "train")
    flags = [*ours.translation(options.data), "--data.train", folder / "train"]

    def start_up(method: str) -> float:
        started, cache = time.perf_counter(), folder / "cache"
        ours.fit([*flags, *METHODS[method], *ours.exit_after_first_step()], {}, folder, *hardware, seed, cache)
        return time.perf_counter() - started

    hardware, judging = (options.device, options.precision), 0
    if method == "ours" and budget == "time":  # it judges the corpus before the clock starts, so that is taken off
        _, plain, own = map(start_up, ("plain", "plain", "ours"))
        judging = round(own - plain)
    seconds = options.clean_seconds if corpus == "clean" else options.seconds
    flags += (METHODS | TRIALS)[method]
    if method == "curriculum":
        flags += ["--data.curriculum.steps", (options.steps if budget == "steps" else STEPS_PER_SECOND * seconds) // 2]
    flags += {
        "time": ours.time_budget(seconds - judging),
        "steps": ["--trainer.max_steps", options.steps, "--trainer.val_check_interval", options.steps],
        "converged": ["--model.schedule.passes", options.passes, "--keep", 5],
    }[budget]
    process = ours.fit(flags, {}, folder, *hardware, seed)

    with (folder / "run" / "metrics.csv").open() as file:
        validations = [line for line in csv.DictReader(file) if line["val_bleu"]]
    curve = [(judging + float(line["seconds"]), float(line["val_bleu"])) for line in validations]
    lines, references = ours.translate_test_set(folder, options.data), [read_lines(options.data, f"{TEST}.{TARGET}")]
    scores = {
        "bleu": sacrebleu.corpus_bleu(lines, references).score,
        "chrf": sacrebleu.corpus_chrf(lines, references).score,
    }
    work = {"steps": int(validations[-1]["step"]), "seconds": curve[-1][0], "curve": curve}
    return scores | work | process.usage()


def report(results: Results, plots: Path) -> None:
    """Print the table, and draw the first seed's validation BLEU at equal time."""
    rows = [
        [
            row,
            *(f"{statistics.mean(run[key] for run in results[row]):.1f}" for key in ("bleu", "chrf")),
            " / ".join(f"{run['bleu']:.1f}" for run in results[row]),
            *(f"{results.median(row, key):,.0f}" for key in ("steps", "seconds")),
        ]
        for row in ROWS
        if results[row]
    ]
    print_table(["", "BLEU", "chrF", "each seed", "steps", "seconds"], rows)
    for corpus in ("noisy", "clean"):
        if curves := {method: runs[0]["curve"] for method in METHODS if (runs := results[f"{corpus}/time/{method}"])}:
            plot = plots / f"self-paced-{corpus}.svg"
            plot.write_text(draw_curves(curves, "Seconds of training", f"Validation BLEU, {corpus} Multi30k de-en"))
            print(f"Plot: {plot}")


def main() -> None:
    """Take the missing measurements, and report."""
    parser = argparse.ArgumentParser(
        parents=[make_parser(None, "multi30k", [])], conflict_handler="resolve", description=__doc__
    )
    parser.add_argument(
        "--only", nargs="*", default=["*"], metavar="ROW", help="run only these; with none, just report"
    )
    for name, (value, meaning) in BUDGETS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, default=value, help=f"{meaning} (default {value})")
    parser.add_argument("--plots", type=Path, help="the folder for the curves (default: beside the measurements)")
    options = parser.parse_args()
    results = Results("self_paced", *(getattr(options, name) for name in BUDGETS), options.device, options.precision)
    chosen = [row for row in ROWS if any(fnmatch.fnmatch(row, pattern) for pattern in options.only)]
    results.fill({row: partial(measure, options, row) for row in chosen}, 1, options.again)
    seeded = [row for row in chosen if re.fullmatch("(noisy|clean)/.*/(plain|ours)", row)]
    results.fill({row: partial(measure, options, row) for row in seeded}, options.repeats, again=False)
    report(results, options.plots or results.path.parent)
    print_machine(results, options.device, options.precision)


if __name__ == "__main__":
    main()
