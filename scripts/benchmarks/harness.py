"""What every benchmark shares: its flags, the peers' environments, measured processes and kept results."""

import argparse
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
WORKERS = HERE / "workers"
WORK = HERE.parents[1] / ".benchmarks"
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

Measurement = dict[str, Any]


def make_parser(description: str | None, corpus: str, contestants: Sequence[str]) -> argparse.ArgumentParser:
    """Return a parser of the flags that all benchmarks take."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--data", type=lambda text: Path(text).resolve(), default=f"data/{corpus}", help=f"the folder of {corpus}")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--precision", choices=["32-true", "bf16-mixed", "16-mixed"], default="32-true")
    add("--repeats", type=int, default=3, help="runs of each contestant (default 3)")
    add("--only", nargs="*", choices=contestants, default=contestants, help="run only these; with none, just report")
    add("--again", action="store_true", help="first forget the kept results of the contestants that run")
    return parser


def is_installed(name: str, *requirements: str) -> bool:
    """Whether `environment` would find these requirements in place."""
    stamp = WORK / "environments" / name / "requirements.txt"
    return stamp.exists() and stamp.read_text().split() == list(requirements)


def environment(name: str, *requirements: str, alone: str = "") -> Path:
    """Install `requirements`, and `alone` without its own, in a virtual environment, once. Return its `bin` folder."""
    folder = WORK / "environments" / name
    if not is_installed(name, *requirements):
        print(f"Installing {' '.join(requirements)} in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        for words in [requirements, *[("--no-deps", alone)] * bool(alone)]:
            subprocess.run([folder / "bin" / "python", "-m", "pip", "install", "--quiet", *words], check=True)
        (folder / "requirements.txt").write_text("\n".join(requirements))
    return folder / "bin"


def ctranslate2_python() -> Path:
    """Return the Python of CTranslate2's own environment."""
    return environment("ctranslate2", "ctranslate2==4.9.4", "sentencepiece") / "python"


def empty_folder(name: str) -> Path:
    """Return an empty working folder. It stays until the next run of that name, so its log can be read."""
    folder = WORK / "runs" / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


@dataclass(frozen=True)
class Process:
    """A finished process.

    Attributes:
        lines: Each line of its output, with the seconds since its start.
        seconds: Wall time.
        cpu_share: User and system time over wall time. A run that something disturbed has less than its repeats.
        peak_mib: Peak resident host memory of its largest process.
    """

    lines: list[tuple[float, str]]
    seconds: float
    cpu_share: float
    peak_mib: float

    def usage(self) -> Measurement:
        """Return what every measurement records."""
        return {"wall_seconds": self.seconds, "cpu_share": self.cpu_share, "peak_mib": self.peak_mib}

    def answer(self) -> Measurement:
        """Return the last JSON object that the process printed."""
        return json.loads(next(line for _, line in reversed(self.lines) if line.startswith("{")))


def run(
    command: Sequence[object],
    log: Path,
    variables: Mapping[str, str] | None = None,
    until: Callable[[float, str], bool] | None = None,
) -> Process:
    """Run and measure a command. If it fails, exit with the end of its output.

    A child's peak memory starts from its parent's, so the benchmarks import torch only in children.

    Args:
        command: The program and its arguments.
        log: Where its output goes.
        variables: Additions to its environment.
        until: Sees the time and text of each line of output, and returns True to send it SIGTERM.
    """
    words = [str(word) for word in command]
    settings = {**os.environ, "PYTHONUNBUFFERED": "1", **(variables or {})}
    lines: list[tuple[float, str]] = []
    start, ended = time.perf_counter(), False
    process = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=settings)
    assert process.stdout is not None
    try:
        with log.open("w", buffering=1) as file:
            print(*words, file=file)
            for line in process.stdout:
                lines.append((time.perf_counter() - start, line))
                file.write(line)
                if until is not None and not ended and until(*lines[-1]):
                    os.kill(process.pid, signal.SIGTERM)  # `terminate` could reap it, and lose its usage
                    ended = True
    except BaseException:
        process.kill()
        raise
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode and not ended:
        raise SystemExit("".join(line for _, line in lines[-20:]) + f"\n{words[0]} failed. Its log is {log}.")
    peak_mib = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Process(lines, seconds, (usage.ru_utime + usage.ru_stime) / seconds, peak_mib)


class Results:
    """A benchmark's finished measurements by contestant, kept in a JSON file so that a stopped one continues.

    Args:
        name: The benchmark.
        settings: Whatever makes measurements incomparable, such as the device. Each combination has its own file.
    """

    def __init__(self, name: str, *settings: object) -> None:
        self.path = WORK / "results" / f"{'-'.join(map(str, (name, *settings)))}.json"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.kept: dict[str, list[Measurement]] = json.loads(self.path.read_text()) if self.path.exists() else {}

    def __getitem__(self, contestant: str) -> list[Measurement]:
        return self.kept.get(contestant, [])

    def add(self, contestant: str, measurement: Measurement) -> None:
        """Keep a measurement, and show it."""
        self.kept = (json.loads(self.path.read_text()) if self.path.exists() else {}) | {
            contestant: [*self[contestant], measurement]  # another process may have kept other contestants' since
        }
        draft = self.path.with_suffix(".part")
        draft.write_text(json.dumps(self.kept, indent=1))
        draft.replace(self.path)
        figures = (f"{key} {value:.5g}" for key, value in measurement.items() if isinstance(value, int | float))
        print(f"{contestant}: {', '.join(figures)}", file=sys.stderr)

    def fill(self, contestants: Mapping[str, Callable[[int], Measurement]], repeats: int, again: bool) -> None:
        """Run the contestants in turn, each with the repeat's number as its seed, until all have `repeats` results."""
        if again:
            self.kept = {name: kept for name, kept in self.kept.items() if name not in contestants}
            self.path.write_text(json.dumps(self.kept, indent=1))
        for repeat in range(1, repeats + 1):
            for name, measure in contestants.items():
                if len(self[name]) < repeat:
                    self.add(name, measure(repeat))

    def median(self, contestant: str, key: str) -> float:
        """Return the median of one figure over a contestant's runs."""
        return statistics.median(measurement[key] for measurement in self[contestant])
