"""`translation/auto` on real languages: the table of docs/benchmarks.md.

A case is given only its data and its budget. Its test sets are translated with the model's default search.
"""

import argparse
import json
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import ours
from corpus import find
from harness import CORES, Measurement, Results, empty_folder, make_parser


class Pair(NamedTuple):
    """A language pair: the prefixes or the tables of its splits, under the folder of all corpora."""

    source: str | None
    target: str | None
    train: str
    valid: str
    test: str


class Case(NamedTuple):
    """A run. `scored` is how many of its `pairs` are tested."""

    pairs: Sequence[Pair]
    seconds: int
    scored: int = 1
    recipe: str = "auto"


def _americas(language: str) -> Pair:
    return Pair("es", language, *(f"americasnlp/{language}/{split}" for split in ("train", "dev", "test")))


def _pronunciation(language: str) -> Pair:
    return Pair(None, None, *(f"sigmorphon-g2p/{language}_{split}.tsv" for split in ("train", "dev", "test")))


AMERICAS = ("aym", "bzd", "gn", "nah", "oto")
UPPER_SORBIAN = Pair("hsb", "de", "sorbian/train.hsb-de", "sorbian/devel.hsb-de", "sorbian/devel_test.hsb-de")
LOWER_SORBIAN = Pair("dsb", "de", "sorbian/40194_train_dsb_de", "sorbian/devel.dsb-de", "sorbian/devel_test.dsb-de")
YORUBA = Pair("en", "yor", *(f"mafand-en-yor/{split}.json" for split in ("train", "dev", "test")))
MULTI30K = Pair("de", "en", "multi30k/train", "multi30k/val", "multi30k/test_2016_flickr")
CASES = {
    "sorbian": Case([UPPER_SORBIAN], 30 * 60),
    "both-sorbians": Case([UPPER_SORBIAN, LOWER_SORBIAN], 60 * 60),
    "americas": Case([_americas(language) for language in AMERICAS], 45 * 60, scored=5),
    "aym": Case([_americas("aym")], 6 * 60),
    "bzd": Case([_americas("bzd")], 6 * 60),
    "yoruba": Case([YORUBA], 45 * 60),
    **{language: Case([_pronunciation(language)], 90) for language in ("ice", "gre", "rum", "dut")},
    "multi30k": Case([MULTI30K], 5 * 60),
    "multi30k-tiny": Case([MULTI30K], 5 * 60, recipe="tiny"),
}


def locate(data: Path, name: str) -> str:
    """Return a prefix, or a table that may be compressed."""
    return str(find(data, name) if name.endswith((".tsv", ".json")) else data / name)


def data_flags(pairs: Sequence[Pair], data: Path, scored: int = 0) -> list[object]:
    """Return the flags that name one language pair or several, with the test sets of the first `scored`."""
    entries = []
    for number, pair in enumerate(pairs):
        splits = ["train", "valid", "test"] if number < scored else ["train", "valid"]
        files = {split: locate(data, getattr(pair, split)) for split in splits}
        entries.append({"source": pair.source, "target": pair.target, **files})
    if len(entries) > 1:
        return [f"--data.pairs={json.dumps(entries)}"]
    return [f"--data.{name}={value}" for name, value in entries[0].items() if value]


def measure(name: str, options: argparse.Namespace, seed: int) -> Measurement:
    """Train a case, and return its test scores. Those of several languages are means."""
    case, folder = CASES[name], empty_folder(f"languages-{name}")
    budget = ours.time_budget(round(case.seconds * options.scale))
    flags = ["--config", f"translation/{case.recipe}", *data_flags(case.pairs, options.data, case.scored), *budget]
    module = "cpu_clock" if options.one_core else "lit_seq"
    process = ours.fit(flags, {}, folder, options.device, options.precision, seed, module=module)
    scores = ours.scores(folder / "run", ["test"], folder)
    return process.usage() | scores | {"steps": ours.intervals(folder)[-1].step}


def main() -> None:
    """Run the cases that have no result yet, and print the table."""
    parser = make_parser(__doc__, "", list(CASES))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies each budget")
    parser.add_argument("--one-core", action="store_true", help="train on one core, and count the budget in CPU time")
    parser.set_defaults(repeats=1)
    options = parser.parse_args()
    if options.one_core:
        os.environ.update(OMP_NUM_THREADS="1", LOKY_MAX_CPU_COUNT="1")
    results = Results("languages", options.device, options.precision, 1 if options.one_core else CORES, options.scale)
    results.fill({name: partial(measure, name, options) for name in options.only}, options.repeats, options.again)
    print("| Case | Minutes | Steps | BLEU | chrF | Word error rate |\n| --- | ---: | ---: | ---: | ---: | ---: |")
    for name in filter(results.__getitem__, CASES):
        steps, bleu, chrf, exact = (
            fmean(run[key] for run in results[name]) for key in ("steps", "bleu", "chrf", "exact")
        )
        minutes = CASES[name].seconds * options.scale / 60
        print(f"| `{name}` | {minutes:.3g} | {steps:,.0f} | {bleu:.1f} | {chrf:.1f} | {100 - 100 * exact:.0f} |")


if __name__ == "__main__":
    main()
