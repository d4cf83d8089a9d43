"""The sweep that `translation/auto` is fitted to: short runs on one core, scored on validation data.

Each row of sweep.csv is a run. Add rows without scores, and this script fills them in. The budget is CPU time, and
the scores are those of greedy search.
"""

import csv
import os
import re
import shlex
from collections import Counter
from pathlib import Path

import ours
from corpus import read_lines
from harness import HERE, WORK, empty_folder, make_parser
from languages import CASES, Pair, data_flags

TABLE = HERE / "sweep.csv"
SCORES = ("step", "epoch", "val_loss", "val_bleu", "val_chrf", "val_exact")
MADE = WORK / "sweep"


def write(name: str, header: tuple[str, ...], pairs: list[tuple[str, str]]) -> Path:
    """Write pairs as a table, and return its path."""
    MADE.mkdir(parents=True, exist_ok=True)
    rows = ["\t".join(text.replace("\t", " ") for text in pair) for pair in [header, *pairs] if pair]
    (path := MADE / f"{name}.tsv").write_text("\n".join(rows) + "\n", "utf-8")
    return path


def sorbian(data: Path, split: str) -> list[tuple[str, str]]:
    """Return the pairs of a split of Upper Sorbian."""
    return list(zip(*(read_lines(data / "sorbian", f"{split}.hsb-de.{side}") for side in ("hsb", "de")), strict=True))


def generated_dictionary(pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Return each source word with the target word that it mostly occurs with, both in their usual case."""
    from lit_seq.translation.text.augmentation import Lexicon

    spellings = []
    for side in zip(*pairs, strict=True):
        counts = Counter(word for line in side for word in re.findall(r"[\w-]+", line)[1:])
        spellings.append({word.lower(): word for word, _ in reversed(counts.most_common())})
    entries = []
    for source, dice in Lexicon.measure(pairs).dice.items():
        if dice[target := max(dice, key=dice.__getitem__)] >= 0.3:
            entries.append((spellings[0].get(source, source), spellings[1].get(target, target)))
    return entries


def corpus_flags(name: str, data: Path) -> list[object]:
    """Return the flags of a case of languages.py, or of a smaller corpus that is made from one."""
    if name in CASES:
        return data_flags(CASES[name].pairs, data)
    if name == "dut-800":  # as small as the other word lists, with ten times their validation words
        words = [tuple(line.split("\t")) for line in read_lines(data / "sigmorphon-g2p", "dut_train.tsv")]
        return data_flags([CASES["dut"].pairs[0]._replace(train=str(write(name, (), words[2::10])))], data)
    pairs, languages = sorbian(data, "train"), ("hsb", "de")
    if name == "sorbian-15000":
        kept, held_out = pairs[3::4], sorbian(data, "devel")[1::2]
    elif name in ("sorbian-5000", "sorbian-5000-dictionary"):
        kept, held_out = pairs[2::12], sorbian(data, "devel")[::2]
    else:
        raise SystemExit(f"{TABLE} names an unknown corpus, {name}.")
    train, valid = write("train", languages, kept), write("valid", languages, held_out)
    flags = data_flags([Pair(*languages, str(train), str(valid), "")], data)
    if name == "sorbian-5000-dictionary":
        others = [pair for number, pair in enumerate(pairs) if number % 12 != 2][::2]
        return [*flags, f"--data.train=[{train}, {write('dictionary', languages, generated_dictionary(others))}]"]
    return flags


def main() -> None:
    """Run the rows that have no scores yet."""
    options = make_parser(__doc__, "", []).parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    with TABLE.open(newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        if row["step"]:
            continue
        flags = ["--config", f"translation/{row['recipe']}", *corpus_flags(row["corpus"], options.data)]
        flags += [*ours.time_budget(int(row["seconds"])), *shlex.split(row["flags"])]
        settings = {"trainer.val_check_interval": 10**6, "model.schedule.passes": 10**4}
        ours.fit(flags, settings, folder := empty_folder("sweep"), "cpu", options.precision, 1, module="cpu_clock")
        with (folder / "run" / "metrics.csv").open(newline="") as file:
            *_, last = csv.DictReader(file)
        row.update({name: f"{float(last[name]):.4g}" for name in SCORES})
        with TABLE.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(row), lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)


if __name__ == "__main__":
    main()
