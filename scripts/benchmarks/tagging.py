"""A language model and a tagger trained together on CoNLL-2000.

    python scripts/benchmarks/tagging.py --data data/conll2000

The baseline gives each word its commonest tag in training, and an unknown word the commonest of all.
"""

import argparse
import shutil
from collections import Counter, defaultdict
from pathlib import Path

import ours
from corpus import find, read_lines
from harness import empty_folder
from report import print_table

COLUMNS = {"part of speech": 2, "chunk": 3}


def baseline(data: Path, column: int) -> float:
    """Return the baseline's accuracy on the test set."""
    train, test = ([line.split() for line in read_lines(data, f"{split}.txt") if line] for split in ("train", "test"))
    tags = defaultdict(Counter)
    for row in train:
        tags[row[0]][row[column - 1]] += 1
    overall = Counter(row[column - 1] for row in train)
    return sum(tags.get(row[0], overall).most_common(1)[0][0] == row[column - 1] for row in test) / len(test)


def main() -> None:
    """Train and score a model for each column."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default="data/conll2000", help="the folder of train.txt and test.txt")
    parser.add_argument("--steps", type=int, default=300, help="the budget (default 300)")
    options, rows = parser.parse_args(), []
    for name, column in COLUMNS.items():
        folder = empty_folder(f"tagging-{column}")
        flags = ["--config", "lm/tiny", "--data.tokenizer", "SentencePiece", "--data.tokenizer.size", 2000]
        flags += ["--model.add_ons+=Tagging", "--model.add_ons.column", column, "--trainer.max_steps", options.steps]
        for split in ("train", "test"):
            source = find(options.data, f"{split}.txt")
            file = shutil.copy(source, folder / source.name.replace(".txt", ".conll"))  # so that its text is read
            flags += [f"--data.{split}", file, f"--model.add_ons.{split}", file]
        ours.fit(flags, {}, folder, "auto", "32-true", seed=1)
        scores = ours.scores(folder / "run", ["test"], folder)
        accuracies = (f"{value:.1%}" for value in (scores["tag_accuracy"], baseline(options.data, column)))
        rows.append([name, *accuracies, f"{scores['perplexity']:.1f}"])
    print_table(["", "accuracy", "baseline", "perplexity of a piece"], rows)


if __name__ == "__main__":
    main()
