"""The table that compares runs or groups of runs, as CSV or LaTeX."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from lit_seq.csv_writer import format_row
from lit_seq.scoring.corpus_metrics import HIGHER_IS_BETTER, Spread

Scores = Mapping[str, Sequence[Spread | None]]
"""For each metric, the result of each run or group, or None where it lacks that metric."""

_COMMANDS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
_LATEX = str.maketrans(
    {sign: rf"\text{command}{{}}" for sign, command in _COMMANDS.items()}
    | {sign: rf"\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[*"}  # or the previous row's `\\` would take them as its option
)


def best_of(score: str, cells: Sequence[Spread | None]) -> float | None:
    """Return the best mean of a metric, or None if there are fewer than two distinct means."""
    means = {cell.mean for cell in cells if cell}
    return (max if score.endswith(HIGHER_IS_BETTER) else min)(means) if len(means) > 1 else None


def as_csv(names: Sequence[str], scores: Scores, are_groups: bool) -> str:
    """Return a row for each run; or for each group, with each score's mean, standard deviation and p-value."""
    fields = {"": "mean", "_sd": "deviation", "_p": "p_value"} if are_groups else {"": "mean"}
    header = ["group" if are_groups else "run", *(score + suffix for score in scores for suffix in fields)]
    rows: list[list[Any]] = [header]
    for number, name in enumerate(names):
        cells = [column[number] for column in scores.values()]
        rows.append([name, *(cell and getattr(cell, field) for cell in cells for field in fields.values())])
    return "\n".join(format_row(row, ",", decimals=6) for row in rows)


def as_latex(names: Sequence[str], scores: Scores) -> str:
    """Return a `tabular` that needs no package, with the best of each score in bold."""
    columns = [[_escaped(name) for name in ("", *names)]]
    for score, cells in scores.items():
        greatest = max(abs(cell.mean) for cell in cells if cell)
        decimals = max(0, 3 - math.floor(math.log10(greatest or 1)))
        best = best_of(score, cells)
        columns.append([_escaped(score), *(_latex_cell(cell, decimals, best) for cell in cells)])
    header, *rows = (" & ".join(row) + r" \\" for row in zip(*columns, strict=True))
    start = rf"\begin{{tabular}}{{l{'r' * len(scores)}}}"
    return "\n".join([start, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"])


def _latex_cell(cell: Spread | None, decimals: int, best: float | None) -> str:
    if cell is None:
        return "--"
    mean = f"{cell.mean:.{decimals}f}"
    deviation = "" if cell.deviation is None else rf" \pm {cell.deviation:.{decimals}f}"
    return rf"$\mathbf{{{mean}}}{deviation}$" if cell.mean == best else f"${mean}{deviation}$"


def _escaped(text: str) -> str:
    return re.sub(r"\s", " ", text).translate(_LATEX)
