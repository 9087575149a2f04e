"""An activation table beside the function that it stands for, and the error between them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ane_golden import InputError, Table
from ane_golden.activation import LINEAR_SHAPES
from ane_golden.fp16 import Values, extended, round_fp16
from ane_golden.regmap.modes import LINES_ONLY_K, TABLE_SEGMENTS, Symmetry, TableShape
from ane_waveforms.draw import svg
from ane_waveforms.draw.svg import element, number

Function = Callable[[Values], Values]

FUNCTIONS: dict[str, Function] = {
    "tanh": np.tanh,
    "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
    "exp": np.exp,
    "exp2": np.exp2,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "reciprocal": lambda x: 1 / x,
    "leaky_relu": lambda x: np.where(x < 0, 0.01 * x, x),
    "clip": lambda x: np.clip(x, 0, 6),
}
"""Those that `ane_golden.tables.NAMED` approximates."""

_LEFT, _WIDTH = 76, 640
_RECOGNISED_WITHIN = 0.05


def table_plot(
    table: Table,
    function: str | Function | None = None,
    *,
    span: tuple[float, float] | None = None,
    measured: Sequence[tuple[int, int]] = (),
    title: str = "Activation table",
) -> str:
    """SVG, over every FP16 input in `span`. `measured` are the hardware's input and output bits.

    With no `function`, the table is compared with the named one that it follows, if there is one.
    """
    low, high = span or _span_of(table)
    every = np.unique(extended(np.arange(1 << 16)))
    x = every[(every >= low) & (every <= high) & np.isfinite(every)]
    if len(x) < 2:
        raise InputError(
            f"FP16 has fewer than two values from {low:g} to {high:g}: widen the range"
        )
    low, high = x[0], x[-1]
    y = extended(table(round_fp16(x * table.input_scale)))
    if isinstance(function, str) and function not in FUNCTIONS:
        raise InputError(f"no function is called {function!r}: use {', '.join(FUNCTIONS)}")
    with np.errstate(all="ignore"):
        function = function or _recognise(x, y)
        exact = FUNCTIONS[function] if isinstance(function, str) else function
        wanted = None if exact is None else exact(x)
        error = None if wanted is None else y - wanted
    name = function if isinstance(function, str) else "ideal"

    top = _Panel.around(64, 250, low, high, y)
    parts, key = top.axes("output"), [(svg.BLUE, "table, at every FP16 input")]
    if wanted is not None:
        parts.append(top.curve(x, wanted, svg.ORANGE, stroke_width=4, stroke_opacity=0.45))
        key.append((svg.ORANGE, name))
    parts.append(top.curve(x, y, svg.BLUE, stroke_width=1.5))
    if measured:
        inputs, outputs = extended(np.array(measured)).T
        parts += top.dots(inputs / table.input_scale, outputs)
        key.append((svg.INK, "simulated hardware"))
    at = float(_LEFT)
    for colour, words in key:
        parts.append(svg.text(at, 44, f"\u25cf {words}", fill=colour))
        at += (len(words) + 5) * svg.CHARACTER_WIDTH

    if error is None or not np.isfinite(error).any():
        parts.append(
            svg.text(_LEFT, 356, "No error is shown: name the function that it stands for.")
        )
        return svg.document(_LEFT + _WIDTH + 24, 372, title, parts)
    worst = np.where(np.isfinite(error), np.abs(error), -1).argmax()
    bottom = _Panel.around(364, 120, low, high, error)
    parts += bottom.axes(f"table - {name}: at most {abs(error[worst]):.3g}, at {x[worst]:.5g}")
    parts.append(bottom.curve(x, error, svg.RED))
    return svg.document(_LEFT + _WIDTH + 24, 514, title, parts)


def _span_of(table: Table) -> tuple[float, float]:
    """The samples and a little more; or a few of the binades in which they repeat."""
    if table.shape not in LINEAR_SHAPES:
        return (-4, 4) if table.shape == TableShape.EXP2 else (0.125, 8)
    if table.k == LINES_ONLY_K:
        return -8, 8
    width = TABLE_SEGMENTS / 2**table.k / table.input_scale
    low = -width / 2 * table.shape
    low, high = low - width / 8, low + width * 9 / 8
    reach = max(-low, high)
    return (-reach, reach) if table.symmetry in (Symmetry.EVEN, Symmetry.ODD) else (low, high)


def _recognise(x: Values, y: Values) -> str | None:
    misfits = {}
    for name, function in FUNCTIONS.items():
        exact = function(x)
        misfits[name] = np.nan_to_num(np.abs(y - exact) / np.maximum(np.abs(exact), 1), nan=1).max()
    best = min(misfits, key=misfits.__getitem__)
    return best if misfits[best] < _RECOGNISED_WITHIN else None


@dataclass(frozen=True)
class _Panel:
    top: int
    height: int
    low: float
    high: float
    least: float
    most: float

    @classmethod
    def around(cls, top: int, height: int, low: float, high: float, y: Values) -> "_Panel":
        finite = y[np.isfinite(y)] if np.isfinite(y).any() else np.zeros(1)
        margin = float(np.ptp(finite)) * 0.06 or 1e-3
        return cls(top, height, low, high, finite.min() - margin, finite.max() + margin)

    def _x(self, x: Values) -> Values:
        return _LEFT + (x - self.low) / (self.high - self.low) * _WIDTH

    def _y(self, y: Values) -> Values:
        return self.top + (self.most - y) / (self.most - self.least) * self.height

    def axes(self, label: str) -> list[str]:
        parts, bottom = (
            [svg.text(_LEFT, self.top - 5, label, fill=svg.MUTED)],
            self.top + self.height,
        )
        across = np.array(svg.ticks(self.low, self.high, 10))
        for value, x in zip(across, self._x(across), strict=True):
            parts.append(svg.line(x, self.top, x, bottom))
            parts.append(svg.text(x, bottom + 15, f"{value:g}", text_anchor="middle"))
        upward = np.array(svg.ticks(self.least, self.most, self.height // 20))
        for value, y in zip(upward, self._y(upward), strict=True):
            parts.append(svg.line(_LEFT, y, _LEFT + _WIDTH, y))
            parts.append(svg.text(_LEFT - 6, y + 4, f"{value:g}", text_anchor="end"))
        return parts

    def _visible(self, x: Values, y: Values) -> tuple[Values, Values]:
        shown = (x >= self.low) & (x <= self.high) & (y >= self.least) & (y <= self.most)
        return self._x(x[shown]), self._y(y[shown])

    def curve(self, x: Values, y: Values, colour: str, **style: float) -> str:
        """Each column of pixels keeps its two extremes, so that no spike is lost."""
        across, down = self._visible(x, y)
        columns = np.split(np.arange(len(across)), np.flatnonzero(np.diff(across // 1)) + 1)
        ends = ((own[down[own].argmin()], own[down[own].argmax()]) for own in columns if len(own))
        kept = sorted({at for pair in ends for at in pair})
        points = " ".join(f"{number(across[at])},{number(down[at])}" for at in kept)
        return element(
            "polyline",
            "",
            points=points,
            fill="none",
            stroke=colour,
            stroke_linejoin="round",
            **style,
        )

    def dots(self, x: Values, y: Values) -> list[str]:
        spots = dict.fromkeys(zip(*(axis.round(1) for axis in self._visible(x, y)), strict=True))
        return [element("circle", cx=across, cy=down, r=2.5) for across, down in spots]
