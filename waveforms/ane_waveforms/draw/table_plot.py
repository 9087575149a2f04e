"""An activation table beside the function that it stands for, and the error between them."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ane_golden import InputError, Table
from ane_golden.activation import LINEAR_SHAPES
from ane_golden.fp16 import Values, extended, round_fp16
from ane_golden.regmap.modes import LINES_ONLY_K, TABLE_SEGMENTS, Symmetry, TableShape
from ane_waveforms.draw import svg
from ane_waveforms.draw.chart import LEFT, PAGE_WIDTH, Axis, Panel, legend

Function = Callable[[Values], Values]

FUNCTIONS: dict[str, Function] = {
    "tanh": np.tanh,
    "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
    "exp": np.exp,
    "exp2": np.exp2,
    "log2": np.log2,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "reciprocal": lambda x: 1 / x,
    "leaky_relu": lambda x: np.where(x < 0, 0.01 * x, x),
    "clip": lambda x: np.clip(x, 0, 6),
    "floor": np.floor,
    "trunc": np.trunc,
    "fraction": lambda x: x - np.floor(x),
    "sign": np.sign,
}
"""Those that `ane_golden.tables.NAMED` approximates."""

_RECOGNISED_WITHIN = 0.05
_SIGNED_SHAPES = (TableShape.EXP2, TableShape.FLOOR, TableShape.FRACTION)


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

    top = Panel(64, 250, Axis(low, high), Axis.around(y))
    parts, key = top.axes("output"), [(svg.BLUE, "table, at every FP16 input")]
    if wanted is not None:
        parts.append(top.curve(x, wanted, svg.ORANGE, stroke_width=4, stroke_opacity=0.45))
        key.append((svg.ORANGE, name))
    parts.append(top.curve(x, y, svg.BLUE, stroke_width=1.5))
    if measured:
        inputs, outputs = extended(np.array(measured)).T
        parts += top.dots(inputs / table.input_scale, outputs)
        key.append((svg.INK, "simulated hardware"))
    parts += legend(key)[0]

    if error is None or not np.isfinite(error).any():
        parts.append(
            svg.text(LEFT, 356, "No error is shown: name the function that it stands for.")
        )
        return svg.document(PAGE_WIDTH, 372, title, parts)
    worst = np.where(np.isfinite(error), np.abs(error), -1).argmax()
    bottom = Panel(364, 120, top.across, Axis.around(error))
    parts += bottom.axes(f"table - {name}: at most {abs(error[worst]):.3g}, at {x[worst]:.5g}")
    parts.append(bottom.curve(x, error, svg.RED))
    return svg.document(PAGE_WIDTH, 514, title, parts)


def _span_of(table: Table) -> tuple[float, float]:
    """The samples and a little more; or a few of the binades in which they repeat."""
    if table.shape not in LINEAR_SHAPES:
        return (-4, 4) if table.shape in _SIGNED_SHAPES else (0.125, 8)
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
