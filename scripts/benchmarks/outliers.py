"""How well a Penn Treebank model tells web text from its own, before and after exposure to WikiText-2.

    python scripts/benchmarks/outliers.py runs/ptb --data data

Both other corpora are first rewritten as the Penn Treebank was, so that case and punctuation do not give them away.
The outliers are the start of the English Web Treebank's test set, a fifth as many tokens as the test text has.
"""

import argparse
import re
from collections.abc import Iterable
from pathlib import Path

import ours
from corpus import find, read_lines, write_lines
from harness import empty_folder
from report import print_table

INLIERS_PER_OUTLIER = 5
_NUMBER = re.compile(r"%|[\d.,:/-]*\d[\d.,:/-]*")


def as_treebank(words: Iterable[str]) -> str:
    """Lower-case the words, spell each number and percent sign `N`, and leave out punctuation."""
    kept = (word.lower().replace("’", "'") for word in words if re.search(r"[^\W_]|[$%&#]", word))
    return " ".join("N" if _NUMBER.fullmatch(word) else word for word in kept)


def wikitext_sentences(data: Path) -> list[str]:
    """Return WikiText-2's training text, less its headings, with a sentence on each line."""
    paragraphs = (line for line in read_lines(data / "wikitext-2", "wiki.train.tokens") if not line.startswith(" = "))
    joined = (re.sub(r" @([-.,])@ ", r"\1", paragraph).replace("n 't", " n't") for paragraph in paragraphs)
    return [line for text in joined for part in re.split(r" [.?!] ", text) if (line := as_treebank(part.split()))]


def web_sentences(data: Path, tokens: int) -> list[str]:
    """Return the English Web Treebank's test sentences until they hold this many tokens."""
    lines = []
    for block in "\n".join(read_lines(data / "ud-english-ewt", "en_ewt-ud-test.conllu")).split("\n\n"):
        if tokens > 0 and (line := as_treebank(re.findall(r"^\d+\t([^\t]+)", block, re.MULTILINE))):
            lines.append(line)
            tokens -= len(line.split()) + 1
    return lines


def main() -> None:
    """Score the model, fine-tune it, and score it again."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="a word-level model of the Penn Treebank")
    parser.add_argument("--data", type=Path, default="data", help="the folder of the three corpora's folders")
    parser.add_argument("--steps", type=int, default=700, help="of fine-tuning (default 700)")
    parser.add_argument("--lr", type=float, default=0.004, help="its peak learning rate (default 0.004)")
    parser.add_argument("--precision", default="32-true")
    options, folder = parser.parse_args(), empty_folder("outliers")
    train, valid, test = (find(options.data / "ptb", f"ptb.{split}.txt") for split in ("train", "valid", "test"))
    inliers = sum(len(line.split()) + 1 for line in read_lines(test.parent, "ptb.test.txt"))
    write_lines(folder / "exposure.txt", wikitext_sentences(options.data))
    write_lines(folder / "outliers.txt", web_sentences(options.data, inliers // INLIERS_PER_OUTLIER))

    flags = ["--init_from", options.model, "--data.train", train, "--data.valid", valid]
    flags += ["--model.add_ons+=OutlierExposure", "--model.add_ons.text", folder / "exposure.txt"]
    flags += ["--model.optimizer.lr", options.lr, "--model.schedule.warmup", 0.05]
    flags += ["--model.network.dropout_warmup", 0]
    flags += ["--data.random_windows=true", "--data.bptt=70", "--data.batch_size=20"]  # or the state tells them apart
    flags += ["--trainer.max_steps", options.steps, "--trainer.val_check_interval", options.steps]
    ours.fit(flags, {}, folder, "auto", options.precision, seed=1)

    rows = []
    for name, model in {"before": options.model, "after": folder / "run"}.items():
        scores = ours.scores(model, ["test", "--data.test", test, "--data.outliers", folder / "outliers.txt"], folder)
        for kind in ("nll", "uniformity"):
            keys = (*(f"{score}/{kind}" for score in ("auroc", "aupr", "fpr90")), "perplexity")
            rows.append([f"{name}, by {kind}", *(f"{scores[key]:.1f}" for key in keys)])
    print_table(["", "AUROC", "AUPR", "FPR90", "perplexity"], rows)


if __name__ == "__main__":
    main()
