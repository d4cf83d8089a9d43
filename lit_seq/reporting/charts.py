"""Line charts as SVG. A plotting library would be a heavy dependency for one kind of chart."""

import html
import math
from collections.abc import Sequence
from typing import NamedTuple

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c6d31", "#777777")
_WIDTH, _HEIGHT = 360, 230
_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 340, 10, 190
_MOST_POINTS = 400
_MOST_MARKED = 30


class Curve(NamedTuple):
    """Finite points (x, y), the number of their colour, and the name that a pointer on them shows."""

    name: str
    colour: int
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


def chart(title: str, x_label: str, curves: Sequence[Curve]) -> str:
    """Return a figure of the curves, or nothing if they have no points."""
    if not (points := [point for curve in curves for point in curve.points]):
        return ""
    xs, ys = zip(*points, strict=True)
    x_ticks, y_ticks = ticks(0, max(xs) or 1), ticks(min(ys), max(ys))

    def across(x: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * x / x_ticks[-1], 1)

    def up(y: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (y - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]), 1)

    parts = [
        *(f'<path class="grid" d="M{_LEFT} {up(y)}H{_RIGHT}"/>' for y in y_ticks),
        *(f'<text x="{_LEFT - 6}" y="{up(y) + 4}" text-anchor="end">{_label(y)}</text>' for y in y_ticks),
        *(f'<text x="{across(x)}" y="{_BOTTOM + 16}" text-anchor="middle">{_label(x)}</text>' for x in x_ticks),
        f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 6}" text-anchor="middle">{x_label}</text>',
    ]
    for name, number, line in curves:
        colour, shown = COLOURS[number % len(COLOURS)], line[::-1][:: 1 + len(line) // _MOST_POINTS]
        path = " ".join(f"{across(x)},{up(y)}" for x, y in shown)
        marks = [f'<circle cx="{across(x)}" cy="{up(y)}" r="2.5"/>' for x, y in shown if len(shown) <= _MOST_MARKED]
        parts.append(
            f'<g fill="{colour}"><title>{html.escape(name)}</title>'
            f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="1.6"/>{"".join(marks)}</g>'
        )
    caption = html.escape(title)
    drawing = (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{caption} by {x_label}">{"".join(parts)}</svg>'
    )
    return f"<figure><figcaption>{caption}</figcaption>{drawing}</figure>"
