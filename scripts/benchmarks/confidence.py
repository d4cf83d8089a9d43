"""How well a translator's confidence, and its beam score, predict each sentence's chrF (Pearson).

python scripts/benchmarks/confidence.py runs/de-en data/multi30k/test_2016_flickr de en
"""

import statistics
import sys

import sacrebleu

import lit_seq
from lit_seq.readers.corpus import open_pairs


def main(model: str, corpus: str, source: str, target: str) -> None:
    """Translate, and print the correlations."""
    rows = list(open_pairs(corpus, source, target)[0])
    found = lit_seq.load(model).search([row.source for row in rows], confidence=True)
    chrf = [sacrebleu.sentence_chrf(each["text"], row.targets).score for each, row in zip(found, rows, strict=True)]
    for name in ("confidence", "score"):
        print(f"{name:12}{statistics.correlation([each[name] for each in found], chrf):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
