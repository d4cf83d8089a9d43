"""One or several runs as a single page, which has no script and needs no network. page.html is its template."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from pathlib import Path

import jinja2

from lit_seq.errors import require
from lit_seq.reporting.charts import Curve, draw
from lit_seq.reporting.runs import Run
from lit_seq.scoring.groups import Spread, spreads
from lit_seq.scoring.shading import Shaded
from lit_seq.tokenization.words import WORD

Runs = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c6d31", "#777777")
_WEIGHT_CHARTS = {
    "least and greatest weight": ["weight_min", "weight_max"],
    "standard deviation": ["weight_sd"],
    "share of pairs trusted": ["trusted"],
}


class Page(str):
    """An HTML document, which a notebook shows in a frame."""

    def _repr_html_(self) -> str:
        return f'<iframe sandbox srcdoc="{escape(self)}" style="width: 100%; height: 48rem; border: 0"></iframe>'


def report(runs: Runs | Mapping[str, Runs]) -> Page:
    """Return a page of the runs' best scores, curves, differing settings and sample outputs.

    Args:
        runs: A run folder, or several; or named groups of runs that differ in their seed, which are then tested
            against the first. They may still be in training.
    """
    members = list(map(_listed, runs.values())) if isinstance(runs, Mapping) else [[run] for run in _listed(runs)]
    require(members and all(members), "There are no runs to report. Give a run folder.")
    groups = [
        [Run.read(Path(folder).expanduser(), colour) for folder in folders]
        for folders, colour in zip(members, itertools.cycle(_COLOURS))
    ]
    read = [run for group in groups for run in group]
    columns = dict.fromkeys(name for run in read for row in run.rows for name in row)
    scores = [name for name in columns if name.startswith("val_") and name != "val_tokens"]
    scores.sort(key=lambda name: not name.endswith(("bleu", "chrf", "retrieval")))
    sections = {
        "Curves": list(_charts(read, {name: [name] for name in [*scores, "train_loss", "lr"]}, ["step", "seconds"])),
        "Self-paced weights": list(_charts(read, _WEIGHT_CHARTS, ["step"])),
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters |= {"whole": "{:,.0f}".format, "shaded": lambda sample: Shaded.of(sample)._repr_html_()}
    templates.filters["words"] = WORD.findall
    template = templates.get_template("page.html")
    named = dict(zip(runs, groups, strict=True)) if isinstance(runs, Mapping) else {}
    compared = {"groups": named, "spreads": {name: _spreads(groups, name) for name in scores} if named else {}}
    return Page(
        template.render(compared, runs=read, scores=scores, sections=sections, settings=_settings_to_show(read))
    )


def _listed(runs: Runs) -> Sequence[str | os.PathLike[str]]:
    return [runs] if isinstance(runs, str | os.PathLike) else runs


def _spreads(groups: list[list[Run]], name: str) -> list[Spread]:
    """Sum up the groups' best values of a score, if each has some."""
    values = [[best[1] for run in group if (best := run.best(name))] for group in groups]
    return spreads(values) if all(values) else []


def _charts(runs: list[Run], columns: dict[str, list[str]], x_axes: list[str]) -> Iterator[tuple[str, str, str]]:
    """Yield the title, x axis and drawing of each chart that has points, given the columns under each title."""
    for (title, names), across in itertools.product(columns.items(), x_axes):
        curves = [Curve(run.name, run.colour, run.points(across, name)) for run in runs for name in names]
        if curves := [curve for curve in curves if curve.points]:
            yield title, across, draw(curves, across)


def _settings_to_show(runs: list[Run]) -> list[str]:
    """Return the names of the settings that differ between runs, or of all that a single run has set."""
    names = dict.fromkeys(name for run in runs for name in run.settings if name != "out")
    if len(runs) == 1:
        return [name for name in names if runs[0].settings[name] != "null"]
    return [name for name in names if len({run.settings.get(name) or "null" for run in runs}) > 1]
