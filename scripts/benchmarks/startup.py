"""Seconds from the `fit` command to the end of its first step: Multi30k de-en, the default recipe, an empty cache.

python scripts/benchmarks/startup.py --data data/multi30k
"""

from argparse import Namespace
from functools import partial

import ours
from harness import Measurement, Results, empty_folder, make_parser
from report import OURS, print_machine, print_medians


def measure(options: Namespace, seed: int) -> Measurement:
    """Measure one start, which has to fit a tokenizer and encode the corpus."""
    folder = empty_folder("startup")
    flags = ours.translation(options.data) + ours.exit_after_first_step()
    process = ours.fit(flags, {}, folder, options.device, options.precision, seed, cache=folder / "cache")
    return {"seconds": next(seconds for seconds, line in process.lines if line == "{}\n")} | process.usage()


def main() -> None:
    """Take the missing measurements, and report."""
    options = make_parser(__doc__, "multi30k", [OURS]).parse_args()
    results = Results("startup", options.device, options.precision)
    results.fill({name: partial(measure, options) for name in options.only}, options.repeats, options.again)
    print_medians(results, [OURS], "seconds", "seconds", digits=1)
    print_machine(results, options.device, options.precision)


if __name__ == "__main__":
    main()
