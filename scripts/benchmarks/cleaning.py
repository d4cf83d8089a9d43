"""What `lit-seq clean` removes from spoiled corpora, what it costs, and what it does for BLEU.

    python scripts/benchmarks/cleaning.py --data data

`--data` holds the folders multi30k, mafand-en-yor, anki-cmn and pontoon-tmx. Lines in another language come from the
Yorùbá and the Valencian there. The `bleu-` runs train the default translator on Multi30k de-en as it is, with 40%
spoiled, and cleaned after that; BLEU is cased sacreBLEU on test2016 with a beam of 5.
"""

from argparse import Namespace
from collections import Counter
from functools import partial
from pathlib import Path

import ours
from corpus import SOURCE, TARGET, TRAIN, read_lines, write_lines
from harness import Measurement, Results, empty_folder, make_parser, run
from report import print_machine, print_medians, print_table
from spoiling import KINDS, Pair, spoil
from time_to_bleu import bleu

from lit_seq.readers.corpus import open_pairs

CORPORA = {
    "multi30k": ("multi30k/train", SOURCE, TARGET),
    "yoruba": ("mafand-en-yor/train.json", "en", "yor"),
    "mandarin": ("anki-cmn/cmn.txt", "en", "cmn"),
    "valencian": ("pontoon-tmx/ca-valencia_pontoon.tmx", "en", "ca"),
}
CASES = {  # the corpus, the share spoiled, and how many times its size
    "multi30k-0": ("multi30k", 0.0, 1),
    "multi30k-10": ("multi30k", 0.1, 1),
    "multi30k-40": ("multi30k", 0.4, 1),
    "multi30k-10-tenfold": ("multi30k", 0.1, 10),
    "yoruba-0": ("yoruba", 0.0, 1),
    "yoruba-20": ("yoruba", 0.2, 1),
    "mandarin-0": ("mandarin", 0.0, 1),
    "mandarin-20": ("mandarin", 0.2, 1),
}
TRANSLATORS = ("bleu-original", "bleu-spoiled", "bleu-cleaned")


def read_pairs(data: Path, corpus: str) -> list[Pair]:
    """Return the pairs of one of `CORPORA`."""
    name, source, target = CORPORA[corpus]
    return [(row.source, row.targets[0]) for row in open_pairs(data / name, source, target)[0]]


def write_spoiled(data: Path, case: str, seed: int, prefix: Path) -> list[str | None]:
    """Write the corpus of one of `CASES`, and return how each pair is spoiled."""
    corpus, share, times = CASES[case]
    foreign = [target for other in ("yoruba", "valencian") if other != corpus for _, target in read_pairs(data, other)]
    pairs, kinds = spoil(read_pairs(data, corpus), share, list(filter(None, foreign)), seed)
    for side, extension in enumerate((SOURCE, TARGET)):  # a number on the source keeps each copy from being a duplicate
        lines = [f"{copy} {pair[side]}" if copy and not side else pair[side] for copy in range(times) for pair in pairs]
        write_lines(Path(f"{prefix}.{extension}"), lines)
    return kinds * times


def clean(corpus: Path, out: Path) -> Measurement:
    """Run `lit-seq clean`, and return what it used."""
    flags = ["--source", SOURCE, "--target", TARGET, "--out", out]
    return run([*ours.COMMAND, "clean", corpus, *flags], out.with_name("clean.log")).usage()


def measure_cleaning(options: Namespace, case: str, seed: int) -> Measurement:
    """Spoil a corpus, clean it, and count the errors."""
    folder = empty_folder(f"cleaning-{case}")
    kinds = write_spoiled(options.data, case, seed, folder / "spoiled")
    usage = clean(folder / "spoiled", folder / "cleaned")
    rejected = [int(row.partition("\t")[0]) for row in read_lines(folder, "cleaned.rejected.tsv") if row]
    present, removed = Counter(kinds), Counter(kinds[line - 1] for line in rejected)
    figures = {"pairs": len(kinds), "good kept": 100 - 100 * removed.pop(None, 0) / present.pop(None)}
    if present:
        figures["bad removed"] = 100 * removed.total() / present.total()
    return figures | {kind: 100 * removed[kind] / count for kind, count in present.items()} | usage


def measure_bleu(options: Namespace, name: str, seed: int) -> Measurement:
    """Train a translator on one version of Multi30k."""
    folder, data = empty_folder(f"cleaning-{name}"), options.data / "multi30k"
    write_spoiled(options.data, "multi30k-40", seed, folder / "spoiled")
    if name == "bleu-cleaned":
        clean(folder / "spoiled", folder / "cleaned")
    train = data / TRAIN if name == "bleu-original" else folder / name.removeprefix("bleu-")
    flags = [*ours.translation(data), "--data.train", train, *ours.time_budget(options.seconds)]
    process = ours.fit(flags, {}, folder, options.device, options.precision, seed)
    return {"bleu": bleu(ours.translate_test_set(folder, data), data)} | process.usage()


def main() -> None:
    """Take the missing measurements, and report."""
    parser = make_parser(__doc__, "", [*CASES, *TRANSLATORS])
    parser.add_argument("--seconds", type=int, default=300, help="each translator's budget (default 300)")
    options = parser.parse_args()
    results = Results("cleaning", options.device, options.precision, options.seconds)
    measures = {
        name: partial(measure_cleaning if name in CASES else measure_bleu, options, name) for name in options.only
    }
    results.fill(measures, options.repeats, options.again)

    columns = {
        "pairs": 0,
        "good kept": 2,
        "bad removed": 2,
        **dict.fromkeys(KINDS, 1),
        "wall_seconds": 1,
        "peak_mib": 0,
    }
    rows = [
        [
            case,
            *(
                f"{results.median(case, key):,.{digits}f}" if key in results[case][0] else ""
                for key, digits in columns.items()
            ),
        ]
        for case in CASES
        if results[case]
    ]
    print_table(["", *columns], rows)
    print_medians(results, TRANSLATORS, "bleu", "BLEU", digits=1)
    print_machine(results, options.device, options.precision)


if __name__ == "__main__":
    main()
