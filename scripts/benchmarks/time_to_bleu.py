"""How soon lit_seq reaches the BLEU that Marian has after 8 minutes: Multi30k de-en, the tiny network.

    python scripts/benchmarks/time_to_bleu.py --data data/multi30k

Marian's learning rate is the better of two short trials, and its length penalty the best of four, all on
validation data. lit_seq's schedule follows its budget, so each of its points is a run of its own. BLEU is cased
sacreBLEU on test2016 with a beam of 5, and seconds leave out start-up and scoring.
"""

import re
import statistics
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import marian
import ours
import sacrebleu
from corpus import TARGET, TEST, VALID, cut_into_pieces, read_lines, write_lines
from harness import CORES, Measurement, Results, empty_folder, environment, make_parser
from plot import Point, draw_curves
from report import OURS, print_machine, print_medians, print_table
from shapes import TINY

TRIAL_TOKENS = 240 * 2048
WARM_UP_TOKENS = 150 * 2048
CHECKPOINT_TOKENS = {"cpu": 200 * 2048, "cuda": 2000 * 2048}
LENGTH_PENALTIES = (1.0, 1.5, 2.0, 3.0)


class Recipe(NamedTuple):
    """How Marian trains: a warm-up to `rate`, inverse square root decay, and a moving average of the weights."""

    batch_tokens: int
    rate: float

    def __str__(self) -> str:
        return f"{self.batch_tokens}-{self.rate}"

    def flags(self) -> str:
        """Return the recipe in Marian's terms."""
        warm_up = WARM_UP_TOKENS // self.batch_tokens
        schedule = f"--learn-rate {self.rate} --lr-warmup {warm_up} --lr-decay-inv-sqrt {warm_up}"
        return f"--mini-batch-words {self.batch_tokens} {schedule} --exponential-smoothing 1e-4"


RECIPES = [Recipe(1024, 0.004), Recipe(1024, 0.008)]


def bleu(translations: list[str], data: Path, split: str = TEST) -> float:
    """Return the BLEU of translations of a split."""
    return sacrebleu.corpus_bleu(translations, [read_lines(data, f"{split}.{TARGET}")]).score


def try_recipe(options: Namespace, pieces: Path, recipe: Recipe) -> Measurement:
    """Return Marian's validation loss after a short single-threaded run."""
    steps, folder = TRIAL_TOKENS // recipe.batch_tokens, empty_folder(f"marian-trial-{recipe}")
    flags = f"{recipe.flags()} --seed 1 --after {steps}u --valid-freq {steps}"
    process = marian.train(pieces, TINY, folder, options.device, options.precision, flags, validate=True, threads=1)
    losses = re.findall(r"\[valid\].* ce-mean-words : (\S+)", "".join(line for _, line in process.lines))
    return {"valid_loss": float(losses[-1])} | process.usage()


def choose_recipe(options: Namespace, pieces: Path) -> Recipe:
    """Return the recipe that suits Marian best, trying side by side those that have not been tried."""
    trials = Results("marian_trials", options.device, options.precision)
    untried = [recipe for recipe in RECIPES if not trials[str(recipe)]]
    environment("marian", marian.REQUIREMENT)  # before the threads race to install it
    with ThreadPoolExecutor(CORES if options.device == "cpu" else 1) as pool:
        for recipe, trial in zip(untried, pool.map(partial(try_recipe, options, pieces), untried), strict=True):
            trials.add(str(recipe), trial)
    return min(RECIPES, key=lambda recipe: trials.median(str(recipe), "valid_loss"))


def measure_marian(options: Namespace, seed: int) -> Measurement:
    """Train Marian until its time is up, then score its checkpoints."""
    pieces = cut_into_pieces(options.data, TINY.pieces)
    recipe, folder, elapsed = choose_recipe(options, pieces), empty_folder("bleu-marian"), 0.0

    def time_is_up(_: float, line: str) -> bool:
        nonlocal elapsed
        if interval := marian.parse_progress(line):
            elapsed += interval.seconds
        return elapsed >= options.marian_seconds

    def score(checkpoint: Path, split: str, penalty: float) -> float:
        return bleu(marian.translate(checkpoint, pieces, split, options.device, penalty), options.data, split)

    checkpoint_steps = CHECKPOINT_TOKENS[options.device] // recipe.batch_tokens
    flags = f"{recipe.flags()} --seed {seed} --disp-freq 5 --save-freq {checkpoint_steps}"
    process = marian.train(pieces, TINY, folder, options.device, options.precision, flags, until=time_is_up)
    intervals = marian.intervals(process)
    times = list(accumulate(interval.seconds for interval in intervals))
    checkpoints = [folder / f"model.iter{interval.step}.npz" for interval in intervals[:-1]] + [folder / "model.npz"]
    penalty = max(LENGTH_PENALTIES, key=partial(score, checkpoints[-1], VALID))
    curve = [(time, score(path, TEST, penalty)) for time, path in zip(times, checkpoints, strict=True) if path.exists()]
    figures = {"bleu": curve[-1][1], "seconds": times[-1], "steps": intervals[-1].step, "curve": curve}
    return figures | recipe._asdict() | {"length_penalty": penalty} | process.usage()


def measure_ours(options: Namespace, version: str, budget: int, seed: int) -> Measurement:
    """Train a version's default translator for `budget` seconds, then score it."""
    folder = empty_folder(f"bleu-{version}-{budget}")
    flags = ours.translation(options.data) + ours.time_budget(budget)
    process = ours.fit(flags, {}, folder, options.device, options.precision, seed, variables=ours.using(version))
    seconds = sum(interval.seconds for interval in ours.intervals(folder))
    return {
        "bleu": bleu(ours.translate_test_set(folder, options.data), options.data),
        "seconds": seconds,
    } | process.usage()


def median_curve(curves: list[list[Point]]) -> list[Point]:
    """Return the medians of the checkpoints that all runs have, and of their final models."""
    columns = [*zip(*(curve[:-1] for curve in curves), strict=False), [curve[-1] for curve in curves]]
    return [(statistics.median(x for x, _ in column), statistics.median(y for _, y in column)) for column in columns]


def describe_lead(curve: list[Point], goal: Point) -> str:
    """Say when our `curve` reaches the BLEU of Marian's last point."""
    peer_seconds, peer_bleu = goal
    reach = f"Marian's {peer_bleu:.1f} BLEU of {peer_seconds:.0f} s"
    if curve[0][1] >= peer_bleu:
        return f"{OURS} passes {reach} within {curve[0][0]:.0f} s: over {peer_seconds / curve[0][0]:.1f}x sooner."
    for (start, low), (end, high) in pairwise(curve):
        if high >= peer_bleu:
            seconds = start + (end - start) * (peer_bleu - low) / (high - low)
            return (
                f"{OURS} passes {reach} in its run of {end:.0f} s: {peer_seconds / end:.1f}x sooner. "
                f"Interpolated, it gets there in {seconds:.0f} s: {peer_seconds / seconds:.1f}x sooner."
            )
    return f"{OURS} does not reach {reach} within {curve[-1][0]:.0f} s."


def report(results: Results, runs: list[str], plot: Path) -> None:
    """Print the medians and the lead, and write the points and their plot."""
    print_medians(results, ["marian", *runs], "bleu", "BLEU", digits=1)
    curves: dict[str, list[Point]] = {}
    if results["marian"]:
        curves["Marian"] = median_curve([measurement["curve"] for measurement in results["marian"]])
    if points := [(results.median(name, "seconds"), results.median(name, "bleu")) for name in runs if results[name]]:
        curves[OURS] = points
    if not curves:
        return
    rows = [[name, f"{seconds:.0f}", f"{score:.1f}"] for name, curve in curves.items() for seconds, score in curve]
    print_table(["", "seconds", "BLEU"], rows)
    if len(curves) == 2:
        print(describe_lead(curves[OURS], curves["Marian"][-1]))
    write_lines(results.path.with_suffix(".csv"), ["trainer,seconds,bleu", *map(",".join, rows)])
    plot.write_text(draw_curves(curves, "Seconds of training", "BLEU, Multi30k de-en test2016"))
    print(f"Points: {results.path.with_suffix('.csv')}\nPlot: {plot}")


def main() -> None:
    """Take the missing measurements, and report."""
    parser = make_parser(__doc__, "multi30k", ["marian", OURS])
    parser.add_argument("--marian-seconds", type=int, default=480, help="Marian's training time (default 480)")
    parser.add_argument("--budgets", type=int, nargs="+", default=[40, 80, 130], help="lit_seq's, in seconds")
    parser.add_argument("--plot", type=Path, help="the SVG file to write (default: beside the measurements)")
    parser.add_argument("--version", default=OURS, help="a commit to measure in the place of this code")
    options = parser.parse_args()
    results = Results("time_to_bleu", options.marian_seconds, options.device, options.precision)
    measure = partial(measure_ours, options, options.version)
    runs = {f"{options.version}, {budget} s": partial(measure, budget) for budget in sorted(options.budgets)}
    contestants = {"marian": partial(measure_marian, options)} if "marian" in options.only else {}
    results.fill(contestants | (runs if OURS in options.only else {}), options.repeats, options.again)
    report(results, list(runs), options.plot or results.path.with_suffix(".svg"))
    print_machine(results, options.device, options.precision)


if __name__ == "__main__":
    main()
