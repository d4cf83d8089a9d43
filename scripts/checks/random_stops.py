"""Stop real runs at random moments, by SIGTERM and by SIGKILL, and compare their ends with unbroken runs. Linux only.

    python scripts/checks/random_stops.py

By default: three recipes, on one rank and on two, each stopped four times. A signal goes to one rank, chosen at random.
"""

import argparse
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from toy_job import fit_flags, metrics, require_same, saved_step, wait_for_step, write_corpus

_STEPS_PER_STOP = 12


def check(recipe: str, ranks: int, stops: int, folder: Path, draw: random.Random) -> None:
    """Make one unbroken run and one that is stopped `stops` times."""
    flags = [
        *fit_flags(recipe, folder, _STEPS_PER_STOP * (stops + 1)),
        f"--trainer.devices={ranks}",
        "--ckpt_path=last",
    ]

    def start(run: Path) -> subprocess.Popen:
        command = [sys.executable, "-m", "lit_seq", "fit", *flags, f"--out={run}"]
        return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)

    def end(process: subprocess.Popen, succeeds: bool) -> None:
        _, messages = process.communicate(timeout=300)  # returns once every rank has ended
        if (process.returncode == 0) != succeeds or "Traceback" in messages:
            sys.exit(f"{messages}The run ended with status {process.returncode}")

    end(start(folder / "whole"), succeeds=True)
    run = folder / "broken"
    for turn, number in zip(range(stops), itertools.cycle([signal.SIGKILL, signal.SIGTERM])):
        process = start(run)
        wait_for_step(
            run, max(len(metrics(run)) + 1, turn * _STEPS_PER_STOP + draw.randint(1, _STEPS_PER_STOP)), process
        )
        time.sleep(draw.uniform(0, 0.03))
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        rank = draw.randrange(ranks)
        os.kill([process.pid, *map(int, children)][rank], number)
        end(process, succeeds=False)
        print(
            f"  {number.name} to rank {rank}: status {process.returncode}, "
            f"logged step {len(metrics(run))}, saved step {saved_step(run)}"
        )
    end(start(run), succeeds=True)
    require_same(folder / "whole", run)
    print(f"{recipe} on {ranks}: identical after {stops} stops", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--recipes", nargs="+", default=["translation/tiny", "translation/self-paced", "lm/tiny"])
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--stops", type=int, default=4)
    options = parser.parse_args()
    for recipe, ranks in itertools.product(options.recipes, options.ranks):
        with tempfile.TemporaryDirectory() as name:
            os.environ["LIT_SEQ_CACHE"] = f"{name}/cache"
            write_corpus(Path(name))
            check(recipe, ranks, options.stops, Path(name), random.Random())


if __name__ == "__main__":
    main()
