"""Line charts as SVG, to stand inside a page that styles their text and grid."""

import io
import re
from collections.abc import Sequence
from typing import NamedTuple

import matplotlib.style
from markupsafe import Markup, escape
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

_MOST_MARKED = 30
_STYLE = {
    "svg.fonttype": "none",  # text stays text, which the page can colour
    "svg.hashsalt": "lit_seq",  # the same runs give the same page
    "text.parse_math": False,
    "font.size": 11,
    "axes.edgecolor": "none",
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "grid.color": "#8884",
}


class Curve(NamedTuple):
    """Finite points (x, y), their colour, and the name that a pointer on them shows."""

    name: str
    colour: str
    points: Sequence[tuple[float, float]]


def draw(curves: Sequence[Curve], x_label: str) -> Markup:
    """Return the content of an `<svg>` whose view box is 288 by 180."""
    with matplotlib.style.context(["default", _STYLE]):  # whatever the user's matplotlibrc says
        figure = Figure(figsize=(4, 2.5))
        axes = figure.add_axes((0.18, 0.18, 0.77, 0.75), xlabel=x_label)
        for number, (_, colour, points) in enumerate(curves):
            marker = "." if len(points) <= _MOST_MARKED else ""
            axes.plot(*zip(*points, strict=True), color=colour, marker=marker, clip_on=False, gid=f"curve-{number}")
        axes.set_xlim(left=0)
        axes.xaxis.set(
            major_locator=MaxNLocator(5, steps=[1, 2, 5], integer=True), major_formatter=EngFormatter(sep="")
        )
        axes.tick_params(length=0)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", transparent=True)
    content = svg.getvalue().partition("</metadata>")[2].rpartition("</svg>")[0]
    for number, curve in enumerate(curves):  # matplotlib has no tooltips
        content = content.replace(f'<g id="curve-{number}">', f"<g><title>{escape(curve.name)}</title>")
    return Markup(re.sub(r'<g id="\w+\.?\w*"', "<g", content))  # the same ids would recur in every chart
