"""Measure the first and the second start of `fit` on millions of pairs. Linux only.

    python scripts/checks/large_corpus.py data/multi30k/train de en --pairs 1000000 10000000

Each pair of the large corpus joins the start of one given pair to the end of another. A start is timed from the
launch of the command to its exit after one step. Memory is the peak over the command and its workers together.
"""

import argparse
import contextlib
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from lit_seq.readers.corpus import open_pairs


def recombine(pairs: list[tuple[str, str]], count: int, prefix: Path) -> int:
    """Write `count` new pairs, and return their size in bytes."""
    for side, suffix in enumerate((".source", ".target")):
        words = [pair[side].split() for pair in pairs]
        starts = [" ".join(line[: len(line) // 2]) for line in words]
        ends = [" ".join(line[len(line) // 2 :]) for line in words]
        draw = random.Random(0).choice
        with prefix.with_suffix(suffix).open("w", encoding="utf-8") as file:
            file.writelines(f"{draw(starts)} {draw(ends)}\n" for _ in range(count))
    return sum(file.stat().st_size for file in prefix.parent.glob(f"{prefix.name}.*"))


def memory_of(process: int) -> int:
    """Return the KiB that a process and its descendants hold, counting the pages that they share once."""
    with contextlib.suppress(OSError, IndexError):
        folder = Path(f"/proc/{process}")
        own = int((folder / "smaps_rollup").read_text().split("Pss:")[1].split()[0])
        return own + sum(memory_of(int(child)) for child in (folder / f"task/{process}/children").read_text().split())
    return 0


def start(folder: Path, name: str) -> str:
    """Run `fit` for one step, and return its wall time, CPU time and peak memory as table cells."""
    command = [sys.executable, "-m", "lit_seq", "fit", "--config=translation/tiny", f"--out={folder / name}"]
    command += [f"--data.train={folder / 'train'}", "--data.source=source", "--data.target=target"]
    command += ["--trainer.max_steps=1", "--trainer.limit_val_batches=0", "--trainer.devices=1"]
    began, peak = time.monotonic(), 0
    process = subprocess.Popen(command, env=os.environ | {"LIT_SEQ_CACHE": str(folder / "cache")})
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        peak = max(peak, memory_of(process.pid))
        time.sleep(0.25)
    _, process.returncode, usage = ended
    if process.returncode:
        sys.exit("fit failed")
    peak = max(peak, usage.ru_maxrss)
    return f"{time.monotonic() - began:.0f} s | {usage.ru_utime + usage.ru_stime:.0f} s | {peak / 2**20:.2f} GiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", help="a prefix or a table")
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("--pairs", type=int, nargs="+", default=[1_000_000, 10_000_000])
    options = parser.parse_args()
    corpora = open_pairs(options.corpus, options.source, options.target)
    pairs = [(row.source, row.targets[0]) for corpus in corpora for row in corpus]
    print("| Pairs | Text | Start | Wall | CPU | Peak memory |\n| --- | --- | --- | --- | --- | --- |")
    for count in options.pairs:
        with tempfile.TemporaryDirectory() as name:
            size = recombine(pairs, count, Path(name) / "train")
            for turn in ("first", "second"):
                print(f"| {count:,} | {size / 1e6:,.0f} MB | {turn} | {start(Path(name), turn)} |", flush=True)


if __name__ == "__main__":
    main()
