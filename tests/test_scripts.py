import importlib
import sys
from pathlib import Path

from tests.runs import harness

BENCHMARKS = Path(__file__).parents[1] / "scripts" / "benchmarks"


def test_every_benchmark_finds_what_it_imports():
    names = sorted(file.stem for file in BENCHMARKS.glob("*.py"))

    def import_all():
        sys.path.insert(0, str(BENCHMARKS))
        return [Path(importlib.import_module(name).__file__).parent for name in names]

    assert set(harness.in_new_process(import_all)) == {BENCHMARKS}
