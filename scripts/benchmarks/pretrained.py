"""t5-small on Multi30k English-German, in lit_seq and in plain transformers. It needs the `transformers` extra.

    python scripts/benchmarks/pretrained.py --data data/multi30k --repeats 1

`greedy` compares the test set's lines, and `beam` times a beam of 5 on every fourth. `training` times fine-tuning on
every tenth training pair, and `tuning` scores 10 minutes of it. A number in a name is the other side's batch size.
"""

import sys
from argparse import Namespace
from functools import partial
from pathlib import Path

import ours
import sacrebleu
from corpus import TEST, TRAIN, VALID, read_lines, write_lines
from harness import WORK, WORKERS, Measurement, Results, empty_folder, make_parser, run
from report import print_machine, print_table

FOLDER = WORK / "pretrained"
MODEL, PREFIX = "hf:google-t5/t5-small", "translate English to German: "
PEER = (sys.executable, WORKERS / "transformers_peer.py")
TIMED_SENTENCES = 640
CASES = [
    *("greedy/lit_seq", "greedy/generate-64"),
    *("beam/lit_seq", "beam/generate-8", "beam/generate-16", "beam/generate-32", "beam/generate-64"),
    *("training/lit_seq", "training/Seq2SeqTrainer-8", "training/Seq2SeqTrainer-16"),
    *("tuning/untuned", "tuning/full", "tuning/lora", "tuning/tiny"),
]
_T5 = [f"--init_from={MODEL}", f"--data.source_prefix={PREFIX}"]
STARTS = {"full": _T5, "lora": [*_T5, "--model.network.lora=16"], "tiny": ["--config=translation/tiny"]}


def prepare(data: Path) -> None:
    """Write the parts of the corpus that are used."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name, split, step in (("train", TRAIN, 10), ("valid", VALID, 1), ("test", TEST, 1), ("timed", TEST, 4)):
        for side in ("en", "de"):
            write_lines(FOLDER / f"{name}.{side}", read_lines(data, f"{split}.{side}")[::step])


def measure(options: Namespace, name: str, seed: int) -> Measurement:
    """Run one case."""
    (kind, contestant), folder = name.split("/"), empty_folder(f"pretrained-{name.replace('/', '-')}-{seed}")
    batch, log, output = int(contestant.partition("-")[2] or 0), folder / "log.txt", folder / "output"
    data = [
        f"--data.train={FOLDER / 'train'}",
        f"--data.valid={FOLDER / 'valid'}",
        "--data.source=en",
        "--data.target=de",
    ]
    fit = partial(ours.fit, settings={}, folder=folder, device=options.device, precision=options.precision, seed=seed)
    if kind in ("greedy", "beam"):
        split, beam = ("test", 1) if kind == "greedy" else ("timed", 5)
        process = run([*PEER, "decode", options.device, FOLDER / f"{split}.en", output, beam, batch], log)
        return process.usage() | process.answer() | {"lines": read_lines(folder, "output")} | _scores(folder, split)
    if kind == "training" and batch:
        files = [FOLDER / "train.en", FOLDER / "train.de", folder]
        process = run([*PEER, "train", options.device, *files, batch, TIMED_SENTENCES // batch], log)
        return process.usage() | process.answer()
    if kind == "training":
        process = fit([*_T5, *data, *ours.steps_only(20), "--save_every=1000"])
        timed = ours.intervals(folder)[1:]
        return process.usage() | {"tokens/s": sum(each.tokens for each in timed) / sum(each.seconds for each in timed)}
    model, found = [MODEL, "--source-prefix", PREFIX], {}
    if contestant != "untuned":
        found = fit([*STARTS[contestant], *data, *ours.time_budget(round(600 * options.scale))]).usage()
        model, found["steps"] = [folder / "run"], ours.intervals(folder)[-1].step
    run([*ours.COMMAND, "translate", *model, "-i", FOLDER / "test.en", "-o", output], folder / "translate.log")
    return found | _scores(folder, "test")


def _scores(folder: Path, split: str) -> Measurement:
    return {"BLEU": sacrebleu.corpus_bleu(read_lines(folder, "output"), [read_lines(FOLDER, f"{split}.de")]).score}


def main() -> None:
    """Take the missing measurements, and report."""
    parser = make_parser(__doc__, "multi30k", CASES)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the time of fine-tuning")
    options = parser.parse_args()
    prepare(options.data)
    results = Results("pretrained", options.scale, options.device, options.precision)
    results.fill({name: partial(measure, options, name) for name in options.only}, options.repeats, options.again)
    figures = ("sentences/s", "tokens/s", "BLEU", "peak_mib")
    rows = [
        [name, *(f"{results.median(name, key):.1f}" if key in results[name][0] else "" for key in figures)]
        for name in CASES
        if results[name]
    ]
    print_table(["", *figures], rows)
    if all(results[name] for name in CASES[:2]):
        lines = [results[name][0]["lines"] for name in CASES[:2]]
        print(f"Equal greedy lines: {sum(map(str.__eq__, *lines)):,} of {len(lines[0]):,}")
    print_machine(results, options.device, options.precision)


if __name__ == "__main__":
    main()
