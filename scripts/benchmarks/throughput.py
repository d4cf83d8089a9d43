"""Training speed and peak memory of Marian, Eole and lit_seq: Multi30k de-en, the reference shape, Adam.

    python scripts/benchmarks/throughput.py --data data/multi30k

Speed is real target tokens (pieces and ends of sentence, no padding) a second, after a warm-up.
"""

from argparse import Namespace
from functools import partial

import eole_peer
import marian
import ours
from corpus import cut_into_pieces
from harness import Measurement, Results, empty_folder, make_parser
from progress import steady_state
from report import OURS, print_machine, print_medians, print_ratios
from shapes import BATCH_TOKENS, REFERENCE

STEPS = {"cpu": 40, "cuda": 1000}
WARM_UP_STEPS = {"cpu": 10, "cuda": 200}


def measure_marian(options: Namespace, seed: int) -> Measurement:
    """Measure one run of Marian."""
    pieces, folder = cut_into_pieces(options.data, REFERENCE.pieces), empty_folder("throughput-marian")
    flags = f"--mini-batch-words {BATCH_TOKENS} --after {STEPS[options.device]}u --disp-freq 10 --seed {seed}"
    process = marian.train(pieces, REFERENCE, folder, options.device, options.precision, flags)
    return steady_state(marian.intervals(process), WARM_UP_STEPS[options.device]) | process.usage()


def measure_eole(options: Namespace, seed: int) -> Measurement:
    """Measure one run of Eole."""
    pieces, folder = cut_into_pieces(options.data, REFERENCE.pieces), empty_folder("throughput-eole")
    process = eole_peer.train(pieces, REFERENCE, folder, options.device, options.precision, STEPS[options.device], seed)
    return steady_state(eole_peer.intervals(process), WARM_UP_STEPS[options.device]) | process.usage()


def measure_ours(options: Namespace, seed: int) -> Measurement:
    """Measure one run of lit_seq."""
    folder = empty_folder("throughput-lit_seq")
    flags = ours.translation(options.data) + ours.steps_only(STEPS[options.device])
    process = ours.fit(flags, ours.adam_settings(REFERENCE), folder, options.device, options.precision, seed)
    return steady_state(ours.intervals(folder), WARM_UP_STEPS[options.device]) | process.usage()


CONTESTANTS = {"marian": measure_marian, "eole": measure_eole, OURS: measure_ours}


def main() -> None:
    """Take the missing measurements, and report."""
    options = make_parser(__doc__, "multi30k", list(CONTESTANTS)).parse_args()
    results = Results("throughput", options.device, options.precision)
    results.fill({name: partial(CONTESTANTS[name], options) for name in options.only}, options.repeats, options.again)
    print_medians(results, list(CONTESTANTS), "tokens_per_second", "tokens/s")
    print_ratios(results, ["marian", "eole"], "tokens_per_second")
    print_machine(results, options.device, options.precision)


if __name__ == "__main__":
    main()
