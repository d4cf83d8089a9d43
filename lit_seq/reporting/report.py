"""`report` and its command: one or several runs as an HTML page, or their scores as a CSV or LaTeX table.

The page has no script and needs no network. Its template, page.html, draws the charts as SVG. matplotlib is no
dependency, since torchmetrics imports it wherever it is installed: that adds 0.6 seconds and 30 MB to every command,
`translate` included.
"""

import csv
import functools
import itertools
import json
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any, Literal

import jinja2
import yaml

from lit_seq.cli.arguments import named_groups
from lit_seq.cli.streams import choose_format, line_writer
from lit_seq.csv_writer import format_row
from lit_seq.errors import UserError, require
from lit_seq.outputs import SAMPLES_FILE
from lit_seq.part import checked
from lit_seq.readers.lines import read_lines
from lit_seq.scoring.confidence import HighlightedLine
from lit_seq.scoring.corpus_metrics import HIGHER_IS_BETTER, Spread, spreads
from lit_seq.tokenization.word_boundaries import WORD

Runs = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c6d31", "#777777")
_WEIGHT_CHARTS = {
    "least and greatest weight": ["weight_min", "weight_max"],
    "standard deviation": ["weight_sd"],
    "share of pairs trusted": ["trusted"],
}
_DIGIT_WIDTH = 8  # in a chart's coordinates, in a wide font
Scores = Mapping[str, Sequence[Spread | None]]
"""For each metric, the result of each run or group, or None where it lacks that metric."""

_LATEX_COMMANDS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
_LATEX_ESCAPES = str.maketrans(
    {sign: rf"\text{command}{{}}" for sign, command in _LATEX_COMMANDS.items()}
    | {sign: rf"\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[*"}  # or the previous row's `\\` would take them as its option
)


def is_best(cell: Spread, score: str, cells: Sequence[Spread | None], written: Callable[[float], str]) -> bool:
    """Whether to bold a cell: its mean equals the metric's best mean, once `written` has rounded both.

    If all the `cells` round to the same text, none is bold.
    """
    means = [other.mean for other in cells if other]
    best = max(means) if score.endswith(HIGHER_IS_BETTER) else min(means)
    return written(cell.mean) == written(best) and len(set(map(written, means))) > 1


def _rounded(mean: float) -> str:
    return f"{mean:,.0f}" if mean >= 10_000 else f"{mean:.4g}"


_FILTERS: dict[str, Any] = {
    "whole": "{:,.0f}".format,
    "label": lambda tick: f"{tick / 1000:.4g}k" if 1e4 <= abs(tick) < 1e7 else f"{tick:.5g}",
    "highlighted": lambda sample: HighlightedLine.of(sample)._repr_html_(),
    "rounded": _rounded,
    "is_best": functools.partial(is_best, written=_rounded),
    "words": WORD.findall,
}


class Page(str):
    """An HTML document, which a notebook shows in a frame."""

    def _repr_html_(self) -> str:
        return f'<iframe sandbox srcdoc="{escape(self)}" style="width: 100%; height: 48rem; border: 0"></iframe>'


@checked
def report(runs: Runs | Mapping[str, Runs], format: Literal["html", "csv", "tex"] = "html") -> str:
    """Return an HTML page of the runs' best scores, differing settings, learning curves and sample outputs.

    Args:
        runs: One or more run folders, or a dict of named groups of runs that differ only in their seed. Each group
            is compared with the first by Welch's t-test. Runs may still be in training.
        format: `csv` and `tex` return only the table of scores, with a row for each run or group.
    """
    members = list(map(_listed, runs.values())) if isinstance(runs, Mapping) else [[run] for run in _listed(runs)]
    require(members and all(members), "There are no runs to report. Give a run folder.")
    groups = []
    for folders, colour in zip(members, itertools.cycle(_COLOURS)):
        groups.append([_Run(Path(folder).expanduser(), colour) for folder in folders])
    all_runs = list(itertools.chain(*groups))
    _shorten_labels(all_runs)
    scores = {name: _spreads(groups, name) for name in _score_names(all_runs)}
    names = list(map(str, runs)) if isinstance(runs, Mapping) else [run.name for run in all_runs]
    if format != "html":
        require(scores, "None of the runs has been validated yet, so there are no scores for a table.")
        return as_csv(names, scores, isinstance(runs, Mapping)) if format == "csv" else as_latex(names, scores)

    curves = {name: [name] for name in [*scores, "train_loss", "lr"]}
    main = dict(itertools.islice(curves.items(), 1))
    losses = {name: [name] for name in ("val_loss", "train_loss") if name not in main}
    others = {name: [name] for name in curves if name not in main | losses}
    context: dict[str, Any] = {"runs": all_runs, "settings": _settings_to_show(all_runs)}
    context["scores"] = {name: _spreads([[run] for run in all_runs], name) for name in scores}
    paced = [run for run in all_runs if run.pairs]
    context["sections"] = {
        "Curves": [*_charts(all_runs, main, ["step", "seconds"]), *_charts(all_runs, losses, ["step"])],
        "Self-paced weights": [*_charts(all_runs, _WEIGHT_CHARTS, ["step"]), *map(_data_map, paced)],
    }
    context["more_charts"] = list(_charts(all_runs, others, ["step"]))
    if isinstance(runs, Mapping):
        context |= {"groups": dict(zip(names, groups, strict=True)), "spreads": scores}
    loader = jinja2.PackageLoader(__package__, "")
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    templates.filters |= _FILTERS
    return Page(templates.get_template("page.html").render(context))


def _listed(runs: Runs) -> Sequence[str | os.PathLike[str]]:
    return [runs] if isinstance(runs, str | os.PathLike) else runs


class _Run:
    """What a run folder holds so far: the finite numbers in each row of metrics, dotted settings, and samples."""

    def __init__(self, folder: Path, colour: str) -> None:
        self.name = self.label = str(folder)
        self.colour = colour
        metrics, config, samples = (folder / name for name in ("metrics.csv", "config.yaml", SAMPLES_FILE))
        require(folder.exists(), f"{folder}: not found. Give a run folder.")
        require(metrics.is_file(), f"{folder} holds no metrics.csv. Give a run folder, in which training has begun.")
        try:
            rows = [_numbers(row) for row in csv.DictReader(read_lines(metrics)) if None not in (*row, *row.values())]
            self.rows = [row for row in rows if {"step", "seconds"} <= row.keys()]
            self.settings = dict(_flatten(yaml.safe_load(config.read_bytes()) if config.exists() else {}, ""))
            self.samples = json.loads(samples.read_bytes())["samples"] if samples.exists() else []
            self.pairs = _some_pairs(folder / "pairs.tsv") if (folder / "pairs.tsv").exists() else []
        except (OSError, ValueError, LookupError, TypeError, RecursionError, csv.Error, yaml.YAMLError) as error:
            raise UserError(f"A file in {folder} cannot be read: {' '.join(str(error).split())}") from None

    def points(self, x: str, y: str) -> list[tuple[float, float]]:
        """Return the values of the column `y` against those of `x`."""
        return [(row[x], row[y]) for row in self.rows if y in row]

    def best(self, name: str) -> tuple[float, float] | None:
        """Return the step at which a score was best, and its value."""
        choose = max if name.endswith(HIGHER_IS_BETTER) else min
        return choose(self.points("step", name), key=lambda point: point[1], default=None)


def _numbers(row: dict[str, str]) -> dict[str, float]:
    return {name: float(text) for name, text in row.items() if text and math.isfinite(float(text))}


def _some_pairs(table: Path) -> list[tuple[float, float]]:
    """Return (variability, confidence) for an evenly spaced sample of at most 1,000 rows of `pairs.tsv`."""
    stride = 1 + sum(1 for _ in read_lines(table)) // 1000
    header, *rows = (line.split("\t") for line in itertools.islice(read_lines(table), 0, None, stride))
    return [(float(row[header.index("variability")]), float(row[header.index("confidence")])) for row in rows]


def _flatten(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten(item, name if key in ("init_args", "class_path") else f"{name}.{key}")
    elif isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        for number, item in enumerate(value):
            yield from _flatten(item, f"{name}.{number}")
    else:
        yield name[1:], value.removeprefix("lit_seq.") if isinstance(value, str) else json.dumps(value, default=str)


def _settings_to_show(runs: list[_Run]) -> list[str]:
    """Return the names of the settings that differ between runs, or of all that a single run has set."""
    names = dict.fromkeys(name for run in runs for name in run.settings if name != "out")
    if len(runs) == 1:
        return [name for name in names if runs[0].settings[name] != "null"]
    return [name for name in names if len({run.settings.get(name) or "null" for run in runs}) > 1]


def _shorten_labels(runs: list[_Run]) -> None:
    """Remove the common parent folders from the runs' labels."""
    if len(runs) > 1:
        common = len(os.path.commonprefix([Path(run.name).parent.parts for run in runs]))  # noqa: RUF071
        for run in runs:
            run.label = str(Path(*Path(run.name).parts[common:]))


def _score_names(runs: list[_Run]) -> list[str]:
    """Return the validation metrics' names, BLEU and chrF first. Skip a set's own metric if it repeats the overall."""
    names = []
    for name in dict.fromkeys(name for run in runs for row in run.rows for name in row):
        mean = f"val_{name.rpartition('_')[2]}"
        repeats = name != mean and all(run.points("step", name) in ([], run.points("step", mean)) for run in runs)
        if name.startswith("val_") and name not in ("val_tokens", "val_length_penalty") and not repeats:
            names.append(name)
    return sorted(names, key=lambda name: not name.endswith(("bleu", "chrf", "retrieval")))


def _spreads(groups: list[list[_Run]], name: str) -> list[Spread | None]:
    """Return the mean, standard deviation and p-value of each group's best scores, or None if it lacks the metric."""
    first, *others = ([best[1] for run in group if (best := run.best(name))] for group in groups)
    baseline = [first] if first else []
    tested = [spreads([*baseline, values])[-1] if values else None for values in others]
    return [spreads(baseline)[0] if first else None, *tested]


class _Axis:
    """A chart axis with round `ticks` that cover `low` to `high`, drawn from the SVG coordinate `start` to `end`."""

    def __init__(self, low: float, high: float, start: int, end: int) -> None:
        self.start = start
        self.end = end
        if high - low <= 0.01 * abs(high):  # labels would need too many digits
            low -= abs(low) / 10 or 1
            high += abs(high) / 10 or 1
        unit = 10.0 ** math.floor(math.log10((high - low) / 5))
        step = next(base * unit for base in (1, 2, 5, 10) if (high - low) / (base * unit) <= 5)
        self.ticks = [count * step for count in range(math.floor(low / step), math.ceil(high / step) + 1)]

    def __call__(self, value: float) -> float:
        """Return the SVG coordinate of a data value."""
        first, *_, last = self.ticks
        return round(self.start + (self.end - self.start) * (value - first) / (last - first), 1)


def _charts(runs: list[_Run], columns: dict[str, list[str]], x_labels: list[str]) -> Iterator[dict[str, Any]]:
    """Yield each chart that has points, given the columns under each title."""
    for (title, names), x_label in itertools.product(columns.items(), x_labels):
        curves = [(run, points) for run in runs for name in names if (points := run.points(x_label, name))]
        if curves:
            xs, ys = zip(*(point for _, points in curves for point in points), strict=True)
            y_axis = _Axis(min(ys), max(ys), start=190, end=10)
            margin = 10 + _DIGIT_WIDTH * max(len(_FILTERS["label"](tick)) for tick in y_axis.ticks)
            x_axis = _Axis(0, max(xs) or 1, start=margin, end=335)
            yield {"title": title, "x_label": x_label, "x": x_axis, "y": y_axis, "curves": curves}


def _data_map(run: _Run) -> dict[str, Any]:
    """Return the data map of a run's training pairs: confidence against variability (Swayamdipta et al. 2020)."""
    axes = {"x": _Axis(0, 0.5, start=40, end=335), "y": _Axis(0, 1, start=190, end=10)}
    return {"title": "confidence of pairs", "x_label": "variability", "curves": [], "scatter": run, **axes}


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
    columns = [[_latex_escaped(name) for name in ("", *names)]]
    for score, cells in scores.items():
        greatest = max(abs(cell.mean) for cell in cells if cell)
        decimals = max(0, 3 - math.floor(math.log10(greatest or 1)))
        written = f"{{:.{decimals}f}}".format
        columns.append([_latex_escaped(score), *(_latex_cell(cell, score, cells, written) for cell in cells)])
    header, *rows = (" & ".join(row) + r" \\" for row in zip(*columns, strict=True))
    start = rf"\begin{{tabular}}{{l{'r' * len(scores)}}}"
    return "\n".join([start, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"])


def _latex_cell(
    cell: Spread | None, score: str, cells: Sequence[Spread | None], written: Callable[[float], str]
) -> str:
    if cell is None:
        return "--"
    mean = written(cell.mean)
    deviation = "" if cell.deviation is None else rf" \pm {written(cell.deviation)}"
    return rf"$\mathbf{{{mean}}}{deviation}$" if is_best(cell, score, cells, written) else f"${mean}{deviation}$"


def _latex_escaped(text: str) -> str:
    return re.sub(r"\s", " ", text).translate(_LATEX_ESCAPES)


def command(
    *runs: str, group: Sequence[list[str]] = (), output: str = "-", format: Literal["html", "csv", "tex"] | None = None
) -> None:
    """Compare runs on an HTML page, or in a table.

    Args:
        runs: Run folders, which may still be in training.
        format: csv and tex write only the table of scores. By default, the name of the output decides.
    """
    groups = named_groups(group, runs)
    form: Any = format or choose_format(output, "html", "csv", "tex")
    with line_writer(output, form, *runs, *itertools.chain(*groups.values())) as write:
        write([report(groups or runs, form)])
