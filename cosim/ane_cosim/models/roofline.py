"""A roofline plot as SVG: operations a cycle against operations a byte, on logarithmic axes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

_WIDTH, _HEIGHT = 720, 440
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 700, 20, 392
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


@dataclass(frozen=True)
class Point:
    intensity: float
    """Operations for each DRAM byte."""
    rate: float
    """Operations a cycle."""
    title: str
    label: str = ""


def roofline_svg(
    series: Mapping[str, Sequence[Point]],
    roofs: Mapping[str, int],
    bytes_per_cycle: int,
    marks: Mapping[str, float] | None = None,
) -> str:
    """`roofs` are peak operations a cycle, and `marks` are intensities to draw a line at."""
    points = [point for own in series.values() for point in own]
    ridges = [peak / bytes_per_cycle for peak in roofs.values()]
    xs = _decades([*(p.intensity for p in points), *(r / 4 for r in ridges), 4 * max(ridges)])
    ys = _decades([*(p.rate for p in points), *roofs.values(), 10 ** xs[0] * bytes_per_cycle])

    def x(value: float) -> float:
        return round(_LEFT + (math.log10(value) - xs[0]) / (len(xs) - 1) * (_RIGHT - _LEFT), 1)

    def y(value: float) -> float:
        return round(_BOTTOM - (math.log10(value) - ys[0]) / (len(ys) - 1) * (_BOTTOM - _TOP), 1)

    parts = [f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="white"/>']
    for value in (10.0**power for power in xs):
        parts += [_line([(x(value), _TOP), (x(value), _BOTTOM)], "#ddd")]
        parts += [_text(x(value), _BOTTOM + 16, f"{value:g}", "middle")]
    for value in (10.0**power for power in ys):
        parts += [_line([(_LEFT, y(value)), (_RIGHT, y(value))], "#ddd")]
        parts += [_text(_LEFT - 6, y(value) + 4, f"{value:g}", "end")]
    parts += [
        _text((_LEFT + _RIGHT) / 2, _HEIGHT - 10, "operations per DRAM byte", "middle"),
        '<g transform="rotate(-90)">',
        _text(-_HEIGHT / 2, 16, "operations per cycle", "middle"),
        "</g>",
    ]
    for (name, peak), ridge in zip(roofs.items(), ridges, strict=True):
        start = (_LEFT, y(10 ** xs[0] * bytes_per_cycle))
        parts += [_line([start, (x(ridge), y(peak)), (_RIGHT, y(peak))], "#222")]
        parts += [_text(_RIGHT - 4, y(peak) - 4, f"{name}: {peak:,}, ridge at {ridge:g}", "end")]
    for name, value in (marks or {}).items():
        parts += [_line([(x(value), _TOP), (x(value), _BOTTOM)], "#888", dashed=True)]
        parts += [_text(x(value) + 4, _BOTTOM - 8, name)]
    for index, (name, own) in enumerate(series.items()):
        colour, row = _COLOURS[index % len(_COLOURS)], _TOP + 16 + 16 * index
        parts += [_dot(_LEFT + 14, row - 4, colour, name), _text(_LEFT + 24, row, name)]
        for point in own:
            parts += [_dot(x(point.intensity), y(point.rate), colour, point.title)]
            if point.label:
                parts += [_text(x(point.intensity) + 6, y(point.rate) + 14, point.label)]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" '
        'aria-label="Roofline" font-family="sans-serif" font-size="12">\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def _decades(values: Sequence[float]) -> range:
    return range(math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 2)


def _line(corners: Sequence[tuple[float, float]], colour: str, dashed: bool = False) -> str:
    path = " ".join(f"{x},{y}" for x, y in corners)
    dashes = ' stroke-dasharray="4 4"' * dashed
    return f'<polyline points="{path}" fill="none" stroke="{colour}"{dashes}/>'


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(text)}</text>'


def _dot(x: float, y: float, colour: str, title: str) -> str:
    shape = f'cx="{x}" cy="{y}" r="4.5" fill="{colour}" fill-opacity="0.75"'
    return f"<circle {shape}><title>{escape(title)}</title></circle>"
