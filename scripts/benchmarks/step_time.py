"""What a step of each self-paced method costs, over a plain one: Multi30k de-en, the tiny Transformer.

    python scripts/benchmarks/step_time.py --data data/multi30k

Each method is timed at its most costly: with full dropout, and with its penalty begun.
"""

from argparse import Namespace
from functools import partial

import ours
from harness import Measurement, Results, empty_folder, make_parser
from progress import steady_state
from report import print_machine, print_table

STEPS = {"cpu": 30, "cuda": 500}
SELF_PACED = ["--config", "translation/self-paced"]
METHODS = {
    "plain": [],
    "published": [*SELF_PACED, "--model.pacing=SelfPacing"],
    "published-without-reuse": [*SELF_PACED, "--model.pacing=SelfPacing", "--model.pacing.reuse=false"],
    "consistency": ["--model.add_ons+=Consistency", "--model.add_ons.start=0"],
}


def measure(options: Namespace, method: str, seed: int) -> Measurement:
    """Measure one run."""
    folder = empty_folder(f"step-time-{method}")
    flags = [*ours.translation(options.data), *METHODS[method], *ours.steps_only(STEPS[options.device])]
    process = ours.fit(flags, {"model.network.dropout_warmup": 0}, folder, options.device, options.precision, seed)
    return steady_state(ours.intervals(folder), 10) | process.usage()


def main() -> None:
    """Take the missing measurements, and report."""
    options = make_parser(__doc__, "multi30k", list(METHODS)).parse_args()
    results = Results("step_time", options.device, options.precision)
    results.fill({name: partial(measure, options, name) for name in options.only}, options.repeats, options.again)
    speeds = {name: results.median(name, "tokens_per_second") for name in METHODS if results[name]}
    rows = [
        [name, f"{speed:,.0f}", f"{speeds.get('plain', float('nan')) / speed:.2f}x"] for name, speed in speeds.items()
    ]
    print_table(["", "tokens/s", "step time"], rows)
    print_machine(results, options.device, options.precision)


if __name__ == "__main__":
    main()
