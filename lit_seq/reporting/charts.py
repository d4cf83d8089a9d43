"""Line charts as SVG, to stand inside a page that styles their text and grid.

matplotlib is no dependency for this, since torchmetrics imports it wherever it is installed: that adds 0.6 seconds and
30 MB to every command, `translate` included.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup, escape

_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 340, 10, 190
_MOST_POINTS = 400
_MOST_MARKED = 30


class Curve(NamedTuple):
    """Finite points (x, y), their colour, and the name that a pointer on them shows."""

    name: str
    colour: str
    points: Sequence[tuple[float, float]]


def ticks(low: float, high: float) -> list[float]:
    """Return a few round values that span from `low` to `high`."""
    if high - low <= 0.01 * abs(high):  # labels would need too many digits
        low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
    unit = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(base * unit for base in (1, 2, 5, 10) if (high - low) / (base * unit) <= 5)
    return [count * step for count in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _label(value: float) -> str:
    return f"{value / 1000:.4g}k" if 1e4 <= abs(value) < 1e7 else f"{value:.5g}"


def draw(curves: Sequence[Curve], x_label: str) -> Markup:
    """Return the content of an `<svg>` whose view box is 360 by 230."""
    xs, ys = zip(*(point for curve in curves for point in curve.points), strict=True)
    x_ticks, y_ticks = ticks(0, max(xs) or 1), ticks(min(ys), max(ys))

    def across(x: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * x / x_ticks[-1], 1)

    def up(y: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (y - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]), 1)

    parts = [
        *(f'<path class="grid" d="M{_LEFT} {up(y)}H{_RIGHT}"/>' for y in y_ticks),
        *(f'<text x="{_LEFT - 6}" y="{up(y) + 4}" text-anchor="end">{_label(y)}</text>' for y in y_ticks),
        *(f'<text x="{across(x)}" y="{_BOTTOM + 16}" text-anchor="middle">{_label(x)}</text>' for x in x_ticks),
        f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_BOTTOM + 34}" text-anchor="middle">{escape(x_label)}</text>',
    ]
    for name, colour, points in curves:
        shown = points[::-1][:: 1 + len(points) // _MOST_POINTS]
        path = " ".join(f"{across(x)},{up(y)}" for x, y in shown)
        marks = [f'<circle cx="{across(x)}" cy="{up(y)}" r="2.5"/>' for x, y in shown if len(shown) <= _MOST_MARKED]
        parts.append(
            f'<g fill="{colour}"><title>{escape(name)}</title>'
            f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="1.6"/>{"".join(marks)}</g>'
        )
    return Markup("\n".join(parts))
