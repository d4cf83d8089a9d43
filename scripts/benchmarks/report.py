"""What the benchmarks print: medians, ratios, and the machine that gave them."""

import platform
import sys
from collections.abc import Sequence
from pathlib import Path

from harness import CORES, WORKERS, Results, empty_folder, run

OURS = "lit_seq"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print a Markdown table whose columns after the first hold figures."""
    widths = [max(4, *map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    print()
    for name, *figures in (header, rule, *rows):
        print("|", " | ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]), "|")
    print()


def print_medians(results: Results, contestants: Sequence[str], key: str, unit: str, digits: int = 0) -> None:
    """Print the median of `key` and of peak memory for each contestant, beside its single runs."""
    rows = [
        [
            name,
            f"{results.median(name, key):,.{digits}f}",
            f"{results.median(name, 'peak_mib'):,.0f}",
            " / ".join(f"{measurement[key]:,.{digits}f}" for measurement in results[name]),
            " / ".join(f"{measurement['cpu_share']:.2f}" for measurement in results[name]),
        ]
        for name in contestants
        if results[name]
    ]
    print_table(["", unit, "peak MiB", "each run", "CPU share"], rows)


def print_ratios(results: Results, peers: Sequence[str], key: str) -> None:
    """Print our speed, `key`, over the fastest peer's, and our peak memory over the leanest peer's."""
    measured = [name for name in peers if results[name]]
    if not measured or not results[OURS]:
        return
    for label, figure, best in (("Speed", key, max), ("Peak memory", "peak_mib", min)):
        value, peer = best((results.median(name, figure), name) for name in measured)
        print(f"{label} of {OURS} over {peer}: {results.median(OURS, figure) / value:.2f}x")


def processor() -> str:
    """Return the processor's name."""
    description = Path("/proc/cpuinfo")
    lines = description.read_text().splitlines() if description.exists() else []
    return next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.processor())


def print_machine(results: Results, device: str, precision: str) -> None:
    """Print the hardware, its speed at a large matrix product, and where the measurements are kept."""
    log = empty_folder("matrix-product") / "log.txt"
    probe = run([sys.executable, WORKERS / "matrix_product.py", device, precision], log).answer()
    hardware = ", ".join(filter(None, [probe["gpu"], f"{CORES} cores of {processor()}"]))
    print(f"{hardware}; torch {probe['torch']}; {precision}; torch.mm, best of 60: {probe['gflops']:,.0f} GFLOPS")
    print(f"Measurements: {results.path}")
