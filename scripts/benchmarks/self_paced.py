"""Self-paced training beside plain training, at equal time, on clean, spoiled and really noisy corpora.

    OMP_NUM_THREADS=1 python scripts/benchmarks/self_paced.py --data data

`--data` holds the folders multi30k, sorbian and americasnlp. A row is CORPUS/NOISE/METHOD/SEED. Finished runs are kept,
so the study can be stopped and started again, and `--only` takes patterns such as 'multi30k/mixed/*'.
The noise `mixed` spoils 40% of the targets, in five ways, and `swapped` spoils 40% in one. The method `good` is plain
training on the unspoiled pairs alone. Scores are on the test set, cased, with a beam of 5.
"""

import argparse
import csv
import fnmatch
from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import ours
import sacrebleu
from corpus import find, read_lines, write_lines
from harness import WORKERS, Measurement, Results, empty_folder, make_parser, run
from report import print_machine, print_table
from spoiling import MIXED, Pair, spoil_targets


class Corpus(NamedTuple):
    """A corpus's folder, its languages, and the prefixes of its splits."""

    folder: str
    source: str
    target: str
    train: str
    valid: str
    test: str


CORPORA = {
    "multi30k": Corpus("multi30k", "de", "en", "train", "val", "test_2016_flickr"),
    "sorbian": Corpus("sorbian", "hsb", "de", "train.hsb-de", "devel.hsb-de", "devel_test.hsb-de"),
    "guarani": Corpus("americasnlp/gn", "es", "gn", "train", "dev", "test"),
}
NOISE = {"none": (), "mixed": MIXED, "swapped": ("swapped",)}
SPOILED_SHARE = 0.4
PLAIN = ["--config", "translation/tiny"]
PACED = ["--config", "translation/self-paced"]
METHODS = {
    "plain": PLAIN,
    "good": PLAIN,
    "cleaned": PLAIN,
    "confidence": PACED,
    "one-pass": [*PACED, "--model.pacing", "one_pass.OnePassPacing", "--import", "one_pass"],
    "selective": [*PACED, "--model.pacing", "SelectivePacing"],
}
ROWS = [
    *(f"multi30k/mixed/{method}/{seed}" for seed in (1, 2, 3) for method in ("good", "confidence")),
    *(f"multi30k/mixed/{method}/1" for method in ("plain", "one-pass", "cleaned")),
    *(f"sorbian/mixed/{method}/1" for method in ("good", "confidence")),
    *(f"multi30k/swapped/{method}/1" for method in ("selective", "confidence")),
    *(f"multi30k/none/{method}/{seed}" for seed in (1, 2, 3) for method in ("plain", "confidence")),
    *(f"guarani/none/{method}/1" for method in ("plain", "confidence")),
]


def read_pairs(data: Path, corpus: Corpus, split: str) -> list[Pair]:
    """Return the pairs of the split with this prefix."""
    sides = (read_lines(data / corpus.folder, f"{split}.{language}") for language in (corpus.source, corpus.target))
    return list(zip(*sides, strict=True))


def write_corpus(data: Path, corpus: Corpus, noise: str, only_good: bool, prefix: Path) -> list[str | None]:
    """Write the training pairs, and return how each is spoiled. The same ones are spoiled for every seed."""
    spanish = [line for line in read_lines(data / "americasnlp" / "gn", "train.es") if line.strip()]
    pairs, kinds = spoil_targets(read_pairs(data, corpus, corpus.train), SPOILED_SHARE, NOISE[noise], spanish)
    if only_good:
        pairs = [pair for pair, kind in zip(pairs, kinds, strict=True) if kind is None]
    write_lines(prefix.with_suffix(f".{corpus.source}"), [source for source, _ in pairs])
    write_lines(prefix.with_suffix(f".{corpus.target}"), [target for _, target in pairs])
    return kinds


def detection(table: Path, kinds: list[str | None]) -> Measurement:
    """Return, from a run's `pairs.tsv`, the AUROC of confidence for each kind of fault, and the shares in use."""
    with table.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    found = np.array([kinds[int(row["line"]) - 1] or "good" for row in rows])
    confidence = np.array([float(row["confidence"] or 0.5) for row in rows])
    in_use = np.array([float(row["weight"]) > 0 for row in rows])
    good = np.sort(confidence[found == "good"])
    figures = {"in_use": in_use.mean(), "good_in_use": in_use[found == "good"].mean()}
    for kind in sorted(set(found) - {"good"}):
        below = sum(np.searchsorted(good, confidence[found == kind], side) for side in ("left", "right")) / 2
        figures[f"auroc_{kind}"] = 1 - below.mean() / len(good)
    return figures


def measure(options: Namespace, row: str) -> Measurement:
    """Train and score one run. The time of `clean`, and of `SelectivePacing`'s first scoring, comes off the budget."""
    name, noise, method, seed = row.split("/")
    corpus = CORPORA[name]
    folder = empty_folder(f"self-paced-{row.replace('/', '-')}")
    kinds = write_corpus(options.data, corpus, noise, method == "good", folder / "train")
    train = folder / "train"
    seconds = options.seconds
    if method in ("cleaned", "selective"):  # both score the pairs in the same way
        sides = ["--source", corpus.source, "--target", corpus.target]
        cleaning = run([*ours.COMMAND, "clean", train, *sides, "--out", folder / "cleaned"], folder / "clean.log")
        seconds -= round(cleaning.seconds * (cleaning.cpu_share if options.cpu_clock else 1))
    if method == "cleaned":
        train = folder / "cleaned"

    flags = [*METHODS[method], *ours.time_budget(seconds), "--data.train", train]
    flags += ["--data.valid", options.data / corpus.folder / corpus.valid]
    flags += ["--data.source", corpus.source, "--data.target", corpus.target]
    module = "cpu_clock" if options.cpu_clock else "lit_seq"
    process = ours.fit(flags, {}, folder, options.device, options.precision, int(seed), module=module)
    with (folder / "run" / "metrics.csv").open() as file:
        last = [line for line in csv.DictReader(file) if line["val_bleu"]][-1]
    figures = {"steps": int(last["step"]), "seconds": seconds, "val_bleu": float(last["val_bleu"])}

    sources = find(options.data / corpus.folder, f"{corpus.test}.{corpus.source}")
    files = ["--import", WORKERS / "one_pass.py", "-i", sources, "-o", folder / "test.txt"]
    run([*ours.COMMAND, "translate", folder / "run", *files], folder / "test.log")
    lines = read_lines(folder, "test.txt")
    references = [[target for _, target in read_pairs(options.data, corpus, corpus.test)]]
    figures["bleu"] = sacrebleu.corpus_bleu(lines, references).score
    figures["chrf"] = sacrebleu.corpus_chrf(lines, references).score
    if (folder / "run" / "pairs.tsv").exists():
        figures |= detection(folder / "run" / "pairs.tsv", kinds)
    return figures | process.usage()


def report(results: Results) -> None:
    """Print the scores, and how well each kind of fault was found."""
    runs = {row: results[row][0] for row in ROWS if results[row]}
    scores = [[row, f"{run['bleu']:.1f}", f"{run['chrf']:.1f}", f"{run['steps']:,}"] for row, run in runs.items()]
    print_table(["", "BLEU", "chrF", "steps"], scores)
    keys = ["in_use", "good_in_use", *(f"auroc_{kind}" for kind in MIXED)]
    paced = {row: run for row, run in runs.items() if "in_use" in run}
    found = [[row, *(f"{run[key]:.3f}" if key in run else "" for key in keys)] for row, run in paced.items()]
    print_table(["", *keys], found)


def main() -> None:
    """Take the missing measurements, and report."""
    parser = argparse.ArgumentParser(
        parents=[make_parser(None, "", [])], conflict_handler="resolve", description=__doc__
    )
    parser.add_argument("--only", nargs="*", default=["*"], metavar="ROW", help="run only these; with none, report")
    parser.add_argument("--seconds", type=int, default=480, help="the budget of each run (default 480)")
    parser.add_argument("--cpu-clock", action="store_true", help="count a one-thread run's CPU time, on a busy machine")
    options = parser.parse_args()
    results = Results("self_paced", options.seconds, options.device, options.precision)
    for row in ROWS:
        if any(fnmatch.fnmatch(row, pattern) for pattern in options.only) and (options.again or not results[row]):
            results.kept.pop(row, None)
            results.add(row, measure(options, row))
    report(results)
    print_machine(results, options.device, options.precision)


if __name__ == "__main__":
    main()
