"""What the methods for few pairs gain, each beside plain training.

    python scripts/benchmarks/few_pairs.py --data data --repeats 1 --only tenth/tiny tenth/low-resource

Scores are on the test set, with a beam of 5. The Anki corpora have none, so 1,000 English sentences of each are set
aside. A case that starts from another's model first trains that one.
"""

import json
import random
from argparse import Namespace
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import ours
import sacrebleu
from corpus import read_lines, write_lines
from harness import WORK, Measurement, Results, empty_folder, make_parser, run
from report import print_machine, print_table

FOLDER = WORK / "few-pairs"


class Case(NamedTuple):
    """A run: its corpora in `FOLDER`, direction, minutes and flags, what it starts from, and its test sets."""

    train: str
    direction: str
    minutes: int
    flags: tuple[object, ...] = ("--config=translation/tiny",)
    start: str | None = None
    tests: tuple[str, ...] = ()


_LOW = ("--config=translation/low-resource",)
_MONOLINGUAL = (*_LOW, f"--data.monolingual={FOLDER / 'others.en'}")
_BOTH = ("--config=translation/tiny", "--data.both_ways=true")
_FORGETTING = ("anki-deu de-en", "multi30k de-en")
CASES = {
    "tenth/tiny": Case("tenth", "de-en", 10),
    "tenth/low-resource": Case("tenth", "de-en", 10, _LOW),
    "monolingual/plain": Case("tenth", "de-en", 20, _MONOLINGUAL),
    "monolingual/confidence": Case("tenth", "de-en", 20, (*_MONOLINGUAL, "--model.add_ons+=BackTranslationConfidence")),
    "mafand/low-resource": Case("mafand", "en-yor", 60, _LOW),
    "directions/de-en": Case("multi30k", "de-en", 4, tests=_FORGETTING),
    "directions/en-de": Case("multi30k", "en-de", 4),
    "directions/both": Case("multi30k", "de-en", 8, _BOTH, tests=("multi30k de-en", "multi30k en-de")),
    "extending/parent": Case("anki-deu", "de-en", 5),
    "extending/alone": Case("anki-cmn", "zh-en", 3),
    "extending/extended": Case("anki-cmn", "zh-en", 3, ("--extend_vocabulary=true",), start="extending/parent"),
    "fine-tuning/mixed": Case("anki-deu multi30k", "de-en", 3, (), start="directions/de-en", tests=_FORGETTING),
}


def prepare(data: Path) -> None:
    """Write each corpus as `NAME/train.de` and so on."""

    def write(name: str, split: str, languages: tuple[str, str], pairs: Iterable[Iterable[str]]) -> None:
        (FOLDER / name).mkdir(parents=True, exist_ok=True)
        for language, lines in zip(languages, zip(*pairs, strict=True), strict=True):
            write_lines(FOLDER / name / f"{split}.{language}", [" ".join(line.split()) for line in lines])

    for split, multi30k, mafand in (("train",) * 3, ("valid", "val", "dev"), ("test", "test_2016_flickr", "test")):
        pairs = list(zip(*(read_lines(data / "multi30k", f"{multi30k}.{side}") for side in ("de", "en")), strict=True))
        write("multi30k", split, ("de", "en"), pairs)
        write("tenth", split, ("de", "en"), pairs[::10] if split == "train" else pairs)
        if split == "train":
            write_lines(FOLDER / "others.en", [english for row, (_, english) in enumerate(pairs) if row % 10])
        records = [json.loads(line)["translation"] for line in read_lines(data / "mafand-en-yor", f"{mafand}.json")]
        write("mafand", split, ("en", "yor"), [(each["en"], each["yor"]) for each in records])

    anki = {
        language: [line.split("\t")[1::-1] for line in read_lines(data / f"anki-{name}", f"{name}.txt") if line]
        for language, name in (("de", "deu"), ("zh", "cmn"))
    }
    held: set[str] = set()
    for language, name, size in (("zh", "anki-cmn", 3000), ("de", "anki-deu", None)):
        pairs = random.Random(0).sample(anki[language], len(anki[language]))
        first = list({english: (other, english) for other, english in pairs}.values())
        held |= {english for _, english in first[:1500]}  # the parent must not have seen the child's references
        write(name, "test", (language, "en"), first[:1000])
        write(name, "valid", (language, "en"), first[1000:1500])
        write(name, "train", (language, "en"), [pair for pair in pairs if pair[1] not in held][:size])


def measure(options: Namespace, name: str, seed: int) -> Measurement:
    """Train one case, and score its best checkpoint."""
    case, folder = CASES[name], empty_folder(f"few-{name}-{seed}")
    (source, target), corpora = case.direction.split("-"), case.train.split()
    flags = [*case.flags, *ours.time_budget(round(60 * case.minutes * options.scale)), f"--seed_everything={seed}"]
    if case.start:
        if not (start := WORK / "runs" / f"few-{case.start}-{seed}" / "run").exists():
            measure(options, case.start, seed)
        flags.append(f"--init_from={start}")
    valid = {each: str(FOLDER / each / "valid") for each in corpora}
    flags += [f"--data.train={json.dumps([str(FOLDER / each / 'train') for each in corpora])}"]
    flags += [f"--data.valid={json.dumps(valid) if len(valid) > 1 else valid[case.train]}"]
    flags += [f"--data.source={source}", f"--data.target={target}", f"--trainer.accelerator={options.device}"]
    variables = {"LIT_SEQ_CACHE": str(WORK / "cache")}
    command = [*ours.COMMAND, "fit", *flags, f"--trainer.precision={options.precision}", "--out", folder / "run"]
    found = run(command, folder / "log.txt", variables).usage() | {"steps": ours.intervals(folder)[-1].step}
    for test in case.tests or [f"{case.train} {case.direction}"]:
        corpus, (source, target) = test.split()[0], test.split()[1].split("-")
        files = ["-i", FOLDER / corpus / f"test.{source}", "-o", folder / "output"]
        run([*ours.COMMAND, "translate", folder / "run", *files, "--to", target], folder / "translate.log", variables)
        texts = read_lines(folder, "output"), [read_lines(FOLDER / corpus, f"test.{target}")]
        found |= {
            f"{test} BLEU": sacrebleu.corpus_bleu(*texts).score,
            f"{test} chrF": sacrebleu.corpus_chrf(*texts).score,
        }
    return found


def main() -> None:
    """Take the missing measurements, and report."""
    parser = make_parser(__doc__, "", list(CASES))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every budget")
    options = parser.parse_args()
    if not (FOLDER / "anki-deu" / "train.en").exists():
        prepare(options.data)
    results = Results("few_pairs", options.scale, options.device, options.precision)
    results.fill({name: partial(measure, options, name) for name in options.only}, options.repeats, options.again)
    rows = [
        [name, score, f"{results.median(name, score):.1f}", " / ".join(f"{each[score]:.1f}" for each in results[name])]
        for name in CASES
        for score in (results[name] or [{}])[0]
        if score.endswith(("BLEU", "chrF"))
    ]
    print_table(["", "score", "median", "each run"], rows)
    print_machine(results, options.device, options.precision)


if __name__ == "__main__":
    main()
