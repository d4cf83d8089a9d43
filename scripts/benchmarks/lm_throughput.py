"""Training speed of a tied 2x200 LSTM, in a plain PyTorch loop and in lit_seq: Penn Treebank, batch 20, BPTT 35.

python scripts/benchmarks/lm_throughput.py --data data/ptb
"""

import sys
from argparse import Namespace
from dataclasses import asdict
from functools import partial

import ours
from corpus import read_lines, write_lines
from harness import WORKERS, Measurement, Results, empty_folder, make_parser, run
from progress import steady_state
from report import OURS, print_machine, print_medians, print_ratios
from shapes import LSTM

PLAIN = "plain"
STEPS = {"cpu": 200, "cuda": 1200}  # an epoch has 1,327
WARM_UP_STEPS = {"cpu": 20, "cuda": 200}


def measure_plain(options: Namespace, seed: int) -> Measurement:
    """Measure one run of the plain loop."""
    folder = empty_folder("lm-plain")
    write_lines(folder / "train.txt", read_lines(options.data, "ptb.train.txt"))
    settings = asdict(LSTM) | {"device": options.device, "precision": options.precision, "seed": seed}
    settings |= {"steps": STEPS[options.device], "warm_up_steps": WARM_UP_STEPS[options.device]}
    flags = [f"--{name}={value}" for name, value in settings.items()]
    process = run([sys.executable, WORKERS / "plain_lstm.py", folder / "train.txt", *flags], folder / "log.txt")
    return process.answer() | process.usage()


def measure_ours(options: Namespace, seed: int) -> Measurement:
    """Measure one run of lit_seq."""
    folder = empty_folder("lm-lit_seq")
    flags = ours.language_model(options.data) + ours.steps_only(STEPS[options.device])
    process = ours.fit(flags, ours.lstm_settings(LSTM), folder, options.device, options.precision, seed)
    return steady_state(ours.intervals(folder), WARM_UP_STEPS[options.device]) | process.usage()


CONTESTANTS = {PLAIN: measure_plain, OURS: measure_ours}


def main() -> None:
    """Take the missing measurements, and report."""
    options = make_parser(__doc__, "ptb", list(CONTESTANTS)).parse_args()
    results = Results("lm_throughput", options.device, options.precision)
    results.fill({name: partial(CONTESTANTS[name], options) for name in options.only}, options.repeats, options.again)
    print_medians(results, list(CONTESTANTS), "tokens_per_second", "tokens/s")
    print(f"`{PLAIN}` is a plain PyTorch loop.")
    print_ratios(results, [PLAIN], "tokens_per_second")
    print_machine(results, options.device, options.precision)


if __name__ == "__main__":
    main()
