"""The activation table for each function; one that no table follows is refused."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from ane_compiler.errors import Refusal
from ane_compiler.graph.activations import ELU_FLOOR, Activation
from ane_compiler.graph.nodes import FP16_MAX, FP16_TINY
from ane_compiler.lowering import limits
from ane_golden import InputError, Numerics, Table, tables
from ane_golden.activation import sample_words
from ane_golden.fp16 import extended, to_bits
from ane_golden.regmap.modes import (
    FP16_INFINITY,
    LINES_ONLY_K,
    TABLE_SEGMENTS,
    Symmetry,
    TableShape,
    TableWord,
)

TOLERANCE = 0.02
"""A fitted table's error may be this much of the true value, or of 1 if that is larger."""

_MAGNITUDES = np.arange(0, FP16_INFINITY, 7, dtype=np.uint16).view(np.float16).astype(np.float64)
_POINTS = np.concatenate([-_MAGNITUDES, _MAGNITUDES])
_RANGES = [(-r, r * side) for r in (2.0, 4.0, 8.0, 16.0, 32.0) for side in (1, 0)]


def _hard_sigmoid(alpha: float, beta: float, *, numerics: Numerics) -> Table:
    ends = sorted([(-beta / alpha, 0.0), ((1 - beta) / alpha, 1.0)]) if alpha else None
    level = min(max(beta, 0.0), 1.0)
    (low, at_low), (high, at_high) = ends or [(0.0, level), (0.0, level)]
    return tables.pack_table(
        np.full(numerics.table_segments + 1, beta),
        numerics=numerics,
        shape=TableShape.CENTRED,
        k=LINES_ONLY_K,
        clamps=(low, high),
        clamp_outputs=(at_low, at_high),
        left=(alpha, beta),
        right=(alpha, beta),
    )


def _elu_gate(alpha: float, gain: float, *, numerics: Numerics) -> Table:
    """It may jump at 0, where the samples end and the right line begins."""
    points = np.linspace(ELU_FLOOR, -FP16_TINY, numerics.table_segments + 1)
    samples = Activation("elu_gate", (alpha, gain))(points)
    return tables.pack_table(
        samples,
        shape=TableShape.NEGATIVE,
        k=round(math.log2(TABLE_SEGMENTS / -ELU_FLOOR)),
        clamp_outputs=(0, gain),
        left=(0, samples[0]),
        right=(0, gain),
        numerics=numerics,
    )


_BUILDERS: dict[str, Callable[..., Table]] = {
    "clip": lambda low, high, **options: tables.clip(min(low, high), high, **options),
    "elu_gate": _elu_gate,
    "erf": partial(tables.tabulate, math.erf, 0, 4, symmetry=Symmetry.ODD),
    "exp": tables.exp,
    "gelu": tables.gelu,
    "hard_sigmoid": _hard_sigmoid,
    "leaky_relu": tables.leaky_relu,
    "log1p_gate": partial(tables.tabulate, lambda x: math.log1p(x) / x if x else 1.0, 0, 1),
    "log2": tables.log2,
    "reciprocal": tables.reciprocal,
    "rsqrt": tables.rsqrt,
    "sigmoid": tables.sigmoid,
    "sqrt": tables.sqrt,
    "tanh": tables.tanh,
}


@lru_cache(maxsize=256)
def table_for(function: Activation, numerics: Numerics, gain: float = 1.0) -> Table:
    """A table of `gain * function(x)`."""
    if any(math.isnan(parameter) for parameter in function.parameters):
        raise Refusal(f"a parameter of {function} is NaN", "check the export")
    if gain != 1:
        plain = table_for(function, numerics)
        words = plain.words.copy()
        outputs = np.r_[TableWord.LOW_OUTPUT : TableWord.K, sample_words(numerics)]
        values = extended(words[outputs])
        limits.require_fp16("a table entry", values[np.isfinite(values)] * gain)
        words[outputs] = to_bits(values * gain)
        return replace(plain, data=words.tobytes())
    if function.name in _BUILDERS:
        return _BUILDERS[function.name](*function.parameters, numerics=numerics)
    # Whether a function suits a table is judged on the chip's. A coarser one shows as error.
    low, high = _best_range(function)
    return tables.tabulate(lambda x: float(function(np.array(x))), low, high, numerics=numerics)


@lru_cache(maxsize=256)
def _best_range(function: Activation) -> tuple[float, float]:
    wanted = function(_POINTS)
    finite = np.abs(wanted) < FP16_MAX / 2
    best: tuple[float, tuple[float, float] | None] = (math.inf, None)
    for low, high in _RANGES:
        try:
            table = tables.tabulate(lambda x: float(function(np.array(x))), low, high)
        except InputError:
            continue
        got = extended(table(to_bits(_POINTS[finite] * table.input_scale)))
        error = float(np.max(np.abs(got - wanted[finite]) / np.maximum(np.abs(wanted[finite]), 1)))
        best = min(best, (error, (low, high)), key=lambda pair: pair[0])
    if best[1] is None or best[0] > TOLERANCE:
        raise Refusal(
            f"the closest 33-sample table of {function} is off by {best[0]:.2g}",
            "scale the activation's input or output instead of its parameters",
        )
    return best[1]
