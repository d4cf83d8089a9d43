"""Test scores of the recipes after a budget, from the commands that a user types.

    python scripts/benchmarks/quality.py --data data --only multi30k ptb

`--data` holds a folder for each corpus. A corpus without splits is scored on the part that `fit` holds out, which also
chooses the checkpoint. BLEU is sacreBLEU with a beam of 5. Each run stays in `.benchmarks/runs/quality-CASE/run`.
"""

from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import ours
from harness import Measurement, Results, empty_folder, make_parser
from ours import time_budget
from report import print_machine, print_table


class Corpus(NamedTuple):
    """The training, validation and test files, their two sides if they hold pairs, and the score that counts."""

    splits: tuple[str, ...]
    score: str
    sides: tuple[str, ...] = ()


class Case(NamedTuple):
    """A recipe, its corpus, and its budget with any other flags."""

    recipe: str
    corpus: Corpus
    flags: Sequence[object]


_MULTI30K_FILES = ("train", "val", "test_2016_flickr")
_MULTI30K = Corpus(tuple(f"multi30k/{name}" for name in _MULTI30K_FILES), "bleu", ("de", "en"))
_MULTI30K_TOK = Corpus(tuple(f"multi30k-tok/{name}" for name in _MULTI30K_FILES), "bleu", ("en", "de"))
_MAFAND = Corpus(tuple(f"mafand-en-yor/{name}.json" for name in ("train", "dev", "test")), "bleu", ("en", "yor"))
_PTB = Corpus(tuple(f"ptb/ptb.{name}.txt" for name in ("train", "valid", "test")), "perplexity")
_WIKITEXT = Corpus(tuple(f"wikitext-2/wiki.{name}.tokens" for name in ("train", "valid", "test")), "perplexity")
_SHAKESPEARE = Corpus(("tinyshakespeare/input.txt",), "bits_per_character")
_SHORT_RUN = ("--model.network.layers=1", "--trainer.max_steps=1500", "--trainer.val_check_interval=1500")
_1000_STEPS = (
    "--trainer.max_steps=1000",
    "--trainer.val_check_interval=1000",
    "--model.head=AdaptiveSoftmax",
    "--data.test_batch_size=16",
)
_HEADS = {
    "full": "--model.head.samples=null",
    "sampled": "--model.head=Softmax",
    "adaptive": "--model.head=AdaptiveSoftmax",
}
_BPTT_5 = (*_SHORT_RUN, "--data.bptt=5", "--data.batch_size=128")

CASES = {
    "multi30k": Case("translation/tiny", _MULTI30K, time_budget(300)),
    "multi30k-plain": Case("translation/plain", _MULTI30K, time_budget(300)),
    "multi30k-8-minutes": Case("translation/tiny", _MULTI30K, time_budget(480)),
    "universal": Case("translation/universal", _MULTI30K, time_budget(480)),
    "universal-fixed": Case("translation/universal", _MULTI30K, [*time_budget(480), "--model.network.halting=null"]),
    "multi30k-tok": Case("translation/multi30k", _MULTI30K_TOK, ["--keep=5"]),
    "anki-deu": Case("translation/tiny", Corpus(("anki-deu/deu.txt",), "bleu", ("1", "2")), time_budget(120)),
    "anki-cmn": Case("translation/tiny", Corpus(("anki-cmn/cmn.txt",), "bleu", ("2", "1")), time_budget(120)),
    "mafand-10-minutes": Case("translation/tiny", _MAFAND, time_budget(600)),
    "mafand-1-hour": Case("translation/tiny", _MAFAND, time_budget(3600)),
    "ptb": Case("lm/tiny", _PTB, time_budget(300)),
    "ptb-awd-small": Case("lm/awd-lstm-small", _PTB, time_budget(300)),
    "ptb-30-minutes": Case("lm/tiny", _PTB, time_budget(1800)),
    "ptb-30-minutes-small": Case("lm/small", _PTB, time_budget(1800)),
    "ptb-30-minutes-awd": Case("lm/awd-lstm-small", _PTB, time_budget(1800)),
    "ptb-6-epochs": Case("lm/lstm", _PTB, ["--trainer.max_epochs=6"]),
    **{
        f"ptb-{name}": Case(f"lm/{name}", _PTB, [*time_budget(90), "--data.test_batch_size=16"])
        for name in ("tiny", "small", "lstm", "gru", "awd-lstm", "qrnn", "relational", "transformer")
    },
    **{
        f"wikitext-{name}": Case("lm/tiny", _WIKITEXT, [*time_budget(180), "--data.test_batch_size=16", head])
        for name, head in _HEADS.items()
    },
    "wikitext-words": Case("lm/tiny", _WIKITEXT, _1000_STEPS),
    "wikitext-composed": Case("lm/tiny", _WIKITEXT, [*_1000_STEPS, "--model.embeddings=ComposedEmbeddings"]),
    "shakespeare": Case("lm/character", _SHAKESPEARE, time_budget(300)),
    "bptt-5": Case("lm/character", _SHAKESPEARE, _BPTT_5),
    "bptt-5-synthetic": Case("lm/character", _SHAKESPEARE, [*_BPTT_5, "--model.add_ons+=SyntheticGradients"]),
    "bptt-20": Case("lm/character", _SHAKESPEARE, [*_SHORT_RUN, "--data.bptt=20", "--data.batch_size=32"]),
}


def measure(options: Namespace, name: str, seed: int) -> Measurement:
    """Train one case, and score its best checkpoint."""
    (recipe, corpus, flags), folder = CASES[name], empty_folder(f"quality-{name}")
    splits = zip(("train", "valid", "test"), (options.data / path for path in corpus.splits), strict=False)
    data = {f"data.{key}": value for key, value in [*splits, *zip(("source", "target"), corpus.sides, strict=False)]}
    process = ours.fit(["--config", recipe, *flags], data, folder, options.device, options.precision, seed)
    held_out = ["validate", "--model.valid_beam=5"] if corpus.sides else ["validate"]
    scores = ours.scores(folder / "run", ["test"] if "data.test" in data else held_out, folder)
    steps = ours.intervals(folder)
    work = {
        "steps": steps[-1].step,
        "tokens_per_second": sum(each.tokens for each in steps) / sum(each.seconds for each in steps),
    }
    return {"score": scores[corpus.score]} | scores | work | process.usage()


def main() -> None:
    """Take the missing measurements, and report."""
    options = make_parser(__doc__, "", list(CASES)).parse_args()
    results = Results("quality", options.device, options.precision)
    results.fill({name: partial(measure, options, name) for name in options.only}, options.repeats, options.again)
    rows = [
        [
            name,
            case.corpus.score,
            f"{results.median(name, 'score'):.4g}",
            " / ".join(f"{run['score']:.4g}" for run in results[name]),
            *(f"{results.median(name, key):,.0f}" for key in ("steps", "tokens_per_second", "peak_mib")),
        ]
        for name, case in CASES.items()
        if results[name]
    ]
    print_table(["", "score", "median", "each run", "steps", "tokens/s", "peak MiB"], rows)
    print_machine(results, options.device, options.precision)


if __name__ == "__main__":
    main()
