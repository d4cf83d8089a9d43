"""What a run folder says of its run, finished or not."""

import csv
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from lit_seq.errors import UserError, require
from lit_seq.readers.lines import read_lines
from lit_seq.scoring.metrics import HIGHER_IS_BETTER
from lit_seq.training.samples import SAMPLES_FILE


@dataclass
class Run:
    """A run's name and colour, the finite numbers in each row of its metrics, its dotted settings and its samples."""

    name: str
    colour: str
    rows: list[dict[str, float]]
    settings: dict[str, str]
    samples: list[dict[str, Any]]

    @classmethod
    def read(cls, folder: Path, colour: str) -> Self:
        """Read what is there so far."""
        metrics, config, samples = (folder / name for name in ("metrics.csv", "config.yaml", SAMPLES_FILE))
        require(folder.exists(), f"{folder}: not found. Give a run folder.")
        require(metrics.is_file(), f"{folder} holds no metrics.csv. Give a run folder, in which training has begun.")
        try:
            rows = [_numbers(row) for row in csv.DictReader(read_lines(metrics)) if None not in (*row, *row.values())]
            settings = dict(_flatten(yaml.safe_load(config.read_bytes()) if config.exists() else {}, ""))
            written = json.loads(samples.read_bytes())["samples"] if samples.exists() else []
        except (OSError, ValueError, KeyError, TypeError, RecursionError, csv.Error, yaml.YAMLError) as error:
            raise UserError(f"A file in {folder} cannot be read: {' '.join(str(error).split())}") from None
        return cls(str(folder), colour, [row for row in rows if {"step", "seconds"} <= row.keys()], settings, written)

    def points(self, across: str, name: str) -> list[tuple[float, float]]:
        """Return the values of one column against those of another."""
        return [(row[across], row[name]) for row in self.rows if name in row]

    def best(self, name: str) -> tuple[float, float] | None:
        """Return the step at which a score was best, and its value."""
        choose = max if name.endswith(HIGHER_IS_BETTER) else min
        return choose(self.points("step", name), key=lambda point: point[1], default=None)


def _numbers(row: dict[str, str]) -> dict[str, float]:
    return {name: float(text) for name, text in row.items() if text and math.isfinite(float(text))}


def _flatten(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten(item, name if key in ("init_args", "class_path") else f"{name}.{key}")
    elif isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        for number, item in enumerate(value):
            yield from _flatten(item, f"{name}.{number}")
    else:
        yield name[1:], value.removeprefix("lit_seq.") if isinstance(value, str) else json.dumps(value, default=str)
