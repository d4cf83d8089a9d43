"""One or several runs as a single page, which has no script and needs no network."""

import os
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from lit_seq.errors import require
from lit_seq.reporting.charts import COLOURS, Curve, chart
from lit_seq.reporting.runs import Run
from lit_seq.scoring.metrics import HIGHER_IS_BETTER
from lit_seq.scoring.shading import Shaded

_STYLE = """
:root { color-scheme: light dark; --line: #8884 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 76rem; margin: 0 auto; padding: 0 1rem 3rem }
html { background: Canvas }
h2 { margin-top: 2.2rem } h3, td, th, .key { overflow-wrap: anywhere }
.wide { overflow-x: auto } table { border-collapse: collapse }
td, th { padding: .3rem 1.2rem .3rem 0; border-bottom: 1px solid var(--line); text-align: start; vertical-align: top }
td, th { min-width: 5.5rem; font-variant-numeric: tabular-nums } small, dt { opacity: .7 }
@media (min-width: 50rem) { th:first-child { white-space: nowrap } }
@media (max-width: 50rem) {
  table { width: 100% } tr { display: flex; flex-wrap: wrap } tr > * { flex: 1; min-width: 0; padding-right: .5rem }
  tr > :first-child { flex-basis: 100%; padding-bottom: 0; border: 0 }
}
.key { display: inline-block } p .key { margin-right: 1rem }
.key i { display: inline-block; width: .75em; height: .75em; margin-right: .4em }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(17rem, 100%), 1fr)); gap: 1rem }
figure { margin: 0 } figcaption { font-weight: 600 }
svg text { font-size: 12px; fill: currentColor } .grid { stroke: var(--line) }
dl { display: grid; grid-template-columns: 5.5rem 1fr; padding-bottom: .8rem; border-bottom: 1px solid var(--line) }
dd { margin: 0; white-space: pre-wrap; overflow-wrap: anywhere }
"""
_HEAD = f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>lit_seq report</title><style>{_STYLE}</style>
"""


class Page(str):
    """An HTML document, which a notebook shows in a frame."""

    def _repr_html_(self) -> str:
        return f'<iframe sandbox srcdoc="{escape(self)}" style="width: 100%; height: 48rem; border: 0"></iframe>'


def report(runs: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]) -> Page:
    """Return a page of the runs' best scores, curves, differing settings and sample outputs.

    Args:
        runs: A run folder, or several. They may still be in training.
    """
    folders = [runs] if isinstance(runs, str | os.PathLike) else runs
    require(folders, "There are no runs to report. Give a run folder.")
    read = [Run.read(Path(folder).expanduser()) for folder in folders]
    columns = dict.fromkeys(name for run in read for row in run.rows for name in row)
    scores = [name for name in columns if name.startswith("val_") and name != "val_tokens"]
    scores.sort(key=lambda name: not name.endswith(("bleu", "chrf", "retrieval")))
    sections = {
        "Best scores": _best_scores(read, scores),
        "Curves": _curves(read, [*scores, "train_loss", "lr"]),
        "Self-paced weights": _weights(read),
        "Settings that differ" if len(read) > 1 else "Settings": _settings(read),
        "Sample outputs": "".join(map(_samples, read)),
    }
    body = "\n".join(f"<h2>{title}</h2>\n{content}" for title, content in sections.items() if content)
    return Page(f"{_HEAD}<h1>{'Runs' if len(read) > 1 else 'Run'}</h1>\n{body}\n</html>")


def _key(number: int, run: Run) -> str:
    return f'<span class="key"><i style="background: {COLOURS[number % len(COLOURS)]}"></i>{escape(run.name)}</span>'


def _table(runs: list[Run], rows: Iterable[tuple[str, list[str]]]) -> str:
    """Make a table with a column for each run. The cells are HTML."""
    head = "".join(f"<th>{_key(number, run)}</th>" for number, run in enumerate(runs))
    body = "".join(f"<tr><th>{escape(name)}</th><td>{'</td><td>'.join(cells)}</td></tr>" for name, cells in rows)
    return f'<div class="wide"><table><tr><td></td>{head}</tr>{body}</table></div>'


def _best_scores(runs: list[Run], scores: list[str]) -> str:
    def best(run: Run, name: str) -> str:
        sign = 1 if name.endswith(HIGHER_IS_BETTER) else -1
        point = max(run.points("step", name), key=lambda point: sign * point[1], default=None)
        return "" if point is None else f"{point[1]:.4g} <small>at step {point[0]:,.0f}</small>"

    so_far = [
        (name, [f"{run.rows[-1][key]:,.0f}" if run.rows else "0" for run in runs])
        for name, key in (("steps", "step"), ("seconds", "seconds"))
    ]
    return _table(runs, [*((name, [best(run, name) for run in runs]) for name in scores), *so_far])


def _charts(runs: list[Run], charts: Iterable[str]) -> str:
    drawn = "".join(charts)
    return drawn and f'<p>{" ".join(_key(*each) for each in enumerate(runs))}</p><div class="charts">{drawn}</div>'


def _curves(runs: list[Run], names: list[str]) -> str:
    return _charts(
        runs,
        (
            chart(name, across, [Curve(run.name, number, run.points(across, name)) for number, run in enumerate(runs)])
            for name in names
            for across in ("step", "seconds")
        ),
    )


def _weights(runs: list[Run]) -> str:
    titles = {
        "least and greatest weight": ("weight_min", "weight_max"),
        "standard deviation": ("weight_sd",),
        "share of pairs trusted": ("trusted",),
    }
    return _charts(
        runs,
        (
            chart(
                title,
                "step",
                [Curve(run.name, n, run.points("step", name)) for n, run in enumerate(runs) for name in names],
            )
            for title, names in titles.items()
        ),
    )


def _settings(runs: list[Run]) -> str:
    names = dict.fromkeys(name for run in runs for name in run.settings if name != "out")
    rows = [(name, [escape(run.settings.get(name, "")) for run in runs]) for name in names]
    if len(runs) == 1:
        table = _table(runs, (row for row in rows if row[1] != ["null"]))
        return f"<details><summary>Show all that are set</summary>{table}</details>"
    differing = [row for row in rows if len({cell or "null" for cell in row[1]}) > 1]
    return _table(runs, differing) if differing else "<p>None.</p>"


def _samples(run: Run) -> str:
    lists = []
    for sample in run.samples:
        output = Shaded.of(sample)._repr_html_() if "words" in sample else escape(sample["text"])
        texts = {"Generated": output}
        if "source" in sample:
            texts = {"Source": escape(sample["source"]), "Model": output, "Reference": escape(sample["reference"])}
        lists.append("".join(f'<dt>{name}</dt><dd dir="auto">{text}</dd>' for name, text in texts.items()))
    note = "<p><small>From the latest validation. Shading marks the words that the model doubts.</small></p>"
    heading = f"<h3>{escape(run.name)}</h3>{note if any('words' in sample for sample in run.samples) else ''}"
    return heading + "".join(f"<dl>{each}</dl>" for each in lists) if lists else ""
