"""Exact match of `translation/characters`: on English inflection beside yoyodyne, and on generated tasks.

    python scripts/benchmarks/strings.py --data data/ud-english-ewt --repeats 1 --only 'inflection/lit_seq' addition

The inflections are the treebank's nouns, verbs, adjectives and adverbs, in lower case and without typos. Each lemma and
set of features is taken once, with its commonest form. A lemma is in only one of the three parts. A name that ends in
`-10` has ten minutes for the usual two.
"""

import random
from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import ours
import yoyodyne_peer
from corpus import read_lines, write_lines
from harness import WORK, Measurement, Results, empty_folder, make_parser, run
from report import OURS, print_machine, print_table

FOLDER = WORK / "strings"
SPLITS = ("train", "valid", "test")
_GENERATED = {"train": 100_000, "valid": 500, "test": 2000}
_WORDS = ("--data.tokenizer=Words",)
OWN = {  # the table, the seconds, and the flags
    f"inflection/{OURS}": ("inflection", 120, ("--data.source=[lemma,tags]",)),
    "addition": ("addition", 180, ("--data.source=lemma",)),
    "sorting": ("sorting", 180, ("--data.source=lemma",)),
    "factors/with": ("factors", 30, ("--data.source=lemma", "--data.factors=tags", *_WORDS)),
    "factors/without": ("factors", 30, ("--data.source=lemma", *_WORDS)),
}
CASES = [*OWN, *(f"inflection/{name}{longer}" for longer in ("", "-10") for name in yoyodyne_peer.ARCHITECTURES)]

Row = tuple[str, str, str]


def _addition(draw: random.Random) -> Row:
    first, second = draw.randrange(1000, 10_000), draw.randrange(1000, 10_000)
    return f"{first}+{second}", str(first + second), "-"


def _sorting(draw: random.Random) -> Row:
    letters = draw.choices("abcdefghijklmnopqrstuvwxyz", k=10)
    return "".join(letters), "".join(sorted(letters)), "-"


def _marked_word(draw: random.Random) -> Row:
    """Five words, of which a factor marks the one to write. Chance is a fifth."""
    words, place = [f"w{number}" for number in draw.sample(range(50), 5)], draw.randrange(5)
    return " ".join(words), words[place], " ".join("YES" if each == place else "NO" for each in range(5))


def _generate(make: Callable[[random.Random], Row]) -> dict[str, list[Row]]:
    draw = random.Random(0)
    rows = iter({row[0]: row for row in (make(draw) for _ in range(110_000))}.values())
    return {split: [next(rows) for _ in range(count)] for split, count in _GENERATED.items()}


def _inflections(data: Path) -> dict[str, list[Row]]:
    forms: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for line in (line for part in ("dev", "test") for line in read_lines(data, f"en_ewt-ud-{part}.conllu")):
        if len(cells := line.split("\t")) == 10 and cells[3] in ("NOUN", "VERB", "ADJ", "ADV"):
            form, lemma, features = cells[1].lower(), cells[2].lower(), cells[5]
            if (
                (form + lemma).isalpha()
                and len(form + lemma) < 60
                and "Typo" not in features
                and "Abbr" not in features
            ):
                forms[lemma, ";".join([cells[3], *features.split("|") * (features != "_")])][form] += 1
    lemmas = sorted({lemma for lemma, _ in forms})
    random.Random(0).shuffle(lemmas)
    part = {lemma: SPLITS[max(0, number % 10 - 7)] for number, lemma in enumerate(lemmas)}
    rows = [(lemma, counts.most_common(1)[0][0], tags) for (lemma, tags), counts in forms.items()]
    return {split: [row for row in rows if part[row[0]] == split] for split in SPLITS}


def prepare(data: Path) -> None:
    """Write each table as `NAME/train.tsv` and so on, and as `train.bare` without its header."""
    tasks = {"addition": _addition, "sorting": _sorting, "factors": _marked_word}
    for name, splits in (
        {name: _generate(make) for name, make in tasks.items()} | {"inflection": _inflections(data)}
    ).items():
        (FOLDER / name).mkdir(parents=True, exist_ok=True)
        for split, rows in splits.items():
            write_lines(FOLDER / name / f"{split}.bare", lines := ["\t".join(row) for row in rows])
            write_lines(FOLDER / name / f"{split}.tsv", ["lemma\tform\ttags", *lines])


def measure(options: Namespace, name: str, seed: int) -> Measurement:
    """Train one case, and score its best checkpoint."""
    folder = empty_folder(f"strings-{name.replace('/', '-')}-{seed}")
    table, seconds, flags = OWN.get(name, ("inflection", 600 if name.endswith("-10") else 120, ()))
    data, budget = FOLDER / table, ours.time_budget(round(seconds * options.scale))
    if name in OWN:
        files = {f"data.{split}": data / f"{split}.tsv" for split in SPLITS[:2]} | {"data.target": "form"}
        ours.fit(
            ["--config=translation/characters", *flags, *budget], files, folder, options.device, options.precision, seed
        )
        column = ["--column=lemma"] * (name not in (f"inflection/{OURS}", "factors/with"))
        for split in SPLITS[1:]:
            command = [*ours.COMMAND, "translate", folder / "run", "-i", data / f"{split}.tsv", "-o", folder / split]
            run([*command, *column], folder / "translate.log")
        outputs = {split: read_lines(folder, split) for split in SPLITS[1:]}
    else:
        outputs = yoyodyne_peer.inflect(name.partition("/")[2].removesuffix("-10"), data, folder, budget, seed)
    forms = {split: [line.split("\t")[1] for line in read_lines(data, f"{split}.bare")] for split in outputs}
    return {split: 100 * sum(map(str.__eq__, outputs[split], right)) / len(right) for split, right in forms.items()}


def main() -> None:
    """Take the missing measurements, and report."""
    parser = make_parser(__doc__, "ud-english-ewt", CASES)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every budget")
    options = parser.parse_args()
    if not (FOLDER / "inflection" / "test.tsv").exists():
        prepare(options.data)
    results = Results("strings", options.scale, options.device, options.precision)
    results.fill({name: partial(measure, options, name) for name in options.only}, options.repeats, options.again)
    rows = [
        [
            name,
            *(f"{results.median(name, split):.1f}" for split in SPLITS[1:]),
            " / ".join(f"{each['test']:.1f}" for each in results[name]),
        ]
        for name in CASES
        if results[name]
    ]
    print_table(["Exact match, %", "validation", "test", "each run"], rows)
    print_machine(results, options.device, options.precision)


if __name__ == "__main__":
    main()
