"""Seconds from the `fit` command to its first step, beyond importing Lightning: Multi30k de-en, the default recipe.

python scripts/benchmarks/startup.py --data data/multi30k
"""

from argparse import Namespace
from functools import partial

import ours
from harness import WORK, Measurement, Results, empty_folder, make_parser
from report import OURS, print_machine, print_medians


def measure(options: Namespace, version: str, is_cached: bool, seed: int) -> Measurement:
    """Measure one start. With an empty cache, it has to fit a tokenizer and encode the corpus."""
    cache = WORK / "runs" / "startup-cache" if is_cached else empty_folder("startup-cache")
    flags = ours.translation(options.data) + ours.time_budget(300)
    hardware = options.device, options.precision
    process = ours.fit(
        flags, {}, empty_folder("startup"), *hardware, seed, cache, "first_step", variables=ours.using(version)
    )
    return process.answer() | process.usage()


def main() -> None:
    """Take the measurements, and report."""
    options = make_parser(__doc__, "multi30k", [ours.RELEASE, OURS]).parse_args()
    results = Results("startup", options.device, options.precision)
    starts = {
        f"{version}, {'full' if is_cached else 'empty'} cache": partial(measure, options, version, is_cached)
        for version in options.only
        for is_cached in (False, True)  # the first fills the cache for the second
    }
    results.fill(starts, options.repeats, again=True)
    print_medians(results, list(starts), "own_seconds", "seconds beyond importing Lightning", digits=1)
    print_machine(results, options.device, options.precision)


if __name__ == "__main__":
    main()
