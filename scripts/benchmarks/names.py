"""How many real names, none of them in its training text, a Multi30k model keeps letter for letter.

python scripts/benchmarks/names.py runs/de-en data/multi30k data/ntrex --split test

Each name replaces the subject of one sentence, such as `Ein Mann`. The names are the words that NTREX's English, German
and French lines spell alike, and never in lower case: people and places, and a few firms. Tune with `--split valid`,
which shares neither names nor sentences with `test`.
"""

import argparse
import random
import re
from pathlib import Path

import sacrebleu

import lit_seq
from lit_seq.readers.lines import read_lines

SUBJECTS = {
    "de": re.compile(r"^(?:Ein Mann|Eine Frau|Ein Junge|Ein Mädchen)(?= )"),
    "en": re.compile(r"^A (?:man|woman|boy|girl)(?= )"),
}
PREFIXES = {"valid": "val", "test": "test_2016_flickr"}
WORD = re.compile(r"[^\W\d_]+")
COUNT = 200


def read(folder: Path, pattern: str) -> list[list[str]]:
    """Return the lines of each file that matches, compressed or not."""
    files = sorted(folder.glob(f"{pattern}*"))
    if not files:
        raise SystemExit(f"{folder} has no file {pattern}.")
    return [list(read_lines(file)) for file in files]


def words_of(files: list[list[str]]) -> set[str]:
    return {word for lines in files for line in lines for word in WORD.findall(line)}


def unseen_names(multi30k: Path, ntrex: Path, split: str) -> list[str]:
    """Return the split's names."""
    news = read(ntrex, "newstest2019")
    excluded = words_of(news) | {word.lower() for word in words_of(read(multi30k, "train."))}
    alike = set()
    for lines in zip(*news, strict=True):
        alike |= set.intersection(*(set(WORD.findall(line)) for line in lines))
    names = sorted(word for word in alike if len(word) > 2 and word.istitle() and word.lower() not in excluded)
    random.Random(0).shuffle(names)
    return names[:COUNT] if split == "valid" else names[COUNT : 2 * COUNT]


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a German-English run, checkpoint or export")
    parser.add_argument("multi30k", type=Path)
    parser.add_argument("ntrex", type=Path)
    parser.add_argument("--split", choices=PREFIXES, default="valid")
    parser.add_argument("--show", action="store_true", help="print the translations that lack their name")
    options = parser.parse_args()

    model = lit_seq.load(options.model)
    sources, references = (read(options.multi30k, f"{PREFIXES[options.split]}.{side}")[0] for side in SUBJECTS)
    pairs = zip(sources, references, strict=True)
    pairs = [pair for pair in pairs if SUBJECTS["de"].match(pair[0]) and SUBJECTS["en"].match(pair[1])]
    names = unseen_names(options.multi30k, options.ntrex, options.split)
    named_sources = [SUBJECTS["de"].sub(name, pair[0]) for name, pair in zip(names, pairs, strict=False)]
    named_references = [SUBJECTS["en"].sub(name, pair[1]) for name, pair in zip(names, pairs, strict=False)]

    output = model.translate(named_sources)
    lost = [(name, line) for name, line in zip(names, output, strict=False) if name not in WORD.findall(line)]
    if options.show:
        for name, line in lost:
            print(f"{name}\t{line}")
    print(f"Names kept\t{1 - len(lost) / len(output):.1%} of {len(output)}")
    print(f"Lines with names\t{sacrebleu.corpus_bleu(output, [named_references]).score:.2f} BLEU")
    print(f"Plain lines\t{sacrebleu.corpus_bleu(model.translate(sources), [references]).score:.2f} BLEU")


if __name__ == "__main__":
    main()
