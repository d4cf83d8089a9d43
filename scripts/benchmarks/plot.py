"""A line plot as SVG."""

import math

Point = tuple[float, float]

WIDTH, HEIGHT = 720, 400
LEFT, RIGHT, TOP, BOTTOM = 60, 640, 20, 345
LINE_HEIGHT = 16
COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7")


def ticks(largest: float) -> range:
    """Return round values from zero to at least `largest`."""
    step = next(base * 10**power for power in range(9) for base in (1, 2, 5) if base * 10**power * 9 >= largest)
    return range(0, max(1, math.ceil(largest / step)) * step + 1, step)


def draw_curves(curves: dict[str, list[Point]], x_label: str, y_label: str) -> str:
    """Return a plot of the named curves, with a dashed line at the height where the first one ends."""
    x_ticks, y_ticks = (ticks(max(point[axis] for curve in curves.values() for point in curve)) for axis in (0, 1))

    def across(x: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * x / x_ticks[-1], 1)

    def up(y: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * y / y_ticks[-1], 1)

    middle = 'text-anchor="middle"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" style="font: 14px sans-serif">',
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        f'<text x="{(LEFT + RIGHT) / 2}" y="{HEIGHT - 12}" {middle}>{x_label}</text>',
        f'<text transform="translate(18 {(TOP + BOTTOM) / 2}) rotate(-90)" {middle}>{y_label}</text>',
        *(f'<text x="{across(x)}" y="{BOTTOM + 20}" {middle}>{x}</text>' for x in x_ticks),
        *(f'<text x="{LEFT - 8}" y="{up(y) + 5}" text-anchor="end">{y}</text>' for y in y_ticks),
        *(f'<path d="M{LEFT} {up(y)}H{RIGHT}" stroke="#ddd"/>' for y in y_ticks),
    ]
    goal_x, goal_y = next(iter(curves.values()))[-1]
    parts.append(f'<path d="M{LEFT} {up(goal_y)}H{across(goal_x)}" stroke="{COLOURS[0]}" stroke-dasharray="4 4"/>')
    labels = []
    for (name, curve), colour in zip(curves.items(), COLOURS, strict=False):
        places = [(across(x), up(y)) for x, y in curve]
        points = " ".join(f"{x},{y}" for x, y in places)
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{x}" cy="{y}" r="4" fill="{colour}"/>' for x, y in places]
        labels.append((places[-1][1] + 5, places[-1][0] + 10, name, colour))
    above = -math.inf
    for y, x, name, colour in sorted(labels):
        above = max(y, above + LINE_HEIGHT)  # so that the names of curves that end together do not overlap
        parts.append(f'<text x="{x}" y="{above}" fill="{colour}">{name}</text>')
    return "\n".join([*parts, "</svg>\n"])
