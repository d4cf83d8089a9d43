"""Translation speed of lit_seq and CTranslate2 on the same weights: Multi30k de-en test2016, beam 5 and greedy.

    python scripts/benchmarks/decoding.py --data data/multi30k

lit_seq starts from the checkpoint, so its time includes the conversion for its own CTranslate2 engine, and its text
handling. The peer has one single-threaded worker a core. Without --model, the reference shape is first trained.
"""

import hashlib
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path

import ours
import sacrebleu
from corpus import SOURCE, TARGET, TEST, read_lines, write_lines
from harness import CORES, WORK, WORKERS, Measurement, Results, ctranslate2_python, empty_folder, make_parser, run
from report import OURS, print_machine, print_medians, print_ratios
from shapes import REFERENCE

PEER = "ctranslate2"
TRAINING_SECONDS = 240


def reference_model(options: Namespace) -> Path:
    """Return a checkpoint of the reference shape, training it on first use."""
    checkpoint = WORK / "reference.ckpt"
    if not checkpoint.exists():
        print(f"Training {checkpoint} for {TRAINING_SECONDS} s", file=sys.stderr)
        folder = empty_folder("decoding-training")
        flags = ours.translation(options.data) + ours.time_budget(TRAINING_SECONDS)
        ours.fit(flags, ours.size_settings(REFERENCE), folder, options.device, options.precision, seed=1)
        (folder / "run" / "best.ckpt").replace(checkpoint)
    return checkpoint


def measure(options: Namespace, checkpoint: Path, toolkit: str, _seed: int) -> Measurement:
    """Measure one toolkit's pass over the test set."""
    folder = empty_folder(f"decoding-{toolkit}")
    write_lines(folder / "source.txt", read_lines(options.data, f"{TEST}.{SOURCE}"))
    if toolkit == OURS:
        python, settings = Path(sys.executable), [checkpoint, options.device, options.precision]
    else:
        python, workers = ctranslate2_python(), CORES if options.device == "cpu" else 1
        settings = [
            ours.export(checkpoint, folder),
            options.device,
            options.precision,
            workers,
            options.peer_batch_size,
        ]
    process = run(
        [python, WORKERS / "decode.py", toolkit, folder / "source.txt", folder, *settings], folder / "log.txt"
    )
    bleu = sacrebleu.corpus_bleu(read_lines(folder, "beam.txt"), [read_lines(options.data, f"{TEST}.{TARGET}")])
    return process.answer() | {"bleu": bleu.score, "greedy": read_lines(folder, "greedy.txt")} | process.usage()


def report(results: Results) -> None:
    """Print the speeds, and how far the toolkits' translations agree."""
    for search, unit in (("beam", "lines/s, beam 5"), ("greedy", "lines/s, greedy")):
        print_medians(results, [PEER, OURS], f"{search}_lines_per_second", unit)
        print_ratios(results, [PEER], f"{search}_lines_per_second")
    print_medians(results, [PEER, OURS], "mib_over_loading", "peak MiB over loading")
    if results[PEER] and results[OURS]:
        equal = list(map(str.__eq__, results[PEER][-1]["greedy"], results[OURS][-1]["greedy"]))
        print(f"\nEqual greedy lines: {sum(equal):,} of {len(equal):,} ({sum(equal) / len(equal):.1%})")
        print("BLEU at beam 5:", ", ".join(f"{name} {results.median(name, 'bleu'):.1f}" for name in (PEER, OURS)))


def main() -> None:
    """Take the missing measurements, and report."""
    parser = make_parser(__doc__, "multi30k", [PEER, OURS])
    parser.add_argument("--model", type=Path, help="a de-en run folder or checkpoint")
    parser.add_argument("--peer-batch-size", type=int, default=32, help="CTranslate2's lines a batch (default 32)")
    options = parser.parse_args()
    model = options.model or reference_model(options)
    checkpoint = model / "best.ckpt" if model.is_dir() else model
    if not checkpoint.is_file():
        parser.error(f"{checkpoint} does not exist")
    with checkpoint.open("rb") as file:
        weights = hashlib.file_digest(file, "sha256").hexdigest()[:8]
    results = Results("decoding", weights, options.peer_batch_size, options.device, options.precision)
    contestants = {name: partial(measure, options, checkpoint, name) for name in options.only}
    results.fill(contestants, options.repeats, options.again)
    report(results)
    print_machine(results, options.device, options.precision)


if __name__ == "__main__":
    main()
