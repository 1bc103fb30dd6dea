"""Line charts as inline SVG, and matrices as shaded tables. Every label stays text."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from typing import NamedTuple

# Okabe and Ito's colours, which colour-blind readers can tell apart. Dashes extend them.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
DASHES = ("none", "6 3", "2 3")
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 360, 230, 44, 18, 10, 38
MOST_MARKERS = 12

Line = Sequence[tuple[float, float]]


class Axis(NamedTuple):
    ticks: list[float]
    start: float
    end: float

    def place(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


def round_ticks(values: Sequence[float], least_step: float = 1e-12) -> list[float]:
    """At most seven round numbers that enclose the values."""
    low, high = min(values), max(values)
    rough = max((high - low or abs(high) or 1) / 5, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(low / step)
    return [step * n for n in range(first, max(math.ceil(high / step), first + 1) + 1)]


def line_chart(title: str, x_title: str, lines: Mapping[str, Line]) -> str:
    """x counts whole things. An empty line only keeps its colour from the others."""
    if all(len(line) < 2 for line in lines.values()):  # Lone points say less than a table.
        return ""
    xs, ys = zip(*(point for line in lines.values() for point in line), strict=True)
    x, y = (
        Axis(round_ticks(xs, 1), LEFT, WIDTH - RIGHT),
        Axis(round_ticks(ys), HEIGHT - BOTTOM, TOP),
    )
    marks = [
        f'<path d="M{LEFT} {y.place(tick)}H{x.end}" stroke="#ddd"/>'
        f'<text x="{LEFT - 6}" y="{y.place(tick)}" dy="4" text-anchor="end">{tick:.4g}</text>'
        for tick in y.ticks
    ]
    marks += [
        f'<text x="{x.place(tick)}" y="{y.start + 16}">{tick:,.0f}</text>' for tick in x.ticks
    ]
    marks.append(f'<text x="{(x.start + x.end) / 2}" y="{HEIGHT - 5}">{escape(x_title)}</text>')
    legend = []
    for index, (label, line) in enumerate(lines.items()):
        if not line:
            continue
        dash, colour = DASHES[index // len(COLOURS) % len(DASHES)], COLOURS[index % len(COLOURS)]
        pen = f'stroke="{colour}" stroke-width="2" stroke-dasharray="{dash}" fill="none"'
        points = [(x.place(a), y.place(b)) for a, b in line]
        marks.append(f'<polyline points="{" ".join(f"{a},{b}" for a, b in points)}" {pen}/>')
        if len(points) <= MOST_MARKERS:
            marks += [f'<circle cx="{a}" cy="{b}" r="3" fill="{colour}"/>' for a, b in points]
        key = f'<svg width="20" height="8"><path d="M0 4H20" {pen}/></svg>'
        legend.append(f"<span>{key} {escape(label)}</span>")
    return (
        f'<figure><figcaption>{escape(title)}</figcaption><svg viewBox="0 0 {WIDTH} {HEIGHT}" '
        f'role="img" aria-label="{escape(title)}" text-anchor="middle" font-size="12">'
        f'{"".join(marks)}</svg><p class="legend">{" ".join(legend)}</p></figure>'
    )


def shaded_matrix(corner: str, columns: Sequence[str], rows: Mapping[str, Sequence[float]]) -> str:
    """Values from 0 to 1."""
    header = "".join(f"<th>{escape(title)}</th>" for title in (corner, *columns))
    body = "".join(
        f"<tr><td>{escape(label)}</td>"
        + "".join(
            f'<td style="background:rgb(0 114 178/{0.6 * x:.2f})">{x:.2f}</td>' for x in values
        )
        + "</tr>"
        for label, values in rows.items()
    )
    return f'<div class="wide"><table><tr>{header}</tr>{body}</table></div>'
