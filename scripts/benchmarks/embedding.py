"""The quality and speed of a sentence embedder trained on the Anki English-German pairs.

    python scripts/benchmarks/embedding.py --data data

`--data` holds the folders anki-deu, tatoeba-retrieval and stsb. No pair that shares a sentence with the Tatoeba test
set is trained on. `mega-batch` and `in-batch` take the same number of steps, and differ only in their negatives.
"""

import sys
from argparse import Namespace
from functools import partial
from pathlib import Path

import ours
from corpus import find, read_lines, write_lines
from harness import WORKERS, Measurement, Results, empty_folder, make_parser, run
from report import print_machine, print_table

AVERAGE = ["--config", "embedding/average"]
STEPS = ["--trainer.max_steps", 1600]
RUNS = {
    "two-minutes": [*AVERAGE, *ours.time_budget(120)],
    "mega-batch": [*AVERAGE, *STEPS],
    "in-batch": [*AVERAGE, *STEPS, "--model.mega_batch", 1],
}
COLUMNS = {
    **{"steps": 0, "retrieval": 2, "pearson": 2, "spearman": 2},
    **{"mining precision": 1, "mining recall": 1, "lines per second": 0, "wall_seconds": 0, "peak_mib": 0},
}


def write_training_pairs(data: Path, prefix: Path) -> None:
    """Write the Anki pairs that share no sentence with the test set."""
    test = {
        line for side in ("deu", "eng") for line in read_lines(data / "tatoeba-retrieval", f"tatoeba.deu-eng.{side}")
    }
    pairs = [pair for line in read_lines(data / "anki-deu", "deu.txt") if test.isdisjoint(pair := line.split("\t"))]
    for side, extension in enumerate(("eng", "deu")):
        write_lines(Path(f"{prefix}.{extension}"), [pair[side] for pair in pairs])


def measure(options: Namespace, name: str, seed: int) -> Measurement:
    """Train an embedder, and test it."""
    folder = empty_folder(f"embedding-{name}")
    write_training_pairs(options.data, folder / "train")
    flags = [*RUNS[name], "--data.train", folder / "train", "--data.source", "eng", "--data.target", "deu"]
    process = ours.fit(flags, {}, folder, options.device, options.precision, seed)
    tests = [options.data / "tatoeba-retrieval" / "tatoeba.deu-eng", find(options.data / "stsb", "sts-test.csv")]
    worker = [
        sys.executable,
        WORKERS / "score_embedder.py",
        folder / "run",
        *tests,
        folder / "train.deu",
        options.device,
    ]
    return {"steps": ours.intervals(folder)[-1].step} | run(worker, folder / "test.log").answer() | process.usage()


def main() -> None:
    """Take the missing measurements, and report."""
    options = make_parser(__doc__, "", list(RUNS)).parse_args()
    results = Results("embedding", options.device, options.precision)
    results.fill({name: partial(measure, options, name) for name in options.only}, options.repeats, options.again)
    rows = [
        [name, *(f"{results.median(name, key):,.{digits}f}" for key, digits in COLUMNS.items())]
        for name in RUNS
        if results[name]
    ]
    print_table(["", *COLUMNS], rows)
    print_machine(results, options.device, options.precision)


if __name__ == "__main__":
    main()
