"""What averaging, an ensemble and minimum Bayes risk each add to a beam of 5.

    python scripts/benchmarks/combining.py runs/a runs/b --source test.de --reference test.en

The first run is the baseline, and must have kept several checkpoints. The others join it in the ensemble.
"""

import argparse
from pathlib import Path

import ours
from harness import empty_folder, run


def main() -> None:
    """Translate in each way, and compare the results."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--source", required=True, type=Path)
    parser.add_argument("--reference", required=True, type=Path)
    parser.add_argument("--bleu-tokenizer", default="13a")
    parser.add_argument("--draws", type=int, default=32, help="for minimum Bayes risk (default 32)")
    options, folder = parser.parse_args(), empty_folder("combining")
    first, log = options.runs[0], folder / "log.txt"
    run([*ours.COMMAND, "average", first, "--out", folder / "average.ckpt"], log)
    ways = {
        "beam": [first],
        "average": [folder / "average.ckpt"],
        "ensemble": options.runs,
        "mbr": [first, "--mbr", options.draws, "--top-p", 0.9],
    }
    for name, arguments in ways.items():
        process = run([*ours.COMMAND, "translate", *arguments, "-i", options.source, "-o", folder / name], log)
        print(f"{name}: {process.seconds:.0f} seconds")
    flags = ["--reference", options.reference, "--bleu-tokenizer", options.bleu_tokenizer]
    table = run([*ours.COMMAND, "compare", *(folder / name for name in ways), *flags], log)
    print("".join(line for _, line in table.lines))


if __name__ == "__main__":
    main()
