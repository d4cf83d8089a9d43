"""Test scores of the default recipes after a time budget, from the commands that a user types.

    python scripts/benchmarks/quality.py --data data --only multi30k ptb

`--data` holds a folder for each corpus. The Anki corpora have no splits, so they are scored on the 1,000 sources that
`fit` holds out, which also choose the checkpoint. BLEU is cased sacreBLEU with a beam of 5.
"""

import re
from argparse import Namespace
from functools import partial
from typing import NamedTuple

import ours
from harness import Measurement, Results, empty_folder, make_parser, run
from report import print_machine, print_medians


class Case(NamedTuple):
    """A recipe, its training, validation and test files, their two sides if they hold pairs, and the budget."""

    recipe: str
    splits: tuple[str, ...]
    sides: tuple[str, ...]
    seconds: int
    flags: tuple[str, ...] = ()


_MULTI30K = ("multi30k/train", "multi30k/val", "multi30k/test_2016_flickr")
_PTB = tuple(f"ptb/ptb.{split}.txt" for split in ("train", "valid", "test"))
_MAFAND = tuple(f"mafand-en-yor/{split}.json" for split in ("train", "dev", "test"))
CASES = {
    "multi30k": Case("translation/tiny", _MULTI30K, ("de", "en"), 300),
    "universal": Case("translation/universal", _MULTI30K, ("de", "en"), 480),
    "universal-fixed": Case("translation/universal", _MULTI30K, ("de", "en"), 480, ("--model.network.halting=null",)),
    "multi30k-tok": Case(
        "translation/multi30k", tuple(split.replace("/", "-tok/") for split in _MULTI30K), ("en", "de"), 5400
    ),
    "ptb": Case("lm/tiny", _PTB, (), 300),
    **{
        f"ptb-{name}": Case(f"lm/{name}", _PTB, (), 90)
        for name in ("tiny", "lstm", "gru", "awd-lstm", "qrnn", "relational", "transformer")
    },
    "anki-deu": Case("translation/tiny", ("anki-deu/deu.txt",), ("1", "2"), 120),
    "anki-cmn": Case("translation/tiny", ("anki-cmn/cmn.txt",), ("2", "1"), 120),
    "mafand-10-minutes": Case("translation/tiny", _MAFAND, ("en", "yor"), 600),
    "mafand-1-hour": Case("translation/tiny", _MAFAND, ("en", "yor"), 3600),
}


def measure(options: Namespace, name: str, seed: int) -> Measurement:
    """Train one case, and score its best checkpoint."""
    case, folder = CASES[name], empty_folder(f"quality-{name}")
    splits = {split: options.data / path for split, path in zip(("train", "valid", "test"), case.splits, strict=False)}
    data = {
        f"data.{key}": value for key, value in [*splits.items(), *zip(("source", "target"), case.sides, strict=False)]
    }
    flags = ["--config", case.recipe, *case.flags, *ours.time_budget(case.seconds)]
    process = ours.fit(flags, data, folder, options.device, options.precision, seed)

    command = ["test"] if "test" in splits else ["validate", "--model.valid_beam=5"]
    scoring = run(
        [*ours.COMMAND, *command, "--ckpt_path", folder / "run", "--trainer.devices=1"], folder / "scores.txt"
    )
    table = re.findall(r"(?:test|val)_(\w+)\W+([\d.]+)", "".join(line for _, line in scoring.lines))
    scores = {score: float(value) for score, value in table}
    steps = ours.intervals(folder)
    work = {
        "steps": steps[-1].step,
        "tokens_per_second": sum(each.tokens for each in steps) / sum(each.seconds for each in steps),
    }
    return {"score": scores["bleu" if case.sides else "perplexity"]} | scores | work | process.usage()


def main() -> None:
    """Take the missing measurements, and report."""
    options = make_parser(__doc__, "", list(CASES)).parse_args()
    results = Results("quality", options.device, options.precision)
    results.fill({name: partial(measure, options, name) for name in options.only}, options.repeats, options.again)
    print_medians(results, list(CASES), "score", "BLEU or perplexity", digits=1)
    print_machine(results, options.device, options.precision)


if __name__ == "__main__":
    main()
